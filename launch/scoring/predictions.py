"""From samples to a model's batches, outputs and table of predictions. `train`, `predict` and `evaluate` share it."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import polars as pl

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import collate
from chartfuse.data.batching.order import TrainingOrder
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.networks.imputers import Filling
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.passes import Keeping, Pass
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.training.loop import Job


def sample_job(
    model: FusedModel | Filling, features: Features, inputs: Inputs, validate: Callable[[], tuple[str, float]]
) -> Job:
    """Training on the features' samples, whose counts it also tells the user."""
    say(f"Samples: {', '.join(f'{len(features.rows(split)):,} {split}' for split in SPLITS)}.")
    for reason, count in (features.excluded | features.left_out).items():
        say(f"  left out {count:,}: {reason}")
    recipe, arrays = inputs.recipe, features.arrays
    order = TrainingOrder(features.rows("train"), recipe.train.batch_size, recipe.seed, inputs.settings.augment.extra)
    return Job(
        order=order,
        costs=arrays.tokens,
        rows=features.rows,
        collate=lambda micro, step: collate(arrays, micro, model.layout, recipe.seed, step),
        validate=validate,
    )


def held_out_rows(features: Features) -> dict[str, Array]:
    """The validation samples and, if there are any, the test samples."""
    return {split: rows for split in SPLITS[1:] if len(rows := features.rows(split))}


def model_outputs(
    model: FusedModel | Filling,
    engine: Engine,
    arrays: Arrays,
    samples: Array,
    embed: bool = False,
    keeping: Keeping | None = None,
) -> Array:
    """The logits of `samples`, in their order. Ranks share the work, and all get the whole result."""
    scoring = Pass(
        "scoring",
        arrays.tokens,
        collate=lambda micro: collate(arrays, micro, model.layout),
        compute=lambda batch: engine.predict(batch, embed=embed),
    )
    outputs = scoring.over(arrays.by_opening(samples), engine, keeping)(samples)
    if not np.isfinite(outputs).all():
        raise InputError("The model's outputs are not finite. Train again with a lower train.lr and train.adapter_lr.")
    return outputs


def prediction_table(samples: pl.DataFrame, outputs: Array, target: Target, calibration: Calibration) -> pl.DataFrame:
    probabilities = calibration.values(outputs, target)
    above = probabilities >= calibration.thresholds
    columns = {f"p_{name}": column for name, column in zip(target.classes, probabilities.T, strict=False)}
    if target.kind == "multiclass":
        chosen = pl.Series(target.classes).gather(probabilities.argmax(axis=1))
    elif target.kind == "multilabel":
        chosen = pl.Series([LABEL_SEPARATOR.join(compress(target.classes, row)) for row in above])
    elif target.kind == "binary":
        chosen, columns = pl.Series(above[:, 0]).cast(pl.Int8), {"probability": probabilities[:, 0]}
    else:
        chosen = pl.Series(probabilities[:, 0])
    known = [name for name in ("split", "label") if name in samples.columns and samples[name].count()]
    return (
        samples.select("id", "at")
        .with_columns(prediction=chosen, **columns)
        .hstack(samples.select(known).get_columns())
    )
