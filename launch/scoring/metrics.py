"""The metrics. Each is written once, for many weightings of the samples at a time.

A plain score has weights of one, a bootstrap has each resample's counts, and a survey has its own.
Shapes are in the names: R weightings, S samples, and K classes or labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from chartfuse.data.base.ragged import Array


@dataclass(frozen=True)
class Answers:
    truth_SK: Array
    """Whether each class or label holds, or the amount. Classes that the model lacks come last."""
    predicted_SK: Array
    probabilities_SK: Array
    absent_f1: float = 0
    """The F1 of a class that is neither true nor predicted. NaN leaves it out of the mean."""


@dataclass(frozen=True)
class Weighted:
    answers: Answers
    weights_RS: Array

    def mean(self, values_S: Array) -> Array:
        return np.asarray(self.weights_RS @ values_S / self.weights_RS.sum(axis=1))

    @cached_property
    def areas(self) -> Array:
        """AUROC and AUPRC, as means over the labels that both hold and fail."""
        labels = zip(self.answers.truth_SK.T, self.answers.probabilities_SK.T, strict=True)
        areas = [_areas(truth, probabilities, self.weights_RS) for truth, probabilities in labels]
        return np.asarray(np.ma.masked_invalid(areas).mean(axis=0).filled(np.nan))

    @cached_property
    def ranked_truth_SK(self) -> Array:
        """For each of the model's classes, from the likeliest down, whether it is the true one."""
        likeliest_first = np.argsort(-self.answers.probabilities_SK, axis=1, kind="stable")
        return np.take_along_axis(self.answers.truth_SK, likeliest_first, axis=1)

    @cached_property
    def support_RK(self) -> Array:
        return np.asarray(self.weights_RS @ self.answers.truth_SK)

    @cached_property
    def f1_RK(self) -> Array:
        answers = self.answers
        hits = self.weights_RS @ (answers.truth_SK & answers.predicted_SK)
        predicted = self.weights_RS @ answers.predicted_SK
        return np.asarray(np.nan_to_num(2 * hits / (self.support_RK + predicted), nan=answers.absent_f1))

    @cached_property
    def errors_S(self) -> Array:
        return np.asarray(self.answers.predicted_SK - self.answers.truth_SK)[:, 0]


def auroc(samples: Weighted) -> Array:
    return np.asarray(samples.areas[0])


def auprc(samples: Weighted) -> Array:
    return np.asarray(samples.areas[1])


def top_k(samples: Weighted, k: int) -> Array:
    return samples.mean(samples.ranked_truth_SK[:, :k].any(axis=1))


def macro_f1(samples: Weighted) -> Array:
    return np.asarray(np.nanmean(samples.f1_RK, axis=1))


def weighted_f1(samples: Weighted) -> Array:
    return np.asarray(np.nansum(samples.f1_RK * samples.support_RK, axis=1) / samples.support_RK.sum(axis=1))


def brier(samples: Weighted) -> Array:
    return samples.mean((samples.answers.probabilities_SK - samples.answers.truth_SK)[:, 0] ** 2)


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
    "accuracy": Metric("Accuracy"),
    "perplexity": Metric("Perplexity", lower_is_better=True),
    "bits_per_byte": Metric("Bits per byte", lower_is_better=True),
}
TITLES = {name: metric.title for name, metric in METRICS.items()}
LOWER_IS_BETTER = {name for name, metric in METRICS.items() if metric.lower_is_better}


def compute_metrics(names: tuple[str, ...], answers: Answers, weights_RS: Array) -> dict[str, Array]:
    samples = Weighted(answers, weights_RS.astype(np.float64))
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: compute(samples) for name in names if (compute := METRICS[name].compute)}


def _areas(truth_S: Array, probabilities_S: Array, weights_RS: Array) -> tuple[Array, Array]:
    """Under the ROC curve and the precision-recall curve. Samples with one probability pass a threshold together."""
    order = np.argsort(-probabilities_S, kind="stable")
    thresholds = np.append(np.flatnonzero(np.diff(probabilities_S[order])), len(order) - 1)
    weights_RS = weights_RS[:, order]
    flagged = weights_RS.cumsum(axis=1)[:, thresholds]
    true_positives = (weights_RS * truth_S[order]).cumsum(axis=1)[:, thresholds]
    false_positives = flagged - true_positives
    positives = true_positives[:, -1]
    negatives = false_positives[:, -1]
    gains = np.diff(true_positives, prepend=0)

    trapezoids = np.diff(false_positives, prepend=0) * (true_positives - gains / 2)
    roc = trapezoids.sum(axis=1) / (positives * negatives)
    average_precision = (gains * np.nan_to_num(true_positives / flagged)).sum(axis=1) / positives
    return roc, np.where(np.isfinite(roc), average_precision, np.nan)
