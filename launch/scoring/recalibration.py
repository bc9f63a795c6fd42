"""A calibration for a new site. It corrects the model's own, which is what a few local labels leave it close to."""

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.calibration import SLOPES, Calibration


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


def fit_amount_line(predicted: Array, amounts: Array) -> Calibration:
    """Least squares, with a slope that keeps the samples' order."""
    centred = predicted - predicted.mean()
    slope = np.clip(centred @ amounts / (centred @ centred), *SLOPES) if centred.any() else 1
    return Calibration(slopes=[slope], intercepts=[amounts.mean() - slope * predicted.mean()])
