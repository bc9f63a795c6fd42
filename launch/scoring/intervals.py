"""Confidence intervals, from a bootstrap over patients."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.metrics import compute_metrics
from chartfuse.launch.scoring.outcomes import scoring_of

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 200_000
LEAST_BLOCK = 8
"""Resamples that are scored together, however many samples there are."""


def bootstrap(
    predictions: pl.DataFrame, target: Target, weighted: bool = False, names: tuple[str, ...] | None = None
) -> dict[str, Array]:
    """Each score in each resample of the `patient_id`s. The same patients get the same resamples, so models pair up."""
    scoring = scoring_of(target)
    names = names or scoring.metrics
    predictions = predictions.sort("patient_id", maintain_order=True)
    answers = scoring.answers(predictions)
    draws = resamples(predictions["patient_id"].rle().struct["len"].to_numpy())
    if weighted:
        weights_S = predictions["weight"].fill_null(0).to_numpy()
        draws = (counts_SR * weights_S[:, None] for counts_SR in draws)
    blocks = [compute_metrics(names, answers, weights_SR) for weights_SR in draws]
    return {name: np.concatenate([block[name] for block in blocks]) for name in names}


def interval(values: Array) -> list[float] | None:
    """The central 95%. There is none if many resamples have no score, as when they lack an event."""
    finite = values[np.isfinite(values)]
    if len(finite) < 0.9 * len(values):
        return None
    return [float(end) for end in np.percentile(finite, [2.5, 97.5])]


def resamples(sample_counts: Array) -> Iterator[Array]:
    """How often each sample is drawn, for a block of resamples at a time. Each patient has so many samples in a row."""
    rng = np.random.default_rng(0)
    patient_count = len(sample_counts)
    sample_count = int(sample_counts.sum())
    block_size = max(WEIGHTS_AT_ONCE // sample_count, LEAST_BLOCK)
    for start in range(0, RESAMPLES, block_size):
        counts_RP = np.empty((min(block_size, RESAMPLES - start), patient_count), np.uint8)
        for counts, draws in zip(counts_RP, rng.integers(patient_count, size=counts_RP.shape), strict=True):
            counts[:] = np.bincount(draws, minlength=patient_count)
        yield counts_RP.T if sample_count == patient_count else counts_RP.T.repeat(sample_counts, axis=0)
