"""How well one input tells a label by itself."""

from typing import Any

import numpy as np

from chartfuse.data.base.ragged import Array

BINS = 32


def quantile_bins(values: Array) -> Array:
    """Being missing is a bin of its own."""
    present = ~np.isnan(values)
    edges = values[:0]
    if present.any():
        edges = np.quantile(values[present], np.linspace(0, 1, BINS), method="nearest")
    return np.where(present, 1 + np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right"), 0)


def balanced_accuracy(bins: Array, classes: Array, in_first_half: Array) -> float:
    """Each bin's class is learned from half of the patients, and tried on the others."""
    bin_count = bins.max() + 1
    class_count = classes.max() + 1
    cells = bins * class_count + classes

    def contingency_table(half: Array) -> Array:
        return np.bincount(cells[half], minlength=bin_count * class_count).reshape(bin_count, class_count)

    train = contingency_table(in_first_half)
    test = contingency_table(~in_first_half)
    predicted = (train / np.maximum(train.sum(axis=0), 1)).argmax(axis=1)
    hits = np.bincount(predicted, test[np.arange(bin_count), predicted], class_count)

    support = test.sum(axis=0)
    is_common = support >= 5
    if is_common.sum() <= 1:
        return 0.0
    return float((hits[is_common] / support[is_common]).mean())


def variance_explained(bins: Array, amounts: Array, in_first_half: Array) -> float:
    """Each bin's mean is learned from half of the patients, and tried on the others."""
    centred = amounts - amounts[in_first_half].mean()
    bin_count = bins.max() + 1
    totals = np.bincount(bins[in_first_half], centred[in_first_half], bin_count)
    counts = np.bincount(bins[in_first_half], minlength=bin_count)
    means = totals / np.maximum(counts, 1)

    residuals = (centred - means[bins])[~in_first_half]
    return float(1 - (residuals**2).mean() / max(centred[~in_first_half].var(), 1e-30))


def association_strengths(present_SW: Any, truth_SK: Array) -> Array:
    """How strongly each sparse column of zeros and ones is correlated with any column of the truth, up to a factor."""
    frequencies = present_SW.getnnz(axis=0)
    deviations_SK = (truth_SK - truth_SK.mean(axis=0)) / truth_SK.std(axis=0).clip(1e-12)
    spreads = np.sqrt(frequencies * (1 - frequencies / len(truth_SK)) + 1)
    return np.asarray(np.abs(present_SW.T @ deviations_SK).max(axis=1) / spreads)
