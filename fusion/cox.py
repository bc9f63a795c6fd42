"""Cox's regression with a ridge penalty, for sparse inputs of many columns."""

from typing import Any, Self

import numpy as np
from scipy import optimize

from chartfuse.data.base.ragged import Array

MOST_ITERATIONS = 500


class CoxRegression:
    """It is fitted as scikit-learn's linear models are, each time from where the last fit ended.

    Its outputs are the log hazards of the intervals, which share their coefficients and differ in their intercepts.
    """

    def __init__(self) -> None:
        self._alpha = 1.0
        self._weights: Array | None = None

    def set_params(self, alpha: float) -> Self:
        self._alpha = alpha
        return self

    def fit(self, matrix: Any, labels: Array) -> Self:
        exposures_SK, events_SK = np.hsplit(labels.astype(np.float64), 2)
        risk_sets = _RiskSets(times_S=exposures_SK.sum(axis=1), events_S=events_SK.sum(axis=1))
        matrix = matrix.astype(np.float64)

        def loss(weights: Array) -> tuple[float, Array]:
            value, gradient_S = risk_sets.loss(matrix @ weights)
            return value + self._alpha * weights @ weights / 2, matrix.T @ gradient_S + self._alpha * weights

        start = np.zeros(matrix.shape[1]) if self._weights is None else self._weights
        options = {"maxiter": MOST_ITERATIONS}
        weights = self._weights = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x

        # Breslow's baseline hazard, held constant within each interval.
        expected_K = np.exp(matrix @ weights) @ exposures_SK
        self.intercept_ = np.log(events_SK.sum(axis=0).clip(0.5) / expected_K.clip(1e-12))
        self.coef_ = np.tile(weights, (len(expected_K), 1))
        return self


class _RiskSets:
    """Those still followed at each distinct time T."""

    def __init__(self, times_S: Array, events_S: Array) -> None:
        _, self._places_S = np.unique(times_S, return_inverse=True)
        self._events_S = events_S
        self._events_T = np.bincount(self._places_S, events_S)

    def loss(self, scores_S: Array) -> tuple[float, Array]:
        """The negative log partial likelihood, with Breslow's handling of ties, and its gradient."""
        scores_S = scores_S - scores_S.max()
        hazards_S = np.exp(scores_S)
        at_risk_T = np.bincount(self._places_S, hazards_S)[::-1].cumsum()[::-1].clip(1e-300)
        value = self._events_T @ np.log(at_risk_T) - self._events_S @ scores_S
        cumulative_T = (self._events_T / at_risk_T).cumsum()
        return float(value), hazards_S * cumulative_T[self._places_S] - self._events_S
