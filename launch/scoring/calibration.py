"""Calibration and thresholds, fitted on samples that the model has not learned from."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target

type Loss = Callable[[Array], tuple[float, Array]]
"""The negative log-likelihood and its gradient, for a slope that is followed by any intercepts."""

PULL = 1.0
"""The L2 penalty towards slope 1 and intercept 0. It keeps the fit finite where the outputs part the outcomes."""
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


def fit_temperature(logits: Array, classes: Array, shrunk: bool) -> Calibration:
    (slope,) = _fit_line(_class_loss(logits, classes), intercepts=0, degrees=1, shrunk=shrunk)
    return Calibration(slopes=[slope])


def fit_class_shifts(logits: Array, classes: Array) -> Calibration:
    """One slope, and an intercept for each class: a temperature alone cannot follow other shares of the classes."""
    count = logits.shape[1]
    slope, *intercepts = _fit_line(_class_loss(logits, classes), intercepts=count, degrees=count, shrunk=True)
    return Calibration(slopes=[slope], intercepts=intercepts)


def fit_lines(logits: Array, truth: Array, fittable: Array, shrunk: bool) -> Calibration:
    """For each yes-or-no label that is `fittable`, Platt's line and the threshold with the best F1."""
    slopes = np.ones(len(fittable))
    intercepts = np.zeros(len(fittable))
    thresholds = np.full(len(fittable), 0.5)
    for label in np.flatnonzero(fittable):
        loss = _logistic_loss(logits[:, label], truth[:, label])
        slopes[label], intercepts[label] = _fit_line(loss, intercepts=1, degrees=2, shrunk=shrunk)
        probabilities = special.expit(logits[:, label] * slopes[label] + intercepts[label])
        thresholds[label] = _threshold(probabilities, truth[:, label])
    return Calibration(slopes=slopes.tolist(), intercepts=intercepts.tolist(), thresholds=thresholds.tolist())


def fit_hazard_line(log_hazards: Array, labels: Array, shrunk: bool) -> Calibration:
    """One slope and one intercept for all the intervals of a survival time."""
    exposures, events = np.hsplit(labels.astype(np.float64), 2)

    def loss(line: Array) -> tuple[float, Array]:
        scores = line[0] * log_hazards + line[1]
        expected = exposures * np.exp(scores)
        residuals = expected - events
        return (expected - events * scores).sum(), np.array([(residuals * log_hazards).sum(), residuals.sum()])

    slope, intercept = _fit_line(loss, intercepts=1, degrees=2, shrunk=shrunk)
    return Calibration(slopes=[slope], intercepts=[intercept])


def _fit_line(loss: Loss, intercepts: int, degrees: int, shrunk: bool) -> Array:
    """The slope, and then the intercepts.

    Fitting so many `degrees` of freedom lowers the deviance by about as much by chance alone. So a `shrunk` line
    goes only the share gain / (gain + degrees) of the way from the identity: all of it where the evidence is clear.
    """
    identity = np.append(1.0, np.zeros(intercepts))

    def penalised(line: Array) -> tuple[float, Array]:
        value, gradient = loss(line)
        offset = line - identity
        return value + PULL * offset @ offset / 2, gradient + PULL * offset

    bounds = [SLOPES, *[(None, None)] * intercepts]
    line = np.asarray(optimize.minimize(penalised, identity, jac=True, bounds=bounds, tol=1e-12).x)
    if not shrunk:
        return line
    gain = 2 * (loss(identity)[0] - loss(line)[0])
    return np.asarray(identity + gain / (gain + degrees) * (line - identity))


def _logistic_loss(logits: Array, truth: Array) -> Loss:
    inputs = np.column_stack([logits, np.ones(len(logits))])

    def loss(line: Array) -> tuple[float, Array]:
        scores = inputs @ line
        return (np.logaddexp(0, scores) - truth * scores).sum(), (special.expit(scores) - truth) @ inputs

    return loss


def _class_loss(logits: Array, classes: Array) -> Loss:
    """Its line has an intercept for each class, or none."""
    truth = classes[:, None] == np.arange(logits.shape[1])

    def loss(line: Array) -> tuple[float, Array]:
        intercepts = line[1:] if len(line) > 1 else 0
        log_probabilities = special.log_softmax(line[0] * logits + intercepts, axis=1)
        residuals = np.exp(log_probabilities) - truth
        gradient = np.append((residuals * logits).sum(), residuals.sum(axis=0))
        return -log_probabilities[truth].sum(), gradient[: len(line)]

    return loss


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
