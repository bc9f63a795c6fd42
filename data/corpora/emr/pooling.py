"""Joins the stays of several exports, and keeps their patients apart."""

from collections.abc import Sequence

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.emr.export import Export
from chartfuse.data.record import Ledger


def set_clock(exports: Sequence[Export], ledger: Ledger) -> None:
    """The store's clock is the first export's. Others can be moved to it only if both name their zones."""
    ledger.timezone = exports[0].mapping.timezone
    ledger.zoned = exports[0].zoned
    ledger.undated = exports[0].undated
    for export in exports[1:]:
        if export.undated != ledger.undated:
            raise InputError(
                f"Of {exports[0].folder} and {export.folder}, one has dates and one has none, so they have no common "
                "clock. Prepare each as a store of its own."
            )
        if (export.mapping.timezone is None, export.zoned) != (ledger.timezone is None, ledger.zoned):
            raise InputError(
                f"{exports[0].folder} and {export.folder} state their time zones differently, so they have no "
                "common clock. Set `timezone` in each mapping."
            )


def pool_stays(exports: Sequence[Export], stays_by_export: Sequence[pl.DataFrame], ledger: Ledger) -> pl.DataFrame:
    """A stay's hospital is its export's folder name, unless the export has a column of hospitals."""
    if len(exports) == 1:
        return stays_by_export[0]
    names = [export.folder.name for export in exports]
    if len(set(names)) < len(names):
        names = [f"{export.folder.parent.name}/{export.folder.name}" for export in exports]
    stays = pl.concat(
        [
            export_stays.with_columns(
                pl.col("site").fill_null(names[number]),
                export=number,
                prefixed=exports[number].mapping.patient_prefix is not None,
            )
            for number, export_stays in enumerate(stays_by_export)
        ],
        how="diagonal",
    )
    if (twice := stays.filter(pl.col("key").is_duplicated())).height:
        raise InputError(f"Stay {twice['id'][0]} is in two of the exports. Give each export its own ids.")
    return _with_shared_ids_apart(stays, ledger).drop("export", "prefixed")


def _with_shared_ids_apart(stays: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """One id at two hospitals may be two people or one. One person under two ids could be in training and test."""
    pairs = _pairs_across_hospitals(stays)
    if pairs.is_empty():
        return stays
    _require_different_people(pairs, ledger.undated)

    shared = pairs["patient_id"].unique()
    ledger.noted["patient ids of different people at two hospitals, kept apart as HOSPITAL/ID"] += len(shared)
    patient = pl.col("patient_id")
    apart = pl.col("site") + "/" + patient
    return stays.with_columns(patient_id=pl.when(patient.is_in(shared.implode())).then(apart).otherwise(patient))


def _pairs_across_hospitals(stays: pl.DataFrame) -> pl.DataFrame:
    """The pairs of stays in two exports that have the same patient id, where `patient_prefix` does not settle it."""
    born = pl.col("admitted").dt.year() - pl.col("age")
    visits = stays.select("patient_id", "export", "prefixed", "site", "admitted", "discharged", born=born)
    return visits.join(visits, "patient_id", suffix="_other").filter(
        pl.col("export") < pl.col("export_other"),
        pl.col("site") != pl.col("site_other"),
        ~(pl.col("prefixed") & pl.col("prefixed_other")),
    )


def _require_different_people(pairs: pl.DataFrame, undated: bool) -> None:
    """Two exports number different people if most of their pairs differ in year of birth or overlap in time.

    Without dates, neither can be told.
    """
    other_age = (pl.col("born") - pl.col("born_other")).abs() > 2
    at_once = (pl.col("admitted") < pl.col("discharged_other")) & (pl.col("admitted_other") < pl.col("discharged"))
    verdicts = pairs.group_by("export", "export_other").agg(
        pl.col("patient_id").min(), strangers=(other_age | at_once).fill_null(False).mean() > 0.5
    )
    verdicts = verdicts.with_columns(pl.col("strangers") & (not undated))
    if not verdicts["strangers"].all():
        raise InputError(
            f"Patient {verdicts.filter(~pl.col('strangers'))['patient_id'].min()!s} is in two of the exports, and may "
            "be one person or two. Set `patient_prefix` in each mapping: to different words if each hospital numbers "
            'its own patients, and to "" in all if one number is one person.'
        )
