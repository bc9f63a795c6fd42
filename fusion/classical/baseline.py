"""The model to beat: logistic regression or boosted trees, on summaries, static fields and TF-IDF."""

import json
import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import lightgbm
import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.columns import Columns
from chartfuse.fusion.outcomes import Learner

STRENGTHS = (0.03, 0.3, 3)
MOST_WORDS = 50_000
WORDS_FOR_TREES = 500
TREES = {
    "learning_rate": 0.03,
    "num_leaves": 15,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
    "max_bin": 63,
}
FOREST = {
    "boosting": "rf",
    "num_leaves": 255,
    "feature_fraction": 1,
    "feature_fraction_bynode": 0.1,
    "bagging_fraction": 0.63,
    "min_data_in_leaf": MIN_PATIENTS,
}
FOREST_SIZE = 300
UNCHECKED_TREES = 150
"""How many trees there are where validation cannot choose, since its labels do not vary."""
Family = Literal["linear", "trees", "forest", "both", "best"]
"""`both` averages a linear model and boosted trees, and `best` takes the one with the lower validation loss."""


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
    """The columns of words that it reads, the commonest first."""
    rarity: Array
    """Their inverse document frequencies."""
    weights: Array
    """A linear model's, with the intercept last."""
    trees: list[str]

    @property
    def name(self) -> str:
        return "boosted trees" if self.trees else "a linear model"

    @classmethod
    def fit(cls, training: Labelled, validation: Labelled, learner: Learner, family: Family = "best") -> Self:
        """Validation chooses the penalty and the number of trees."""
        unfitted = cls._with_words_of(training.columns)

        def loss(candidate: Self) -> float:
            return learner.mean_loss(candidate.outputs(validation.columns), validation.labels)

        if family in ("trees", "forest"):
            return unfitted._with_trees(training, validation, learner, forest=family == "forest")

        strengths = STRENGTHS if np.ptp(validation.labels, axis=0).any() else STRENGTHS[1:2]
        matrix = unfitted._sparse_matrix(training.columns)
        candidates = [_linear_weights(matrix, training.labels, learner, 1 / strength) for strength in strengths]
        linear = min((replace(unfitted, weights=weights) for weights in candidates), key=loss)

        has_tables = training.columns.numbers.size + training.columns.categories.size > 0
        all_labels = np.concatenate([training.labels, validation.labels])
        if family == "linear" or not has_tables or not learner.suits_trees(all_labels):
            return linear
        trees = unfitted._with_trees(training, validation, learner, forest=False)
        return min(linear, trees, key=loss) if family == "best" else replace(linear, trees=trees.trees)

    def outputs(self, columns: Columns) -> Array:
        parts = []
        if self.weights.size:
            parts.append(self._sparse_matrix(columns) @ self.weights[:-1] + self.weights[-1])
        if self.trees:
            parts.append(self._tree_outputs(self._dense_matrix(columns)))
        return np.asarray(np.mean(parts, axis=0))

    def save(self, folder: Path) -> None:
        np.savez(folder / "linear.npz", words=self.words, rarity=self.rarity, weights=self.weights)
        (folder / "trees.json").write_text(json.dumps(self.trees))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**np.load(folder / "linear.npz"), trees=json.loads((folder / "trees.json").read_bytes()))

    @classmethod
    def _with_words_of(cls, training: Columns) -> Self:
        frequencies = np.zeros(0) if training.word_counts is None else training.word_counts.getnnz(axis=0)
        repeated = int((frequencies > 1).sum())
        words = np.argsort(-frequencies, kind="stable")[: min(repeated, MOST_WORDS)]
        rarity = np.log((1 + len(training.numbers)) / (1 + frequencies[words])) + 1
        return cls(words, rarity, weights=np.zeros(0), trees=[])

    def _with_trees(self, training: Labelled, validation: Labelled, learner: Learner, forest: bool) -> Self:
        settings: dict[str, Any] = TREES | learner.tree_settings(training.labels)
        settings["num_threads"] = torch.get_num_threads()
        training_matrix = self._dense_matrix(training.columns)
        validation_matrix = self._dense_matrix(validation.columns)
        trees = []
        for labels, held_out in zip(learner.columns(training.labels), learner.columns(validation.labels), strict=True):
            dataset = lightgbm.Dataset(training_matrix, np.ascontiguousarray(labels))
            if forest:
                booster = lightgbm.train(settings | FOREST, dataset, FOREST_SIZE)
            elif not np.ptp(held_out):
                booster = lightgbm.train(settings, dataset, UNCHECKED_TREES)
            else:
                checked = lightgbm.Dataset(validation_matrix, np.ascontiguousarray(held_out))
                stopping = lightgbm.early_stopping(100, verbose=False)
                booster = lightgbm.train(settings, dataset, 1000, [checked], callbacks=[stopping])
            # Its text lists each column's least and greatest value, which are single patients'.
            trees.append(re.sub(r"\[[-+.\de]+:[-+.\de]+]", "[0:0]", booster.model_to_string()))
        return replace(self, trees=trees)

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=text) for text in self.trees]

    def _tree_outputs(self, matrix: Array) -> Array:
        threads = torch.get_num_threads()
        scores = [booster.predict(matrix, raw_score=True, num_threads=threads) for booster in self._boosters]
        sums = np.column_stack(scores)
        if "average_output" in self.trees[0]:  # LightGBM's raw score is the sum over the trees, even in a forest
            sums /= self._boosters[0].current_iteration()
        return sums

    def _sparse_matrix(self, columns: Columns) -> Any:
        """For the linear model. Many numbers together weigh as much as a few, so one penalty suits them and words."""
        numbers = np.hstack([np.nan_to_num(columns.numbers), np.isnan(columns.numbers)])
        numbers = numbers / max(columns.numbers.shape[1] / 4, 1) ** 0.5
        blocks = [sparse.csr_matrix(numbers), _one_hot(columns)]
        if len(self.words):
            blocks.append(self._tf_idf(columns))
        return sparse.hstack(blocks, format="csr", dtype=np.float32)

    def _dense_matrix(self, columns: Columns) -> Array:
        """For the trees."""
        blocks = [columns.numbers, _one_hot(columns).toarray()]
        if len(self.words):
            blocks.append(self._tf_idf(columns)[:, :WORDS_FOR_TREES].toarray())
        return np.hstack(blocks, dtype=np.float32)

    def _tf_idf(self, columns: Columns) -> Any:
        counts = columns.word_counts[:, self.words]
        counts.data = 1 + np.log(counts.data)
        return normalize(counts.multiply(self.rarity).tocsr())


def _one_hot(columns: Columns) -> Any:
    sample_count, field_count = columns.categories.shape
    samples = np.repeat(np.arange(sample_count), field_count)
    ids = columns.categories.ravel()
    is_known = (ids > 0).astype(np.float32)
    return sparse.csr_matrix((is_known, (samples, ids)), (sample_count, columns.category_count + 1))


def _linear_weights(matrix: Any, labels: Array, learner: Learner, penalty: float) -> Array:
    weights = []
    for truth in learner.columns(labels):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            if np.ptp(truth):
                model = learner.linear_model(penalty).fit(matrix, truth)
            else:  # a label that always or never holds gets a logit of 10 or -10
                model = Ridge().fit(matrix, 20 * truth - 10)
        weights.append(np.vstack([np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)]))
    return learner.linear_outputs(np.hstack(weights))
