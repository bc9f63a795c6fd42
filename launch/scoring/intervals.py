"""Confidence intervals, from a bootstrap over patients."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.metrics import compute_metrics
from chartfuse.launch.scoring.outcomes import scoring_of

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 2_000_000


def bootstrap(predictions: pl.DataFrame, target: Target, weighted: bool = False) -> dict[str, Array]:
    """Each score in each resample of the `patient_id`s. The same patients get the same resamples, so models pair up."""
    scoring = scoring_of(target)
    answers = scoring.answers(predictions)
    weights = predictions["weight"].fill_null(0).to_numpy() if weighted else 1.0
    blocks = [
        compute_metrics(scoring.metrics, answers, counts * weights) for counts in _resamples(predictions["patient_id"])
    ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in scoring.metrics}


def interval(values: Array) -> list[float] | None:
    """The central 95%. There is none if many resamples have no score, as when they lack an event."""
    finite = values[np.isfinite(values)]
    if len(finite) < 0.9 * len(values):
        return None
    return [float(end) for end in np.percentile(finite, [2.5, 97.5])]


def _resamples(patients: pl.Series) -> Iterator[Array]:
    """How often each sample is drawn, for a block of resamples at a time."""
    rng = np.random.default_rng(0)
    patient_numbers = patients.rank("dense").to_numpy() - 1
    patient_count = int(patient_numbers.max()) + 1
    block_size = max(WEIGHTS_AT_ONCE // len(patients), 1)
    for start in range(0, RESAMPLES, block_size):
        draws = rng.integers(patient_count, size=(min(block_size, RESAMPLES - start), patient_count))
        counts = np.stack([np.bincount(resample, minlength=patient_count) for resample in draws])
        yield counts[:, patient_numbers]
