"""Calibration and thresholds, fitted on validation. Neither changes the order of samples or of classes."""

from typing import Self

import numpy as np
import torch
from scipy import optimize, special

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.fusion.outcomes import sample_losses

PULL = 1.0
"""How much doing nothing weighs, against the samples. It keeps a small split from giving wild values."""
SLOPES = (0.05, 20)
LEAST_EVENTS = 3
"""With fewer samples of either outcome, a fit would only move every risk towards the other."""


class Calibration(Settings):
    slopes: list[float] = [1]  # noqa: RUF012
    intercepts: list[float] = [0]  # noqa: RUF012
    thresholds: list[float] = [0.5]  # noqa: RUF012
    """Of the calibrated probability, for each label of a binary or multilabel task."""

    @classmethod
    def fit(cls, outputs: Array, labels: Array, target: Target) -> Self:
        """One temperature for classes. For each yes-or-no label, Platt's line and the threshold with the best F1.

        What `has_events` finds too one-sided is left as it is.
        """
        logits = outputs.astype(np.float64) + target.shift
        if target.kind == "regression" or not (fittable := has_events(labels, target)).any():
            return cls()
        if target.kind == "multiclass":

            def loss(slope: float) -> float:
                surprise = -special.log_softmax(slope * logits, axis=1)[np.arange(len(labels)), labels].sum()
                return float(surprise + PULL * (slope - 1) ** 2 / 2)

            return cls(slopes=[optimize.minimize_scalar(loss, bounds=SLOPES).x])
        slopes, intercepts, thresholds = np.ones(target.width), np.zeros(target.width), np.full(target.width, 0.5)
        for label in np.flatnonzero(fittable):
            own, truth = logits[:, label], labels[:, label]
            slopes[label], intercepts[label] = platt(own, truth, pull=PULL, slopes=SLOPES)
            thresholds[label] = _threshold(special.expit(own * slopes[label] + intercepts[label]), truth)
        return cls(slopes=slopes.tolist(), intercepts=intercepts.tolist(), thresholds=thresholds.tolist())

    @property
    def is_fitted(self) -> bool:
        return self.model_dump() != type(self)().model_dump()

    def linear(self, outputs: Array, target: Target) -> Array:
        """Logits, or a regression's amounts."""
        return np.asarray((outputs.astype(np.float64) * target.scale + target.shift) * self.slopes + self.intercepts)

    def values(self, outputs: Array, target: Target) -> Array:
        """Probabilities, or a regression's amounts."""
        values = self.linear(outputs, target)
        if target.kind != "regression":
            values = special.softmax(values, axis=1) if target.kind == "multiclass" else special.expit(values)
        return values


def calibrated_losses(outputs: Array, labels: Array, target: Target) -> Array:
    """Each sample's loss, after a calibration on these very samples."""
    if target.kind != "regression":
        outputs = Calibration.fit(outputs, labels, target).linear(outputs, target)
    return sample_losses(target.kind, torch.tensor(outputs).float(), torch.tensor(labels), gamma=0).numpy()


def has_events(labels: Array, target: Target) -> Array:
    """For each yes-or-no label, whether enough samples have it and enough lack it. Classes have one answer for all."""
    if target.kind == "multiclass":
        return np.array([len(labels) - np.bincount(labels).max() >= LEAST_EVENTS])
    events = labels.sum(axis=0)
    return np.asarray(np.minimum(events, len(labels) - events) >= LEAST_EVENTS)


def platt(
    logits: Array, truth: Array, pull: float = 0, slopes: tuple[float, float] = (-100, 100)
) -> tuple[float, float]:
    """The slope and intercept of a logistic regression of the truth on the logits."""
    inputs, nothing = np.column_stack([logits, np.ones(len(logits))]), np.array([1.0, 0])

    def loss(line: Array) -> tuple[float, Array]:
        scores, away = inputs @ line, line - nothing
        surprise = (np.logaddexp(0, scores) - truth * scores).sum()
        return surprise + pull * away @ away / 2, (special.expit(scores) - truth) @ inputs + pull * away

    slope, intercept = optimize.minimize(loss, nothing, jac=True, bounds=[slopes, (None, None)], tol=1e-12).x
    return float(slope), float(intercept)


def _threshold(probabilities: Array, truth: Array) -> float:
    """Halfway between two samples, so that rounding moves neither across it and it is no one's own value."""
    distinct, places = np.unique(-probabilities, return_inverse=True)
    if len(distinct) < 2:
        return 0.5
    f1 = 2 * np.bincount(places, truth).cumsum() / (np.bincount(places).cumsum() + truth.sum())
    return float(-(distinct + np.append(distinct[1:], 0))[f1.argmax()] / 2)
