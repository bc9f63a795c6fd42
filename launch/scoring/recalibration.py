"""A calibration for a new site. It corrects the model's own, which is what a few local labels leave it close to."""

import numpy as np
from scipy import optimize, special

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.calibration import PULL, SLOPES, Calibration


def calibrated_outputs(outputs: Array, calibration: Calibration, target: Target) -> Array:
    """Outputs that need no calibration to give the same predictions."""
    return np.asarray((calibration.linear(outputs, target) - target.shift) / target.scale)


def composed(first: Calibration, correction: Calibration) -> Calibration:
    """One that does what `first` and then `correction` do. A label that is not corrected keeps its threshold."""
    slopes = np.multiply(first.slopes, correction.slopes)
    intercepts = np.multiply(first.intercepts, correction.slopes) + correction.intercepts
    thresholds = first.thresholds
    if len(correction.thresholds) == len(correction.intercepts):
        is_kept = np.equal(correction.slopes, 1) & np.equal(correction.intercepts, 0)
        thresholds = np.where(is_kept, first.thresholds, correction.thresholds).tolist()
    return Calibration(slopes=slopes.tolist(), intercepts=intercepts.tolist(), thresholds=thresholds)


def fit_class_shifts(logits: Array, classes: Array) -> Calibration:
    """One slope, and an intercept for each class: a temperature alone cannot follow other shares of the classes."""
    truth = classes[:, None] == np.arange(logits.shape[1])
    identity = np.append(1.0, np.zeros(logits.shape[1]))

    def loss(line: Array) -> tuple[float, Array]:
        log_probabilities = special.log_softmax(line[0] * logits + line[1:], axis=1)
        residuals = np.exp(log_probabilities) - truth
        offset = line - identity
        gradient = np.append((residuals * logits).sum(), residuals.sum(axis=0)) + PULL * offset
        return -log_probabilities[truth].sum() + PULL * offset @ offset / 2, gradient

    bounds = [SLOPES, *[(None, None)] * logits.shape[1]]
    slope, *intercepts = optimize.minimize(loss, identity, jac=True, bounds=bounds, tol=1e-12).x
    return Calibration(slopes=[slope], intercepts=intercepts)


def fit_amount_line(predicted: Array, amounts: Array) -> Calibration:
    """Least squares, with a slope that keeps the samples' order."""
    centred = predicted - predicted.mean()
    slope = np.clip(centred @ amounts / (centred @ centred), *SLOPES) if centred.any() else 1
    return Calibration(slopes=[slope], intercepts=[amounts.mean() - slope * predicted.mean()])
