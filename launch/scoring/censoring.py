"""Concordance and censoring weights, for many weightings of the samples at a time.

Shapes are in the names: R weightings, S samples, E samples with the event, and T distinct times. An event comes before
a censoring at the same time. Censoring is estimated from the scored samples, anew under each weighting.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array


@dataclass(frozen=True)
class _Pairing:
    """Each event among the `asking` is paired with the samples `offered` that are in its group and outlast it."""

    groups_S: Array
    offered_S: Array
    asking_S: Array
    worth: float = 1


class _Outlasting:
    """For each event, the weight of the samples that it is paired with. It takes one running sum, not all pairs."""

    def __init__(self, order_S: Array, events_E: Array, pairings: list[_Pairing]) -> None:
        span = int(order_S.max()) + 1
        bins = []
        readings = []
        for pairing in pairings:
            starts_S = pairing.groups_S * span
            places_S = starts_S + (span - 1 - order_S)  # by group, and then the latest first
            asking = np.flatnonzero(pairing.asking_S[events_E])
            ends = np.concatenate([places_S[events_E[asking]], starts_S[events_E[asking]]])
            cuts, cut_of_end = np.unique(ends, return_inverse=True)

            offered = np.flatnonzero(pairing.offered_S)
            cells = np.searchsorted(cuts, places_S[offered], side="right"), offered
            bins.append(sparse.csc_array((np.ones(len(offered)), cells), (len(cuts) + 1, len(order_S))))
            signs = np.repeat([pairing.worth, -pairing.worth], len(asking)).astype(np.float64)
            readings.append(sparse.csr_array((signs, (np.tile(asking, 2), cut_of_end)), (len(events_E), len(cuts) + 1)))
        self._bins = sparse.vstack(bins, format="csr")
        self._readings = sparse.hstack(readings, format="csr")

    def __call__(self, weights_SR: Array) -> Array:
        return np.asarray(self._readings @ (self._bins @ weights_SR).cumsum(axis=0))


@dataclass(frozen=True)
class Times:
    """What does not depend on the weights is worked out once."""

    followed_S: Array
    has_event_S: Array
    risks_S: Array
    horizon: float
    last_horizon: float

    @cached_property
    def events_E(self) -> Array:
        return np.flatnonzero(self.has_event_S)

    @cached_property
    def is_case_S(self) -> Array:
        return np.asarray(self.has_event_S & (self.followed_S <= self.horizon))

    @cached_property
    def is_control_S(self) -> Array:
        """Known to be free of the event at the horizon, as is one whose follow-up ends just then."""
        return np.asarray(~self.is_case_S & (self.followed_S >= self.horizon))

    @cached_property
    def comparable(self) -> _Outlasting:
        everyone = np.ones(len(self.followed_S), bool)
        return _Outlasting(self._order_S, self.events_E, [_Pairing(np.zeros_like(self._order_S), everyone, everyone)])

    @cached_property
    def concordant(self) -> _Outlasting:
        """Of two risks' ranks, the higher has a 1 at the first binary digit in which they differ. A tie counts half."""
        _, ranks_S = np.unique(self.risks_S, return_inverse=True)
        everyone = np.ones(len(ranks_S), bool)
        pairings = [_Pairing(ranks_S, everyone, everyone, worth=0.5)]
        for digit in range(int(ranks_S.max()).bit_length()):
            has_one_S = (ranks_S >> digit) % 2 == 1
            pairings.append(_Pairing(ranks_S >> (digit + 1), offered_S=~has_one_S, asking_S=has_one_S))
        return _Outlasting(self._order_S, self.events_E, pairings)

    def uncensored(self, weights_SR: Array, times: Array) -> Array:
        """Kaplan and Meier's chance of not being censored before each of the `times`."""
        binned = self._censoring_bins @ weights_SR
        censored_TR = binned[1::2]
        at_risk_TR = binned[::-1].cumsum(axis=0)[::-1][1::2]
        staying_TR = 1 - censored_TR / np.maximum(at_risk_TR, np.finfo(float).tiny)
        chances = np.vstack([np.ones(weights_SR.shape[1]), staying_TR.cumprod(axis=0)])
        return np.asarray(chances[np.searchsorted(self._censoring_times_T, times)])

    @cached_property
    def _order_S(self) -> Array:
        _, places_S = np.unique(self.followed_S, return_inverse=True)
        return np.asarray(2 * places_S + ~self.has_event_S)

    @cached_property
    def _censoring_times_T(self) -> Array:
        return np.unique(self.followed_S[~self.has_event_S])

    @cached_property
    def _censoring_bins(self) -> sparse.csr_array:
        """Odd rows sum those censored at each time, and even rows the events in between."""
        rows = 2 * np.searchsorted(self._censoring_times_T, self.followed_S) + ~self.has_event_S
        shape = 2 * len(self._censoring_times_T) + 1, len(rows)
        return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), shape)


@dataclass(frozen=True)
class WeightedTimes:
    times: Times
    weights_SR: Array

    def harrell(self) -> Array:
        return self._concordance(self.weights_SR[self.times.events_E])

    def uno(self) -> Array:
        """Of the events up to the last horizon."""
        times = self.times
        is_counted_E = times.followed_S[times.events_E] <= times.last_horizon
        return self._concordance(
            self.weights_SR[times.events_E] * self._inverse_chances[:-1] ** 2 * is_counted_E[:, None]
        )

    def standing_in(self) -> Array:
        """Weights under which the cases and the controls also stand for those censored before the horizon."""
        times = self.times
        factors_SR = np.zeros_like(self.weights_SR)
        factors_SR[times.events_E] = self._inverse_chances[:-1] * times.is_case_S[times.events_E, None]
        factors_SR[times.is_control_S] = self._inverse_chances[-1]
        return np.asarray(self.weights_SR * factors_SR)

    def at_horizon(self) -> Array:
        """The same, but all 0 if no one is followed to the horizon, so that it gets no score."""
        return np.asarray(self.standing_in() * (self.times.is_control_S @ self.weights_SR > 0))

    def _concordance(self, weights_ER: Array) -> Array:
        concordant_ER, comparable_ER = self._pairs
        return np.asarray((weights_ER * concordant_ER).sum(axis=0) / (weights_ER * comparable_ER).sum(axis=0))

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        return self.times.concordant(self.weights_SR), self.times.comparable(self.weights_SR)

    @cached_property
    def _inverse_chances(self) -> Array:
        """Of being uncensored, at each event and last at the horizon. Where no one is left, it is 0."""
        times = self.times
        chances = times.uncensored(self.weights_SR, np.append(times.followed_S[times.events_E], times.horizon))
        return np.asarray(np.divide(1, chances, out=np.zeros_like(chances), where=chances > 0))
