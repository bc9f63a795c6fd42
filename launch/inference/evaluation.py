"""The evidence for a report on new data."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.audit.survey import survey
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.cohort_columns import CohortColumns
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.fusion.classical.baseline import Baseline
from chartfuse.launch.inference.new_data import Encoded
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.report.characteristics import characteristics
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.shifts import shift_blocks
from chartfuse.launch.runs.saved_model import SavedModel
from chartfuse.launch.scoring.importance import Importance
from chartfuse.launch.scoring.study import described, dictionary_of


def external_evidence(
    saved: SavedModel,
    recipe: Recipe,
    baseline: Path,
    encoded: Encoded,
    outputs: Array,
    importance: Importance,
    hardware: str,
    metrics: dict[str, Any],
    split: str = "external",
) -> Evidence:
    """The `outputs` are for the `split`. Unless that is one of the samples' own, it is all of them."""
    spec = saved.featurizer.spec
    store = Store(encoded.store)
    arrays = Arrays(encoded.folder)
    samples = encoded.samples if split in SPLITS else encoded.samples.with_columns(split=pl.lit(split))
    rows = np.arange(encoded.samples.height)

    dictionary = dictionary_of(saved.featurizer)
    surveyed = survey(store, samples, spec, recipe.task.definition, dictionary, format_1=saved.info.format == 1)
    scored_baseline = None
    if baseline.is_dir():
        fitted = Baseline.load(baseline)
        columns = CohortColumns(arrays, rows, spec, surveyed.words)
        blocks = columns.blocks((samples["split"] == split).arg_true().to_numpy())
        scored_baseline = (fitted.name, np.vstack([fitted.outputs(block) for block in blocks]))

    return Evidence(
        recipe=recipe,
        info=saved.info,
        spec=spec,
        manifest=store.manifest,
        hardware=hardware,
        metrics=metrics,
        people=described(samples, surveyed).with_columns(row=rows),
        split=split,
        outputs=outputs,
        baseline=scored_baseline,
        excluded=encoded.excluded,
        left_out=encoded.left_out,
        importance=importance,
        labels=arrays["labels"][importance.rows],
        shifts=shift_blocks(encoded.shifts),
        characteristics=characteristics(store, samples, arrays, spec),
    )
