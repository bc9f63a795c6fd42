"""Learns the features' vocabularies, scales and prototypes, from the training split alone."""

from dataclasses import replace

import numpy as np
import polars as pl

from chartfuse.data.errors import InputError, nearest
from chartfuse.data.features.grid import Grid
from chartfuse.data.features.known import known, parts
from chartfuse.data.features.series import SeriesSpec
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.static import StaticSpec
from chartfuse.data.settings import MIN_PATIENTS, FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.tasks.target import Target

PROFILED_PATIENTS = 5000


def fit_features(store: Store, samples: pl.DataFrame, target: Target, settings: FeatureSettings) -> FeatureSpec:
    training, needs = samples.filter(split="train"), settings.needs
    grid = Grid.plan(settings.series, settings.task)
    static = StaticSpec.fit(known(store, training, "static"), settings.static.ranges, store.manifest.wording)
    series = _fit_series(store, training, grid, settings) if needs.temporal_table else None
    needs = replace(needs, static_table=needs.static_table and bool(static.fields), temporal_table=bool(series))
    if not (needs.static_table or needs.temporal_table or needs.notes):
        raise InputError(
            f"{store.path} has none of this model's inputs, for at least {MIN_PATIENTS} training patients, by the "
            "prediction time. Check model.modalities, task.at and the times in the files."
        )
    if needs.notes and settings.text.static_kinds:
        _check_kinds(store, training, settings.text.static_kinds)
    return FeatureSpec(target=target, needs=needs, grid=grid, text=settings.text, static=static, series=series)


def _fit_series(store: Store, training: pl.DataFrame, grid: Grid, settings: FeatureSettings) -> SeriesSpec | None:
    series = SeriesSpec.fit((known(store, part, "events") for part in parts(store, training)), settings.series)
    if not series.variables:
        return None
    profiled = training.filter(pl.col("patient_id").is_last_distinct())
    profiled = profiled.filter(pl.col("draw").rank("ordinal") <= PROFILED_PATIENTS)
    summaries = [series.unscaled_summaries(known(store, part, "events"), part, grid) for part in parts(store, profiled)]
    return series.refined(np.concatenate(summaries))


def _check_kinds(store: Store, training: pl.DataFrame, wanted: list[str]) -> None:
    kinds: set[str] = set()
    for part in parts(store, training):
        kinds.update(known(store, part, "notes")["kind"].drop_nulls().str.to_lowercase().unique())
        if not (absent := [kind for kind in wanted if kind.lower() not in kinds]):
            return
    hint = nearest(absent[0].lower(), sorted(kinds))
    raise InputError(f"text.static_kinds: no training note before the cut-off is of kind {absent[0]}. {hint}")
