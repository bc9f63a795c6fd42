"""The evidence for a report on new data."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.features.arrays import Arrays
from chartfuse.data.ragged import Array
from chartfuse.data.store import Store
from chartfuse.data.study.columns import Columns
from chartfuse.data.study.survey import survey
from chartfuse.fusion.baseline import Baseline
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Text
from chartfuse.launch.report.shifts import Shifts, profile, variable_values
from chartfuse.launch.request import Encoded
from chartfuse.launch.saved_model import SavedModel
from chartfuse.launch.study import as_rows, described
from chartfuse.launch.usage import Usage


def external_evidence(
    saved: SavedModel,
    recipe: Recipe,
    baseline: Path,
    encoded: Encoded,
    outputs: Array,
    usage: Usage,
    hardware: str,
    metrics: dict[str, Any],
) -> Evidence:
    """It also adds the shifts to `metrics`."""
    spec, store, arrays = saved.featurizer.spec, Store(encoded.store), Arrays(encoded.folder)
    samples, rows = encoded.samples.with_columns(split=pl.lit("external")), np.arange(encoded.samples.height)
    found, plain = survey(store, samples, spec, recipe.task.name), None
    if baseline.is_dir():
        fitted = Baseline.load(baseline)
        plain = fitted.name, fitted.outputs(as_rows(Columns.of(arrays, rows, spec), found))
    shifts = Shifts.between(saved.info.profile, profile(variable_values(arrays, rows, spec)), found.unseen)
    metrics["shifts"] = vars(shifts)
    cautions: list[Block] = [Text(caution, "caution") for caution in encoded.cautions]
    return Evidence(
        recipe=recipe,
        info=saved.info,
        spec=spec,
        manifest=store.manifest,
        hardware=hardware,
        metrics=metrics,
        people=described(samples, found).with_columns(row=rows),
        split="external",
        outputs=outputs,
        baseline=plain,
        excluded=encoded.excluded,
        left_out=encoded.left_out,
        usage=usage,
        labels=arrays["labels"][usage.rows],
        shifts=cautions + shifts.blocks(),
    )
