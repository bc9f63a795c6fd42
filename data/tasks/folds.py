"""Cross-validation's folds. Like any split, they are by patient, and the same whatever the task."""

import polars as pl

from chartfuse.data.record import LABEL
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings


def with_places(stays: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Give each patient a `place` in an order by outcome and then by `draw`. Every n-th of them is a stratified sample.

    Otherwise a fold with more events than the rest would get a model that expects fewer, and pooled scores would sink.
    """
    outcome = pl.col("died")
    if LABEL in stays.columns:
        outcome = pl.col(LABEL)
    elif store.manifest.traits.stratified:
        outcome = pl.col("diagnoses").list.first()
    patients = (
        stays.with_columns(outcome=pl.when(pl.col("unscorable").is_null()).then(outcome))
        .group_by("patient_id")
        .agg(pl.col("outcome").max(), pl.col("draw").first())
    )
    places = patients.sort("outcome", "draw", "patient_id").select("patient_id", place=pl.int_range(pl.len()))
    return stays.join(places, "patient_id", "left", maintain_order="left")


def patient_folds(folds: int) -> pl.Expr:
    return pl.col("place") % folds + 1


def hospital_folds(sizes: pl.DataFrame, folds: int) -> pl.Expr:
    """From the largest down, each `site` joins the fold that has the fewest patients so far.

    Stays without a site stay together, in the smallest fold.
    """
    patients = dict.fromkeys(range(1, folds + 1), 0)
    fold_of = {}
    for site, size in sizes.sort("size", descending=True, maintain_order=True).iter_rows():
        fold_of[site] = min(patients, key=patients.__getitem__)
        patients[fold_of[site]] += size
    return pl.col("site").replace_strict(fold_of, default=min(patients, key=patients.__getitem__))


def splits_of_each_fit(stays: pl.DataFrame, settings: SplitSettings) -> list[pl.Series]:
    """`fold_splits` of the fit on everyone, and then of each fold."""
    assert settings.folds is not None
    folds = None, *range(1, settings.folds + 1)
    return [fold_splits(stays, settings.model_copy(update={"fold": fold})) for fold in folds]


def fold_splits(stays: pl.DataFrame, settings: SplitSettings) -> pl.Series:
    """Each stay's split in the fit that holds out `settings.fold`, or else in the fit on everyone.

    A held-out patient's stays at another fold's hospital are in none. Each fit validates on other patients.
    """
    assert settings.folds is not None
    held_out = settings.fold or 0
    is_test = pl.col("fold") == held_out
    is_free = ~is_test.any().over("patient_id")

    rank = pl.when(is_free).then("place").rank("dense").cast(pl.Float64)
    offset = held_out / (settings.folds + 1)
    is_validation = (rank * settings.validation + offset).floor() > ((rank - 1) * settings.validation + offset).floor()
    inner_split = pl.when(is_validation).then(pl.lit("validation")).otherwise(pl.lit("train"))
    return stays.select(split=pl.when(is_test).then(pl.lit("test")).when(is_free).then(inner_split)).to_series()
