"""The model to beat: a linear model, boosted trees or their mean, on summaries, fields, words and their pairs."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.columns import Columns
from chartfuse.fusion.classical.linear import linear_path
from chartfuse.fusion.classical.shares import likely_share
from chartfuse.fusion.classical.trees import (
    FOREST,
    ON_WORDS,
    RANDOMISED,
    Trees,
    fit_boosters,
    refit_boosters,
    telling_words,
)
from chartfuse.fusion.outcomes import Learner

PENALTIES = (33, 3.3, 0.33, 0.1)
UNCHECKED_PENALTY = 3.3
"""Where validation cannot choose, since its labels do not vary."""
EXPECTED_TREE_SHARE = 0.75
MOST_WORDS = 50_000
MOST_REPEATS = 4
"""Trees read a word's count up to this."""
FORMAT_1_WORDS_FOR_TREES = 500
Family = Literal["linear", "trees", "forest", "both", "best"]
"""`both` weighs a linear model and boosted trees by validation. `best` is either or their mean, by validation loss."""


@dataclass(frozen=True)
class Labelled:
    columns: Columns
    labels: Array
    """As the network's loss takes them."""

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, columns=self.columns[rows], labels=self.labels[rows])


@dataclass(frozen=True)
class Baseline:
    words: Array
    """The columns of words, pairs and codes that it reads, the commonest first."""
    rarity: Array
    """Their inverse document frequencies."""
    weights: Array
    """A linear model's, with the intercept last."""
    trees: Trees
    linear_name: str = Learner.linear_name
    penalty: float = UNCHECKED_PENALTY
    """The linear model's. It is not saved."""

    @property
    def name(self) -> str:
        if not self.trees.boosters:
            return self.linear_name
        return "the mean of a linear model and boosted trees" if self.weights.size else "boosted trees"

    @classmethod
    def fit(cls, training: Labelled, validation: Labelled, learner: Learner, family: Family = "best") -> Self:
        """Validation chooses the penalty, the number of trees and the share of each."""
        unfitted = replace(cls._with_words_of(training.columns), linear_name=learner.linear_name)
        if family in ("trees", "forest"):
            return unfitted._with_trees(training, validation, learner, family)

        linear = unfitted._with_linear_model(training, validation, learner)
        all_labels = np.concatenate([training.labels, validation.labels])
        if family == "linear" or not learner.suits_trees(all_labels):
            return linear
        boosted = unfitted._with_trees(training, validation, learner, family)
        linear_outputs = linear.outputs(validation.columns)
        tree_outputs = boosted.outputs(validation.columns)

        def deviance(share: float) -> float:
            loss = learner.mean_loss(_mixed(linear_outputs, tree_outputs, share), validation.labels)
            return learner.deviance(loss, validation.labels)

        share = min((0.5, 0, 1), key=deviance) if family == "best" else likely_share(deviance, EXPECTED_TREE_SHARE)
        if share in (0, 1):
            return boosted if share else linear
        return replace(linear, trees=replace(boosted.trees, share=share))

    @classmethod
    def fit_on_all(cls, samples: Labelled, tunes: Array, learner: Learner, family: Family = "best") -> Self:
        """The samples that are marked in `tunes` first serve as validation, and are then learned from too."""
        tuned = cls.fit(samples[np.flatnonzero(~tunes)], samples[np.flatnonzero(tunes)], learner, family)
        fitted = replace(cls._with_words_of(samples.columns), linear_name=learner.linear_name)
        counts = fitted._counts(samples.columns)
        if tuned.weights.size:
            matrix = fitted._linear_matrix(samples.columns, counts)
            (weights,) = linear_path(matrix, samples.labels, learner, [tuned.penalty])
            fitted = replace(fitted, weights=weights)
        if not tuned.trees.boosters:
            return fitted

        words = telling_words(counts, learner.indicators(samples.labels))
        fitted = replace(fitted, trees=replace(tuned.trees, words=words))
        fitted_on = fitted._tree_matrix(samples.columns, counts), samples.labels
        boosters = []
        for variant, rounds in zip(_tree_variants(family, tuned.trees), tuned.trees.rounds, strict=True):
            boosters += refit_boosters(fitted_on, rounds, learner, variant)
        return replace(fitted, trees=replace(fitted.trees, boosters=boosters))

    def outputs(self, columns: Columns) -> Array:
        counts = self._counts(columns)
        if not self.weights.size:
            return self.trees.outputs(self._tree_matrix(columns, counts))
        linear = _linear_outputs(self._linear_matrix(columns, counts), self.weights)
        if not self.trees.boosters:
            return linear
        return _mixed(linear, self.trees.outputs(self._tree_matrix(columns, counts)), self.trees.share)

    def save(self, folder: Path) -> None:
        np.savez(
            folder / "linear.npz", words=self.words, rarity=self.rarity, weights=self.weights, name=self.linear_name
        )
        (folder / "trees.json").write_text(json.dumps(asdict(self.trees)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        linear = dict(np.load(folder / "linear.npz"))
        name = str(linear.pop("name", Learner.linear_name))
        return cls(**linear, trees=Trees.of(json.loads((folder / "trees.json").read_bytes())), linear_name=name)

    @classmethod
    def _with_words_of(cls, training: Columns) -> Self:
        counts = training.counts
        frequencies = np.zeros(0) if counts is None else counts.getnnz(axis=0)
        repeated = np.flatnonzero(frequencies > 1)
        words = repeated[np.argsort(-frequencies[repeated], kind="stable")[:MOST_WORDS]]
        rarity = np.log((1 + len(training.numbers)) / (1 + frequencies[words])) + 1
        return cls(words, rarity, weights=np.zeros(0), trees=Trees(boosters=[], words=[]))

    def _with_linear_model(self, training: Labelled, validation: Labelled, learner: Learner) -> Self:
        """The penalty is lowered for as long as the validation loss falls."""
        matrix = self._linear_matrix(training.columns, self._counts(training.columns))
        held_out = self._linear_matrix(validation.columns, self._counts(validation.columns))
        penalties = PENALTIES if np.ptp(validation.labels, axis=0).any() else (UNCHECKED_PENALTY,)
        best = self
        least_loss = np.inf
        for penalty, weights in zip(penalties, linear_path(matrix, training.labels, learner, penalties), strict=True):
            loss = learner.mean_loss(_linear_outputs(held_out, weights), validation.labels)
            if loss >= least_loss:
                break
            best = replace(self, weights=weights, penalty=penalty)
            least_loss = loss
        return best

    def _with_trees(self, training: Labelled, validation: Labelled, learner: Learner, family: Family) -> Self:
        counts = self._counts(training.columns)
        words = telling_words(counts, learner.indicators(training.labels))
        unfitted = replace(self, trees=Trees(boosters=[], words=words))
        fitted_on = unfitted._tree_matrix(training.columns, counts), training.labels
        checked_on = unfitted._tree_matrix(validation.columns, self._counts(validation.columns)), validation.labels

        variants = _tree_variants(family, unfitted.trees)
        boosters = [
            booster for variant in variants for booster in fit_boosters(fitted_on, checked_on, learner, variant)
        ]
        repeats = learner.tree_repeats(training.labels)
        return replace(self, trees=Trees(boosters, words, sets=len(variants), repeats=repeats))

    def _counts(self, columns: Columns) -> Any:
        """Of its own words."""
        if not len(self.words):
            return sparse.csr_matrix((len(columns.numbers), 0), dtype=np.float32)
        return columns.counts[:, self.words]

    def _linear_matrix(self, columns: Columns, counts: Any) -> Any:
        numbers = np.hstack([np.nan_to_num(columns.numbers), np.isnan(columns.numbers)])
        numbers = numbers / number_spread(columns.numbers.shape[1])
        return _side_by_side(numbers, _one_hot(columns), self._tf_idf(counts))

    def _tree_matrix(self, columns: Columns, counts: Any) -> Any:
        if self.trees.words is None:
            words = self._tf_idf(counts)[:, :FORMAT_1_WORDS_FOR_TREES]
        else:
            words = counts[:, self.trees.words].minimum(MOST_REPEATS)
        return _side_by_side(columns.numbers, _one_hot(columns), words)

    def _tf_idf(self, counts: Any) -> Any:
        """Each sample's has length 1."""
        weighted = counts.copy()
        weighted.data = (1 + np.log(counts.data)) * self.rarity[counts.indices]
        samples = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        weighted.data /= np.sqrt(np.bincount(samples, weighted.data**2))[samples]
        return weighted


def number_spread(count: int) -> float:
    """Divided by this, many numbers together weigh as much as a few, so one penalty suits them and words."""
    return float(max(count / 4, 1) ** 0.5)


def _tree_variants(family: Family, trees: Trees) -> list[dict[str, Any]]:
    """The settings of each set of boosters."""
    if family == "forest":
        return [FOREST]
    if trees.words:
        return [ON_WORDS]
    return [{}, RANDOMISED] if family == "both" else [{}]


def _linear_outputs(matrix: Any, weights: Array) -> Array:
    return np.asarray(matrix @ weights[:-1] + weights[-1])


def _mixed(linear: Array, trees: Array, share: float) -> Array:
    return linear + share * (trees - linear)


def _side_by_side(numbers: Array, one_hot: Any, words: Any) -> Any:
    return sparse.hstack([sparse.csr_matrix(numbers), one_hot, words], format="csr", dtype=np.float32)


def _one_hot(columns: Columns) -> Any:
    sample_count, field_count = columns.categories.shape
    samples = np.repeat(np.arange(sample_count), field_count)
    ids = columns.categories.ravel()
    is_known = (ids > 0).astype(np.float32)
    return sparse.csr_matrix((is_known, (samples, ids)), (sample_count, columns.category_count + 1))
