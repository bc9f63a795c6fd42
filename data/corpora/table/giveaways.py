"""Finds the columns that tell the label by themselves, as one that is recorded after the outcome does."""

import numpy as np
import polars as pl

from chartfuse.data.base.association import balanced_accuracy, quantile_bins, variance_explained
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.corpora.table.guessing import loose_numbers, without_unit
from chartfuse.data.corpora.table.layout import Column, Label
from chartfuse.data.corpora.table.values import as_categories
from chartfuse.data.tasks.outcomes import OUTCOMES

CHECKED_ROWS = 20_000
DECIDING = 0.97
"""A column with this balanced accuracy or R² is left out, and one that is `TELLING` is named."""
TELLING = 0.75
FILLED_SHARE = 0.3
FILLED_RATIO = 100
"""A column is filled for one class alone if that class has it this many times as often as the other rows."""
LEAST_ROWS = 5
MOST_LABELS = 50


class Giveaways:
    def __init__(self, label: Label, labels: pl.Series, patients: pl.Series | None) -> None:
        self._label = label
        self._outcome = OUTCOMES[label.kind]
        labelled = labels.is_not_null().arg_true()
        self._rows = labelled.gather_every(len(labelled) // CHECKED_ROWS + 1)
        self._truths = self._truths_of(labels.gather(self._rows))
        numbers = self._rows if patients is None else patients.gather(self._rows).rank("dense").fill_null(0)
        self._in_first_half = np.random.default_rng(0).random(len(labels) + 1)[numbers.to_numpy()] < 0.5

    def checked(self, column: Column, words: pl.Series, stated: bool) -> Column:
        """An input column, left out or with a caution if it tells the label. One that an option names stays in."""
        if not self._truths:
            return column
        words = words.gather(self._rows)
        bins = bins_of(column, words)
        filled = words.is_not_null().to_numpy()
        measure = "R²" if self._outcome.is_amount else "balanced accuracy"
        score = self._score(bins, np.ones_like(filled))
        how = f"alone it reaches {measure} {score:.2f}"

        gives_away = score >= DECIDING
        if not gives_away and self._is_filled_for_one_class(filled):
            gives_away = True
            how = "it is filled for one class alone"
        elif filled.mean() >= FILLED_SHARE and (where_filled := self._score(bins, filled)) > score:
            score = where_filled
            gives_away = score >= DECIDING
            how = f"where it is filled, it alone reaches {measure} {score:.2f}"

        if gives_away or score >= TELLING:
            return given_away(column, self._label.name, how, stays=stated or not gives_away)
        return column

    def _score(self, bins: Array, rows: Array) -> float:
        in_first_half = self._in_first_half[rows]
        if min(in_first_half.sum(), (~in_first_half).sum()) < MIN_PATIENTS:
            return 0
        metric = variance_explained if self._outcome.is_amount else balanced_accuracy
        return max(metric(bins[rows], truth[rows], in_first_half) for truth in self._truths)

    def _truths_of(self, labels: pl.Series) -> list[Array]:
        """Amounts count by their ranks, so that a few extreme ones hide nothing."""
        if self._outcome.is_amount:
            return [labels.cast(pl.Float64).rank().to_numpy()]
        if self._outcome.has_classes or self._outcome.is_timed:
            return [labels.str.to_lowercase().rank("dense").to_numpy().astype(np.int64) - 1]
        names = self._outcome.names(labels).alias("name").value_counts().sort("count", "name", descending=True)
        lists = labels.str.split(";")
        return [lists.list.contains(name).to_numpy().astype(np.int64) for name in names["name"][:MOST_LABELS] if name]

    def _is_filled_for_one_class(self, filled: Array) -> bool:
        if self._outcome.is_amount:
            return False
        for classes in self._truths:
            sizes = np.bincount(classes)
            hits = np.bincount(classes[filled], minlength=len(sizes))
            share = hits / np.maximum(sizes, 1)
            share_elsewhere = (hits.sum() - hits + 0.1) / np.maximum(len(classes) - sizes, 1)
            if ((hits >= MIN_PATIENTS) & (share >= FILLED_SHARE) & (share >= FILLED_RATIO * share_elsewhere)).any():
                return True
        return False


def given_away(column: Column, told: str, how: str, stays: bool) -> Column:
    """An input that tells the column `told`: left out or, if it `stays`, with a caution."""
    if stays:
        caution = (
            f"{column.name} is an input that tells much of {told}: {how}. "
            "If it is not known when the prediction is made, leave it out with --ignore."
        )
        return column.changed(why="tells much of the label", change="--ignore", caution=caution)
    option = "--category" if column.role == "yes or no" else f"--{column.role}"
    caution = f"{column.name} is left out, since it gives {told} away: {how}. {option} keeps it."
    return column.changed(role="left out", why="gives the label away", change=option, caution=caution)


def bins_of(column: Column, words: pl.Series) -> Array:
    """An empty cell is bin 0. Rare values share bin 1."""
    if column.role == "amount":
        return quantile_bins(loose_numbers(without_unit(words, column.unit)).to_numpy())
    categories = as_categories(words)
    bins = categories.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    is_rare = (np.bincount(bins)[bins] < LEAST_ROWS) & (bins > 0)
    return np.where(is_rare, 1, 2 * bins)
