"""Training on a task's samples, as predictions and imputation both do."""

from collections.abc import Callable
from functools import partial

from chartfuse.data.base.console import say
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import TrainingOrder
from chartfuse.data.features.cache import Features
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.scoring.scorer import Scorer
from chartfuse.launch.training.objective import Job


def sample_job(
    inputs: Inputs,
    features: Features,
    engine: Engine,
    batcher: Batcher,
    validate: Callable[[Scorer], tuple[str, float]],
) -> Job:
    recipe = inputs.recipe
    return Job(
        order=TrainingOrder(
            features.rows("train"), recipe.train.batch_size, recipe.seed, inputs.settings.augment.extra
        ),
        costs=batcher.costs,
        rows=features.rows,
        collate=lambda micro, step: batcher.collate(micro, recipe.seed, step),
        validate=partial(validate, Scorer(engine, batcher)),
    )


def say_sample_counts(features: Features) -> None:
    counts = ", ".join(f"{len(features.rows(split)):,} {split}" for split in SPLITS)
    say(f"Samples: {counts}.")
    for reason, count in (features.excluded | features.left_out).items():
        say(f"  left out {count:,}: {reason}")
