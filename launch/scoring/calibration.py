"""Calibration and thresholds, fitted on validation. Neither changes the order of samples or of classes."""

import numpy as np
from scipy import optimize, special

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target

PULL = 1.0
"""The L2 penalty towards slope 1 and intercept 0. It keeps a small split from giving wild values."""
SLOPES = (0.05, 20)
LEAST_EVENTS = 3
"""With fewer samples of either outcome, a fit would only move every risk towards the other."""


class Calibration(Settings):
    slopes: list[float] = [1]  # noqa: RUF012
    intercepts: list[float] = [0]  # noqa: RUF012
    thresholds: list[float] = [0.5]  # noqa: RUF012
    """Of the calibrated probability, for each label of a binary or multilabel task."""
    sensitivity_thresholds: dict[float, float] = {}  # noqa: RUF012
    """For each of `report.sensitivities`, the threshold that reached it on validation. They decide no prediction."""

    @property
    def is_fitted(self) -> bool:
        return self.model_dump() != type(self)(sensitivity_thresholds=self.sensitivity_thresholds).model_dump()

    def linear(self, outputs: Array, target: Target) -> Array:
        """Logits, or a regression's amounts."""
        return np.asarray((outputs.astype(np.float64) * target.scale + target.shift) * self.slopes + self.intercepts)


def fit_temperature(logits: Array, classes: Array) -> Calibration:
    def loss(slope: float) -> float:
        log_probabilities = special.log_softmax(slope * logits, axis=1)
        cross_entropy = -log_probabilities[np.arange(len(classes)), classes].sum()
        return float(cross_entropy + PULL * (slope - 1) ** 2 / 2)

    return Calibration(slopes=[optimize.minimize_scalar(loss, bounds=SLOPES).x])


def fit_lines(logits: Array, truth: Array, fittable: Array) -> Calibration:
    """For each yes-or-no label that is `fittable`, Platt's line and the threshold with the best F1."""
    slopes = np.ones(len(fittable))
    intercepts = np.zeros(len(fittable))
    thresholds = np.full(len(fittable), 0.5)
    for label in np.flatnonzero(fittable):
        slopes[label], intercepts[label] = platt(logits[:, label], truth[:, label], pull=PULL, slopes=SLOPES)
        probabilities = special.expit(logits[:, label] * slopes[label] + intercepts[label])
        thresholds[label] = _threshold(probabilities, truth[:, label])
    return Calibration(slopes=slopes.tolist(), intercepts=intercepts.tolist(), thresholds=thresholds.tolist())


def fit_hazard_line(log_hazards: Array, labels: Array) -> Calibration:
    """One slope and one intercept for all the intervals of a survival time."""
    exposures, events = np.hsplit(labels.astype(np.float64), 2)
    identity = np.array([1.0, 0])

    def loss(line: Array) -> tuple[float, Array]:
        scores = line[0] * log_hazards + line[1]
        expected = exposures * np.exp(scores)
        offset = line - identity
        residuals = expected - events
        gradient = np.array([(residuals * log_hazards).sum(), residuals.sum()]) + PULL * offset
        return (expected - events * scores).sum() + PULL * offset @ offset / 2, gradient

    slope, intercept = optimize.minimize(loss, identity, jac=True, bounds=[SLOPES, (None, None)], tol=1e-12).x
    return Calibration(slopes=[slope], intercepts=[intercept])


def platt(
    logits: Array, truth: Array, pull: float = 0, slopes: tuple[float, float] = (-100, 100)
) -> tuple[float, float]:
    """The slope and intercept of a logistic regression of the truth on the logits."""
    inputs = np.column_stack([logits, np.ones(len(logits))])
    identity = np.array([1.0, 0])

    def loss(line: Array) -> tuple[float, Array]:
        scores = inputs @ line
        offset = line - identity
        cross_entropy = (np.logaddexp(0, scores) - truth * scores).sum()
        penalty = pull * offset @ offset / 2
        gradient = (special.expit(scores) - truth) @ inputs + pull * offset
        return cross_entropy + penalty, gradient

    slope, intercept = optimize.minimize(loss, identity, jac=True, bounds=[slopes, (None, None)], tol=1e-12).x
    return float(slope), float(intercept)


def _threshold(probabilities: Array, truth: Array) -> float:
    """The threshold with the best F1.

    It lies halfway between two samples, so that rounding moves neither across it and it reveals no patient's risk.
    """
    distinct, places = np.unique(-probabilities, return_inverse=True)
    if len(distinct) < 2:
        return 0.5
    true_positives = np.bincount(places, truth).cumsum()
    predicted_positives = np.bincount(places).cumsum()
    f1 = 2 * true_positives / (predicted_positives + truth.sum())
    midpoints = -(distinct + np.append(distinct[1:], 0)) / 2
    return float(midpoints[f1.argmax()])
