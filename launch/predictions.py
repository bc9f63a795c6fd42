"""From samples to a model's batches, outputs and table of predictions. `train`, `predict` and `evaluate` share it."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import polars as pl
import torch

from chartfuse.data.batch import collate
from chartfuse.data.console import progress, say
from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.order import TrainingOrder, deal_in_order
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target
from chartfuse.data.threads import ahead
from chartfuse.fusion.imputers import Filling
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.calibration import Calibration
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.training.engine import Engine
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
        order, arrays.tokens, lambda micro, step: collate(arrays, micro, model.layout, recipe.seed, step), validate
    )


def model_outputs(
    model: FusedModel | Filling, engine: Engine, arrays: Arrays, samples: Array, embed: bool = False
) -> Array:
    """The logits of `samples`, in their order. Ranks share the work, and all get the whole result."""
    hand = deal_in_order(arrays.by_opening(samples), arrays.tokens, engine.ranks, engine.token_budget)[engine.rank]
    done = []
    with progress("scoring", len(hand), " batches") as bar:
        for micro, batch in ahead((micro, collate(arrays, micro, model.layout)) for micro in hand):
            done.append(engine.predict(batch, embed=embed)[: len(micro.samples)])
            bar.update()
    shares = engine.gather((np.concatenate([micro.samples for micro in hand]), torch.cat(done).cpu().numpy()))
    scored, outputs = (np.concatenate(column) for column in zip(*shares, strict=True))
    if not np.isfinite(outputs).all():
        raise InputError("The model's outputs are not finite. Train again with a lower train.lr and train.adapter_lr.")
    order = np.argsort(scored)
    return np.asarray(outputs[order[np.searchsorted(scored, samples, sorter=order)]])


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
