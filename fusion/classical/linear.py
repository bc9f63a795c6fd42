"""Fits penalised linear models."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.fusion.outcomes import Learner

CERTAIN = 10
"""The logit of a label that always holds."""


def linear_path(matrix: Any, labels: Array, learner: Learner, penalties: Iterable[float]) -> Iterator[Array]:
    """The weights under each penalty, with the intercept last. Each fit starts where the one before has ended."""
    truths = learner.columns(labels)
    models = [learner.linear_model() for _ in truths]
    for penalty in penalties:
        weights = [_weights(model, matrix, truth, penalty) for model, truth in zip(models, truths, strict=True)]
        yield learner.linear_outputs(np.hstack(weights, dtype=np.float64))


def _weights(model: Any, matrix: Any, truth: Array, penalty: float) -> Array:
    if not np.ptp(truth):
        return np.append(np.zeros(matrix.shape[1]), CERTAIN * (2 * truth[0] - 1))[:, None]
    with warnings.catch_warnings():
        # In single precision, the search may end at the rounding error, short of its tolerance.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", RuntimeWarning)
        model.set_params(alpha=penalty).fit(matrix, truth)
    return np.vstack([np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)])
