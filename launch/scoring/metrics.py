"""The metrics. Each is written once, for many weightings of the samples at a time.

A plain score has weights of one, a bootstrap has each resample's counts, and a survey has its own.
Shapes are in the names: R weightings, S samples, K classes or labels, and T thresholds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array
from chartfuse.launch.scoring.censoring import Times, WeightedTimes


@dataclass(frozen=True)
class Answers:
    """What does not depend on the weights, such as the samples' order, is worked out once."""

    truth_SK: Array
    """Whether each class or label holds, or the amount. Classes that the model lacks come last."""
    predicted_SK: Array
    probabilities_SK: Array
    absent_f1: float = 0
    """The F1 of a class that is neither true nor predicted. NaN leaves it out of the mean."""
    times: Times | None = None
    """Of a survival time. Its truth and its probability are then those of the event by the horizon."""

    @cached_property
    def rankings(self) -> list[Any]:
        return [_ranking(*label) for label in zip(self.truth_SK.T, self.probabilities_SK.T, strict=True)]

    @cached_property
    def true_places_S(self) -> Array:
        """Of the true class among the model's, from 0 for the likeliest. It is infinite where the model lacks it."""
        likeliest_first = np.argsort(-self.probabilities_SK, axis=1, kind="stable")
        ranked_truth_SK = np.take_along_axis(self.truth_SK, likeliest_first, axis=1)
        return np.asarray(np.where(ranked_truth_SK.any(axis=1), ranked_truth_SK.argmax(axis=1), np.inf))

    @property
    def log_likelihoods_SK(self) -> Array:
        """Of yes-or-no labels."""
        likelihoods_SK = np.where(self.truth_SK, self.probabilities_SK, 1 - self.probabilities_SK)
        return np.asarray(np.log(likelihoods_SK.clip(1e-12)))

    @cached_property
    def flags(self) -> Any:
        """Sparse: for each class whether it is true, then for each whether it is predicted, and then whether both."""
        flags = np.hstack([self.truth_SK, self.predicted_SK, self.truth_SK & self.predicted_SK])
        return sparse.csr_array(flags).astype(np.float64)


@dataclass(frozen=True)
class Weighted:
    answers: Answers
    weights_SR: Array

    def mean(self, values_S: Array) -> Array:
        return np.asarray(values_S @ self.weights_SR / self._totals_R)

    @cached_property
    def areas(self) -> Array:
        """AUROC and AUPRC, as means over the labels that both hold and fail."""
        areas = np.array([_areas(ranking.T @ self.weights_SR) for ranking in self.answers.rankings])
        return np.asarray(np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0))

    @cached_property
    def times(self) -> WeightedTimes:
        assert self.answers.times
        return WeightedTimes(self.answers.times, self.weights_SR)

    @cached_property
    def at_horizon(self) -> Weighted:
        """Under these weights, a yes-or-no metric allows for censoring."""
        return Weighted(self.answers, self.times.at_horizon())

    @cached_property
    def support_RK(self) -> Array:
        return self._flagged[0]

    @cached_property
    def f1_RK(self) -> Array:
        support, predicted, hits = self._flagged
        return np.asarray(np.nan_to_num(2 * hits / (support + predicted), nan=self.answers.absent_f1))

    @cached_property
    def _totals_R(self) -> Array:
        return np.asarray(np.ones(len(self.weights_SR)) @ self.weights_SR)

    @cached_property
    def _flagged(self) -> list[Array]:
        return np.hsplit((self.answers.flags.T @ self.weights_SR).T, 3)

    @cached_property
    def errors_S(self) -> Array:
        return np.asarray(self.answers.predicted_SK - self.answers.truth_SK)[:, 0]


def auroc(samples: Weighted) -> Array:
    return np.asarray(samples.areas[0])


def auprc(samples: Weighted) -> Array:
    return np.asarray(samples.areas[1])


def top_k(samples: Weighted, k: int) -> Array:
    return samples.mean(samples.answers.true_places_S < k)


def macro_f1(samples: Weighted) -> Array:
    return np.asarray(np.nanmean(samples.f1_RK, axis=1))


def weighted_f1(samples: Weighted) -> Array:
    return np.asarray(np.nansum(samples.f1_RK * samples.support_RK, axis=1) / samples.support_RK.sum(axis=1))


def brier(samples: Weighted) -> Array:
    return samples.mean((samples.answers.probabilities_SK - samples.answers.truth_SK)[:, 0] ** 2)


def horizon_ratio(samples: Weighted) -> Array:
    observed = samples.at_horizon.mean(samples.answers.truth_SK[:, 0])
    return np.asarray(observed / samples.mean(samples.answers.probabilities_SK[:, 0]))


def mae(samples: Weighted) -> Array:
    return samples.mean(np.abs(samples.errors_S))


def rmse(samples: Weighted) -> Array:
    return np.sqrt(samples.mean(samples.errors_S**2))


def r2(samples: Weighted) -> Array:
    amounts = samples.answers.truth_SK[:, 0]
    centred = amounts - amounts.mean()
    variance = samples.mean(centred**2) - samples.mean(centred) ** 2
    return np.asarray(1 - samples.mean(samples.errors_S**2) / variance)


@dataclass(frozen=True)
class Metric:
    title: str
    compute: Callable[[Weighted], Array] | None = None
    """It gives NaN where there is no score. Those of `adapt` and of imputation are computed there."""
    lower_is_better: bool = False


METRICS = {
    "auroc": Metric("AUROC", auroc),
    "auprc": Metric("AUPRC", auprc),
    "f1": Metric("F1", macro_f1),
    "brier": Metric("Brier score", brier, lower_is_better=True),
    "top1": Metric("Top-1 accuracy", partial(top_k, k=1)),
    "top2": Metric("Top-2 accuracy", partial(top_k, k=2)),
    "top3": Metric("Top-3 accuracy", partial(top_k, k=3)),
    "macro_f1": Metric("Macro F1", macro_f1),
    "weighted_f1": Metric("Weighted F1", weighted_f1),
    "mae": Metric("MAE", mae, lower_is_better=True),
    "rmse": Metric("RMSE", rmse, lower_is_better=True),
    "r2": Metric("R²", r2),
    "c_index": Metric("C-index", lambda samples: samples.times.harrell()),
    "uno_c": Metric("Uno's C", lambda samples: samples.times.uno()),
    "horizon_auroc": Metric("AUROC at the horizon", lambda samples: auroc(samples.at_horizon)),
    "horizon_brier": Metric("Brier score at the horizon", lambda samples: brier(samples.at_horizon), True),
    "horizon_ratio": Metric("Observed over expected events at the horizon", horizon_ratio),
    "accuracy": Metric("Accuracy"),
    "perplexity": Metric("Perplexity", lower_is_better=True),
    "bits_per_byte": Metric("Bits per byte", lower_is_better=True),
}
AT_A_HORIZON = ("horizon_auroc", "horizon_brier")
TITLES = {name: metric.title for name, metric in METRICS.items()}
LOWER_IS_BETTER = {name for name, metric in METRICS.items() if metric.lower_is_better}


def compute_metrics(names: tuple[str, ...], answers: Answers, weights_SR: Array) -> dict[str, Array]:
    samples = Weighted(answers, np.ascontiguousarray(weights_SR, np.float64))
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: compute(samples) for name in names if (compute := METRICS[name].compute)}


def _ranking(truth_S: Array, probabilities_S: Array) -> Any:
    """A sparse matrix that sums the samples' weights into all that the areas need.

    The thresholds are the positives' distinct probabilities, falling. Three blocks of columns hold the positives at
    each, the negatives at each, and the negatives between each and the one before. A last threshold lies below all.
    """
    negated = np.append(np.unique(-probabilities_S[truth_S]), np.inf)
    places = np.searchsorted(negated, -probabilities_S)
    blocks = np.where(truth_S, 0, np.where(negated[places] == -probabilities_S, 1, 2))
    count = len(truth_S)
    cells = np.ones(count), blocks * len(negated) + places, np.arange(count + 1)
    return sparse.csr_array(cells, (count, 3 * len(negated)))


def _areas(ranked: Array) -> tuple[Array, Array]:
    """Under the ROC curve and the precision-recall curve. Samples with one probability pass a threshold together."""
    gains_TR, tied_TR, between_TR = np.split(ranked, 3)
    true_positives = gains_TR.cumsum(axis=0)
    false_positives = (tied_TR + between_TR).cumsum(axis=0)
    positives = true_positives[-1]
    negatives = false_positives[-1]

    misordered = np.einsum("tr,tr->r", gains_TR, false_positives - tied_TR / 2)
    roc = 1 - misordered / (positives * negatives)
    precisions = true_positives / np.maximum(true_positives + false_positives, np.finfo(float).tiny)
    average_precision = np.einsum("tr,tr->r", gains_TR, precisions) / positives
    return roc, np.where(np.isfinite(roc), average_precision, np.nan)
