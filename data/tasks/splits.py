"""Splits are by patient, and the same whatever the task."""

import hashlib
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.record import same_id
from chartfuse.data.store import Store
from chartfuse.data.tables.reader import Source, Table
from chartfuse.data.tasks.settings import SPLITS, SplitSettings

SPLIT_RECORD = ("id", "patient_id", "admitted", "split")
"""What a run keeps of each stay, to tell later who it has seen."""
SPELLINGS = {name: name for name in SPLITS} | {
    "training": "train",
    **dict.fromkeys(("val", "valid", "dev", "tuning"), "validation"),
    "held_out": "test",
}


def split_stays(store: Store, settings: SplitSettings) -> pl.DataFrame:
    """The store's stays with their `split`, which is null for a stay that belongs in none, and a `draw` in [0, 1)."""
    stays = store.stays.with_columns(draw=_draws(store.stays["patient_id"], settings.seed))
    if settings.file:
        given = stays.drop("split").join(read_splits(settings.file), "patient_id", "left", maintain_order="left")
        return _with_validation(given, settings.validation)
    if settings.way is None and stays["split"].count():
        return _with_validation(stays, settings.validation)
    if settings.way == "date":
        return stays.with_columns(split=_by_date(store, settings))
    if settings.test_hospitals:
        return stays.with_columns(split=_by_hospital(store, settings.test_hospitals, settings.validation))
    place = pl.col("draw")
    if store.manifest.traits.stratified:
        stratum = pl.col("diagnoses").list.first(), pl.col("unscorable")
        place = (place.rank("ordinal").over(stratum) - 0.5) / pl.len().over(stratum)
    return stays.with_columns(split=_named(place < settings.test, place < settings.test + settings.validation))


def read_splits(path: Path, others: bool = False) -> pl.DataFrame:
    """With `others`, a split may have any name, and its patients are then in none."""
    table = Table(Source(path), {"patient_id": ["patient_id", "subject_id"], "split": ["split"]})
    table.require(["patient_id", "split"])
    cells = table.read()
    names = cells.words("split").str.to_lowercase().replace_strict(SPELLINGS, default=None, return_dtype=pl.String)
    cells.refuse("split", names.is_null() & (not others), "it is not train, validation or test")
    splits = pl.DataFrame([same_id(cells.ids("patient_id")), names])
    conflicting = splits.select(pl.col("split").n_unique().over("patient_id") > 1).to_series()
    cells.refuse("patient_id", conflicting, "that patient is in two splits")
    return splits.unique()


def _with_validation(stays: pl.DataFrame, share: float) -> pl.DataFrame:
    """Given splits that have no validation patients take them from the training ones."""
    if "validation" in stays["split"]:
        return stays
    drawn = (pl.col("split") == "train") & (pl.col("draw") < share)
    return stays.with_columns(split=pl.when(drawn).then(pl.lit("validation")).otherwise("split"))


def _by_date(store: Store, settings: SplitSettings) -> pl.Expr:
    """A patient belongs to the period of the first stay. Stays in a later period are left out."""
    traits = store.manifest.traits
    if traits.shifted_dates:
        raise InputError(f"split.by=date means nothing on {traits.title}, whose years are shifted for each patient.")
    firsts = store.stays.group_by("patient_id").agg(pl.col("admitted").min())["admitted"].drop_nulls().sort()
    if firsts.n_unique() < 3:
        raise InputError(f"split.by=date needs admission dates that differ; those in {store.path} do not.")

    starts = [*firsts, datetime.max]
    if settings.test_from:
        test_from = datetime.combine(settings.test_from, time())
        if store.manifest.zoned:
            _check_day_is_clear(store, test_from)
    else:
        test_from = starts[round(len(firsts) * (1 - settings.test))]
    patients_before_test = int((firsts < test_from).sum())
    validation_patients = round(len(firsts) * settings.validation)
    validation_from = starts[max(patients_before_test - validation_patients, 0)]

    def period(day: pl.Expr) -> pl.Expr:
        return _named(day >= test_from, day >= validation_from)

    admitted = pl.col("admitted")
    stay_period = period(admitted)
    patient_period = period(admitted.min().over("patient_id"))
    return pl.when(stay_period == patient_period, admitted.is_not_null()).then(stay_period)


def _check_day_is_clear(store: Store, midnight: datetime) -> None:
    """The store's clock is UTC, and the user's midnight may be that of any zone."""
    if store.stays["admitted"].is_between(midnight - timedelta(hours=14), midnight + timedelta(hours=12)).any():
        raise InputError(
            f"split.test_from={midnight.date()} names a day, but the times in {store.path} came with offsets and no "
            "named zone, so it is unclear when that day begins. Set `timezone` in the mapping and prepare it again."
        )


def _by_hospital(store: Store, hospitals: list[str], validation: float) -> pl.Expr:
    """A patient of a test hospital is a test patient, whose stays elsewhere are left out."""
    known = store.stays["site"].drop_nulls().unique().sort()
    if absent := next((name for name in hospitals if name not in known), None):
        raise InputError(f"split.test_hospitals: {store.path} has no hospital {absent}. {nearest(absent, known)}")
    tested = pl.col("site").is_in(hospitals).fill_null(False)
    return pl.when(tested == tested.any().over("patient_id")).then(_named(tested, pl.col("draw") < validation))


def _named(test: pl.Expr, validation: pl.Expr) -> pl.Expr:
    return pl.when(test).then(pl.lit("test")).when(validation).then(pl.lit("validation")).otherwise(pl.lit("train"))


def _draws(patients: pl.Series, seed: int) -> pl.Series:
    digests = b"".join(hashlib.blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest() for patient in patients)
    return pl.Series((np.frombuffer(digests, "<u8") >> 11) / 2**53)
