"""Splits are by patient, and the same whatever the task."""

import hashlib
from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.record import same_id
from chartfuse.data.store import Store
from chartfuse.data.tables.reader import Source, Table
from chartfuse.data.tasks.folds import fold_splits, hospital_folds, patient_folds, with_places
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
    if settings.folds:
        stays = with_places(stays, store).with_columns(fold=_folds(store, settings, settings.folds))
        return stays.with_columns(fold_splits(stays, settings))
    if settings.file:
        given = stays.drop("split").join(read_splits(settings.file), "patient_id", "left", maintain_order="left")
        return _with_validation(given, settings.validation)
    if settings.way is None and stays["split"].count():
        return _with_validation(stays, settings.validation)
    way = settings.way or _usual_way(store)
    if way == "date":
        return stays.with_columns(split=_by_date(store, settings))
    if way == "hospital":
        return stays.with_columns(split=_by_hospital(store, settings))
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


def can_fold(store: Store, settings: SplitSettings) -> bool:
    """Folds do not replace a split by date, or one that is given."""
    if settings.way is None and store.stays["split"].count():
        return False
    return (settings.way or _usual_way(store)) not in ("date", "file")


def fold_unit(store: Store, settings: SplitSettings) -> str:
    """What folds keep whole: each `patient`, or each `hospital`."""
    if not can_fold(store, settings):
        split = "comes with its own splits" if store.stays["split"].count() else "is split by its --time"
        raise InputError(
            f"{store.path} {split}, which folds would mix. "
            "Leave out split.folds, or set split.by=random to cross-validate by patient all the same."
        )
    return "hospital" if (settings.way or _usual_way(store)) == "hospital" else "patient"


def _folds(store: Store, settings: SplitSettings, folds: int) -> pl.Expr:
    if fold_unit(store, settings) == "patient":
        return patient_folds(folds)
    sizes = _hospital_sizes(store, settings.seed)
    if sizes.height < folds:
        remedy = f"Set split.folds={sizes.height}, or" if sizes.height > 1 else "Set"
        raise InputError(
            f"split.folds={folds} needs a hospital for each fold, and {store.path} has {sizes.height}. "
            f"{remedy} split.by=random for folds by patient."
        )
    return hospital_folds(sizes, folds)


def _usual_way(store: Store) -> str | None:
    """A table has sites or times only if its user named them, to split by."""
    if not store.manifest.traits.labelled_rows:
        return None
    if store.stays["site"].count():
        return "hospital"
    return "date" if store.stays["admitted"].count() else None


def _counted(store: Store) -> pl.DataFrame:
    """The stays that a split's share is of. A table has one task, so its rows without a label do not count."""
    return store.stays.filter(pl.col("unscorable").is_null()) if store.manifest.traits.labelled_rows else store.stays


def _with_validation(stays: pl.DataFrame, share: float) -> pl.DataFrame:
    """Given splits that have no validation patients take them from the training ones."""
    if "validation" in stays["split"]:
        return stays
    drawn = (pl.col("split") == "train") & (pl.col("draw") < share)
    return stays.with_columns(split=pl.when(drawn).then(pl.lit("validation")).otherwise("split"))


def _by_date(store: Store, settings: SplitSettings) -> pl.Expr:
    """A patient belongs to the period of the first stay. Stays in a later period are left out."""
    traits = store.manifest.traits
    if "earliest_year" in store.stays.columns:
        return _by_years(store, settings)
    if traits.undated:
        raise InputError(
            f"split.by=date needs dates, and {store.path} has only offsets. Split by hospital or at random."
        )
    if traits.shifted_dates:
        raise InputError(f"split.by=date means nothing on {traits.title}, whose years are shifted for each patient.")
    firsts = _counted(store).group_by("patient_id").agg(pl.col("admitted").min())["admitted"].drop_nulls().sort()
    if firsts.n_unique() < 3:
        raise InputError(
            f"split.by=date needs admission dates that differ; those in {store.path} do not. Set split.by=random."
        )

    starts = [*firsts, datetime.max]
    if settings.test_from:
        test_from = _midnight(store, "test_from", settings.test_from)
    else:
        test_from = starts[round(len(firsts) * (1 - settings.test))]
    patients_before_test = int((firsts < test_from).sum())
    validation_patients = round(len(firsts) * settings.validation)
    validation_from = starts[max(patients_before_test - validation_patients, 0)]
    if settings.validation_from:
        validation_from = _midnight(store, "validation_from", settings.validation_from)

    def period(day: pl.Expr) -> pl.Expr:
        return _named(day >= test_from, day >= validation_from)

    admitted = pl.col("admitted")
    stay_period = period(admitted)
    patient_period = period(admitted.min().over("patient_id"))
    return pl.when(stay_period == patient_period, admitted.is_not_null()).then(stay_period)


def _by_years(store: Store, settings: SplitSettings) -> pl.Expr:
    """For stays that are dated only to a span of years. One whose span crosses a period's start is in no period.

    A span is too wide for a validation period of a tenth of the patients, so by default they are drawn at random.
    """
    earliest = pl.date("earliest_year", 1, 1)
    latest = pl.date("latest_year", 12, 31)
    firsts = store.stays.group_by("patient_id").agg(first=earliest.min())["first"].drop_nulls().sort()
    if firsts.n_unique() < 2:
        raise InputError(f"split.by=date needs patients of several periods; {store.path} has one. Set split.by=random.")
    starts = [*firsts, date.max]
    test_from = settings.test_from or starts[round(len(firsts) * (1 - settings.test))]

    def period(day: pl.Expr) -> pl.Expr:
        if settings.validation_from:
            return _named(day >= test_from, day >= settings.validation_from)
        return _named(day >= test_from, pl.col("draw") < settings.validation)

    patient_period = period(earliest.min().over("patient_id"))
    return pl.when(period(latest) == patient_period, latest.is_not_null()).then(patient_period)


def _midnight(store: Store, key: str, day: date) -> datetime:
    """Where the store's clock is UTC, the user's midnight may be that of any zone."""
    midnight = datetime.combine(day, time())
    is_near = store.stays["admitted"].is_between(midnight - timedelta(hours=14), midnight + timedelta(hours=12))
    if store.manifest.zoned and is_near.any():
        raise InputError(
            f"split.{key}={day} names a day, but the times in {store.path} came with offsets and no "
            "named zone, so it is unclear when that day begins. Set `timezone` in the mapping and prepare it again."
        )
    return midnight


def _by_hospital(store: Store, settings: SplitSettings) -> pl.Expr:
    """A patient of a held-out hospital is held out, and that patient's stays in an earlier split are left out."""
    known = store.stays["site"].drop_nulls().unique().sort()
    tested = settings.test_hospitals or []
    validating = settings.validation_hospitals or []
    for key, names in (("test_hospitals", tested), ("validation_hospitals", validating)):
        if absent := next((name for name in names if name not in known), None):
            raise InputError(f"split.{key}: {store.path} has no hospital {absent}. {nearest(absent, known)}")

    sizes = _hospital_sizes(store, settings.seed)
    everyone = int(sizes["size"].sum())
    free = {site: size for site, size in sizes.iter_rows() if site not in (*tested, *validating)}
    if not tested and settings.test:
        if len(free) < (2 if validating else 3):
            raise InputError(
                f"{store.path} has {len(known)} hospitals, too few to leave out some for validation and others for "
                "the test. Name the one to test on with split.test_hospitals=NAME, or set split.by=random."
            )
        tested = _take_hospitals(free, settings.test * everyone, spare=1 if validating else 2)
    validates_at_home = settings.test_hospitals and not store.manifest.traits.labelled_rows
    if not validating and len(free) > 1 and not validates_at_home:
        validating = _take_hospitals(free, settings.validation * everyone, spare=1)

    site = pl.col("site")
    is_test = site.is_in(tested).fill_null(False)
    is_validation = site.is_in(validating).fill_null(False) if validating else pl.col("draw") < settings.validation
    lateness = pl.when(is_test).then(2).when(is_validation).then(1).otherwise(0)
    return pl.when(lateness == lateness.max().over("patient_id")).then(_named(is_test, is_validation))


def _hospital_sizes(store: Store, seed: int) -> pl.DataFrame:
    """Each `site` with its `size` in patients, in a random order."""
    sizes = _counted(store).drop_nulls("site").group_by("site").agg(size=pl.col("patient_id").n_unique())
    return sizes.sort(_draws(sizes["site"], seed))


def _take_hospitals(free: dict[str, int], patients: float, spare: int) -> list[str]:
    """Remove and return, in their order, hospitals that bring the count nearer to `patients`. `spare` are left."""
    taken: list[str] = []
    count = 0
    for site, size in free.items():
        if count + size / 2 < patients and len(taken) < len(free) - spare:
            taken.append(site)
            count += size
    taken = taken or [min(free, key=free.__getitem__)]
    for site in taken:
        del free[site]
    return taken


def _named(test: pl.Expr, validation: pl.Expr) -> pl.Expr:
    return pl.when(test).then(pl.lit("test")).when(validation).then(pl.lit("validation")).otherwise(pl.lit("train"))


def _draws(patients: pl.Series, seed: int) -> pl.Series:
    digests = (hashlib.blake2b(f"{seed}:{patient}".encode(), digest_size=8).digest() for patient in patients)
    return pl.Series((np.fromiter(digests, "S8", len(patients)).view("<u8") >> 11) / 2**53)
