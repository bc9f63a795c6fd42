"""How well probabilities agree with what happened: calibration's intercept, slope and curve (Van Calster, 2019).

Each is a logistic regression of the truth on the logits, fitted for many weightings of the samples at a time.
Shapes are in the names: R weightings, S samples, G groups of samples with one logit, and P parameters.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse, special

from chartfuse.data.base.ragged import Array
from chartfuse.launch.scoring.intervals import interval, resamples

SUREST = 1e-12
GRAIN = 0.02
"""Resamples pool the logits that are this close, so that their fits cost the same for any number of samples."""
NEWTON_STEPS = 40
LONGEST_STEP = 2
TOLERANCE = 1e-4
"""Of Newton's last step. The error that remains is about its square."""


@dataclass(frozen=True)
class Tally:
    """The samples, counted by logit."""

    logits_G: Array
    events_RG: Array
    samples_RG: Array

    @classmethod
    def of(cls, truth_S: Array, probabilities_S: Array) -> Self:
        logits_G, groups_S = np.unique(_logits(probabilities_S), return_inverse=True)
        return cls(logits_G, np.bincount(groups_S, truth_S)[None], np.bincount(groups_S)[None])

    @classmethod
    def resampled(cls, truth_S: Array, probabilities_S: Array, patients: pl.Series) -> Self:
        """In each resample of the patients. `patients` has each sample's."""
        logits_S = _logits(probabilities_S)
        grain = GRAIN * logits_S.std().clip(SUREST, 1)
        _, groups_S = np.unique((logits_S / grain).round(), return_inverse=True)
        logits_G = np.bincount(groups_S, logits_S) / np.bincount(groups_S)

        places_S = patients.rank("dense").to_numpy() - 1
        rows = np.concatenate([groups_S, groups_S + len(logits_G)])
        amounts = np.concatenate([truth_S, np.ones(len(truth_S))])
        by_patient = sparse.csr_array((amounts, (rows, np.tile(places_S, 2))))
        counts = np.hstack([by_patient @ draws for draws in resamples(np.ones(by_patient.shape[1], int))])
        return cls(logits_G, *np.hsplit(counts.T, 2))

    def intercepts(self) -> Array:
        """With the slope held at 1: calibration in the large. Above 0, the risks are too low."""
        return self._fit(np.ones((len(self.logits_G), 1)), self.logits_G)[:, 0]

    def slopes(self) -> Array:
        """Under 1, the risks are too extreme."""
        spread = self.logits_G.std() or 1.0  # nearly constant risks have a slope that is too many steps away
        standardised_G = (self.logits_G - self.logits_G.mean()) / spread
        return self._fit(np.column_stack([np.ones(len(standardised_G)), standardised_G]))[:, 1] / spread

    def curves(self, knots: Array, probabilities: Array) -> Array:
        """The observed risk at each of `probabilities`, by a restricted cubic spline. `knots` are three risks."""
        coefficients_RP = self._fit(_spline(self.logits_G, _logits(knots)))
        return np.asarray(special.expit(coefficients_RP @ _spline(_logits(probabilities), _logits(knots)).T))

    def _fit(self, design_GP: Array, offsets_G: Array | float = 0) -> Array:
        """Newton's method. It gives NaN where the likelihood has no maximum, as when the logits part the outcomes."""
        weightings, parameters = len(self.events_RG), design_GP.shape[1]
        fitted_RP = np.full((weightings, parameters), np.nan)
        if np.linalg.matrix_rank(design_GP) < parameters:
            return fitted_RP

        products = (design_GP[:, :, None] * design_GP[:, None, :]).reshape(len(design_GP), -1)
        unsettled = np.arange(weightings)
        coefficients = np.zeros((weightings, parameters))
        for _ in range(NEWTON_STEPS):
            risks = special.expit(coefficients @ design_GP.T + offsets_G)
            expected = self.samples_RG[unsettled] * risks
            gradients = (self.events_RG[unsettled] - expected) @ design_GP
            hessians = ((expected * (1 - risks)) @ products).reshape(-1, parameters, parameters)
            is_singular = np.linalg.matrix_rank(hessians, tol=1e-9, hermitian=True) < parameters
            steps = (np.linalg.pinv(hessians, hermitian=True) @ gradients[:, :, None])[:, :, 0]
            lengths = np.abs(steps).max(axis=1)
            coefficients += steps / np.maximum(lengths / LONGEST_STEP, 1)[:, None]

            is_settled = (lengths < TOLERANCE) & ~is_singular
            fitted_RP[unsettled[is_settled]] = coefficients[is_settled]
            goes_on = ~is_settled & ~is_singular
            unsettled = unsettled[goes_on]
            coefficients = coefficients[goes_on]
            if not len(unsettled):
                break
        return fitted_RP


def calibration_line(truth: Array, probabilities: Array, patients: pl.Series | None = None) -> dict[str, Any]:
    """The `intercept` and the `slope`, which are ideally 0 and 1, and None where they cannot be fitted.

    With each sample's patient, it also gives their `intervals`.
    """
    tally = Tally.of(truth, probabilities)
    fitted = {"intercept": tally.intercepts().item(), "slope": tally.slopes().item()}
    line: dict[str, Any] = {name: value if np.isfinite(value) else None for name, value in fitted.items()}
    if patients is not None:
        resampled = Tally.resampled(truth, probabilities, patients)
        line["intervals"] = {"intercept": interval(resampled.intercepts()), "slope": interval(resampled.slopes())}
    return line


def calibration_band(truth: Array, probabilities: Array, patients: pl.Series, risks: Array) -> Array | None:
    """Three rows: the smooth curve at each of `risks`, and the ends of its interval there."""
    knots = np.quantile(probabilities, [0.1, 0.5, 0.9])
    curve = Tally.of(truth, probabilities).curves(knots, risks)[0]
    resampled = Tally.resampled(truth, probabilities, patients).curves(knots, risks)
    ends = [interval(values) for values in resampled.T]
    if None in ends or np.isnan(curve).any():
        return None
    return np.vstack([curve, np.array(ends).T])


def _logits(probabilities: Array) -> Array:
    return np.asarray(special.logit(probabilities.astype(np.float64).clip(SUREST, 1 - SUREST)))


def _spline(logits: Array, knots: Array) -> Array:
    """Harrell's basis for three knots, which is straight beyond the outer two. It is a line if knots coincide."""
    columns = [np.ones(len(logits)), logits]
    first, middle, last = knots
    if first < middle < last:
        cubes = np.maximum(logits[:, None] - knots, 0) ** 3
        weights = np.array([1, (first - last) / (last - middle), (middle - first) / (last - middle)])
        columns.append(cubes @ weights / (last - first) ** 2)
    return np.column_stack(columns)
