"""The plain model to beat: logistic regression or boosted trees, on summaries, static fields and TF-IDF."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import lightgbm
import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.settings import Kind
from chartfuse.fusion.outcomes import sample_losses

STRENGTHS = (0.03, 0.3, 3)
MOST_WORDS, WORDS_FOR_TREES = 50_000, 500
MOST_CLASSES_FOR_TREES = 10
TREES = {"learning_rate": 0.03, "num_leaves": 15, "feature_fraction": 0.3, "bagging_fraction": 0.8, "bagging_freq": 1}
TREES |= {"verbosity": -1, "deterministic": True, "force_col_wise": True, "max_bin": 63}
FOREST = {"boosting": "rf", "num_leaves": 255, "feature_fraction": 1, "feature_fraction_bynode": 0.1}
FOREST |= {"bagging_fraction": 0.63, "min_data_in_leaf": MIN_PATIENTS}
FOREST_SIZE = 300
UNCHECKED_TREES = 150
"""How many trees there are where validation cannot choose, since its labels do not vary."""
Family = Literal["linear", "trees", "forest", "both", "best"]
"""`both` averages a linear model and boosted trees, and `best` takes the one with the lower validation loss."""


@dataclass(frozen=True)
class Rows:
    numbers: Array
    categories: Array
    values: int
    words: Any

    def __getitem__(self, rows: Array) -> Rows:
        return Rows(
            self.numbers[rows], self.categories[rows], self.values, None if self.words is None else self.words[rows]
        )

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Self:
        numbers, categories, values, words = zip(*(vars(part).values() for part in parts), strict=True)
        counts = None if words[0] is None else sparse.vstack(words, format="csr")
        return cls(np.vstack(numbers), np.vstack(categories), values[0], counts)


@dataclass(frozen=True)
class Baseline:
    words: Array
    """The columns of words that it reads, the commonest first."""
    rarity: Array
    weights: Array
    """A linear model's, with the intercept last."""
    trees: list[str]

    @property
    def name(self) -> str:
        return "boosted trees" if self.trees else "a linear model"

    @classmethod
    def fit(
        cls, rows: Rows, labels: Array, kind: Kind, training: Array, validation: Array, family: Family = "best"
    ) -> Self:
        """Validation chooses the penalty and the number of trees. Labels are as the network's loss takes them."""
        counts = np.zeros(0) if rows.words is None else rows.words[training].getnnz(axis=0)
        words = np.argsort(-counts, kind="stable")[: min(int((counts > 1).sum()), MOST_WORDS)]
        linear = trees = reader = cls(words, np.log((1 + len(training)) / (1 + counts[words])) + 1, np.zeros(0), [])
        learn, check = (rows[training], labels[training]), (rows[validation], labels[validation])

        def loss(candidate: Self) -> float:
            outputs = torch.tensor(candidate.outputs(check[0]), dtype=torch.float32)
            return float(sample_losses(kind, outputs, torch.tensor(check[1]), gamma=0).mean())

        if family not in ("trees", "forest"):
            strengths = STRENGTHS if np.ptp(check[1], axis=0).any() else STRENGTHS[1:2]
            each = _linear(reader._matrix(learn[0]), learn[1], kind, strengths)
            linear = min((replace(reader, weights=weights) for weights in each), key=loss)
        few_classes = kind != "multiclass" or labels.max() < MOST_CLASSES_FOR_TREES
        if linear is reader or (family != "linear" and rows.numbers.size + rows.categories.size and few_classes):
            dense = [(reader._matrix(own, dense=True), truth) for own, truth in (learn, check)]
            trees = replace(reader, trees=_trees(dense[0], dense[1], kind, family == "forest"))
        if family == "best" and trees.trees:
            return min(linear, trees, key=loss)
        return replace(linear, trees=trees.trees)

    def outputs(self, rows: Rows) -> Array:
        parts = [self._matrix(rows) @ self.weights[:-1] + self.weights[-1]] if self.weights.size else []
        if self.trees:
            matrix, threads = self._matrix(rows, dense=True), torch.get_num_threads()
            sums = np.column_stack([one.predict(matrix, raw_score=True, num_threads=threads) for one in self._boosters])
            # LightGBM's raw score is the sum over the trees, even in a forest.
            parts.append(sums / (self._boosters[0].current_iteration() if "average_output" in self.trees[0] else 1))
        return np.asarray(np.mean(parts, axis=0))

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=one) for one in self.trees]

    def save(self, folder: Path) -> None:
        np.savez(folder / "linear.npz", words=self.words, rarity=self.rarity, weights=self.weights)
        (folder / "trees.json").write_text(json.dumps(self.trees))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**np.load(folder / "linear.npz"), trees=json.loads((folder / "trees.json").read_bytes()))

    def _matrix(self, rows: Rows, dense: bool = False) -> Any:
        count, fields = rows.categories.shape
        places = np.repeat(np.arange(count), fields), rows.categories.ravel()
        blocks = [sparse.csr_matrix(((places[1] > 0).astype(np.float32), places), (count, rows.values + 1))]
        if len(self.words):
            counts = rows.words[:, self.words]
            counts.data = 1 + np.log(counts.data)
            blocks.append(normalize(counts.multiply(self.rarity).tocsr())[:, : WORDS_FOR_TREES if dense else None])
        if dense:
            return np.hstack([rows.numbers, *(block.toarray() for block in blocks)], dtype=np.float32)
        # Many numbers together weigh as much as a few, so that one strength of penalty suits them and the words.
        numbers = (
            np.hstack([np.nan_to_num(rows.numbers), np.isnan(rows.numbers)]) / max(rows.numbers.shape[1] / 4, 1) ** 0.5
        )
        return sparse.hstack([sparse.csr_matrix(numbers), *blocks], format="csr", dtype=np.float32)


def _linear(matrix: Any, labels: Array, kind: Kind, strengths: Sequence[float]) -> Iterator[Array]:
    for strength in strengths:
        models = []
        for truth in [labels] if kind == "multiclass" else labels.T:
            logistic = LogisticRegression(alpha=1 / strength, solver="lbfgs", max_iter=300)
            model = Ridge(alpha=1 / strength) if kind == "regression" else logistic
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                models.append(model.fit(matrix, truth) if np.ptp(truth) else Ridge().fit(matrix, 20 * truth - 10))
        weights = np.hstack([np.vstack([np.atleast_2d(one.coef_).T, np.atleast_1d(one.intercept_)]) for one in models])
        yield np.pad(weights, ((0, 0), (1, 0))) if kind == "multiclass" and weights.shape[1] == 1 else weights


def _trees(learn: tuple[Array, Array], check: tuple[Array, Array], kind: Kind, forest: bool) -> list[str]:
    settings: dict[str, Any] = TREES | (FOREST if forest else {}) | {"num_threads": torch.get_num_threads()}
    settings["objective"] = "binary" if kind == "multilabel" else kind
    settings["num_class"] = int(learn[1].max()) + 1 if kind == "multiclass" else 1
    texts = []
    for column in [...] if kind == "multiclass" else range(learn[1].shape[1]):
        training, validation = (
            lightgbm.Dataset(matrix, np.ascontiguousarray(labels.T[column])) for matrix, labels in (learn, check)
        )
        if forest or not np.ptp(check[1].T[column]):
            booster = lightgbm.train(settings, training, FOREST_SIZE if forest else UNCHECKED_TREES)
        else:
            stopping = lightgbm.early_stopping(100, verbose=False)
            booster = lightgbm.train(settings, training, 1000, [validation], callbacks=[stopping])
        # Its text lists each column's least and greatest value, which are single patients'.
        texts.append(re.sub(r"\[[-+.\de]+:[-+.\de]+]", "[0:0]", booster.model_to_string()))
    return texts
