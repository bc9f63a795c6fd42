"""Boosted trees and random forests, by LightGBM."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from chartfuse.data.base.association import association_strengths
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.fusion.outcomes import Learner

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
ON_WORDS = {
    "learning_rate": 0.08,
    "num_leaves": 8,
    "feature_fraction": 0.2,
    "min_data_in_leaf": MIN_PATIENTS,
    "enable_bundle": False,
    "force_col_wise": False,  # it would hold the sparse counts as dense columns
    "force_row_wise": True,
}
RANDOMISED = {
    "extra_trees": True,
    "learning_rate": 0.04,
    "num_leaves": 8,
    "feature_fraction": 0.4,
    "bagging_fraction": 0.6,
    "lambda_l2": 10,
}
"""Trees with random thresholds are as good on measurements as greedy ones, and err elsewhere."""
FOR_MANY_CLASSES = {"learning_rate": 0.4, "num_leaves": 4, "feature_fraction": 1, "lambda_l2": 5, "bagging_freq": 0}
"""A round has a tree for each class, so there must be few rounds."""
FEW_CLASSES = 10
FOREST = {
    "boosting": "rf",
    "num_leaves": 255,
    "feature_fraction": 1,
    "feature_fraction_bynode": 0.1,
    "bagging_fraction": 0.63,
    "min_data_in_leaf": MIN_PATIENTS,
}
FOREST_SIZE = 300
MOST_ROUNDS = 1000
PATIENCE = 3
"""Boosting stops after rounds without a gain in validation whose learning rates add up to this."""
UNCHECKED_LENGTH = 4.5
"""The sum of the rounds' learning rates where validation cannot choose, since its labels do not vary."""
MOST_WORDS = 8000
MOST_OCCURRENCES = 20_000_000
"""Of the words that the trees read, over the training samples. It bounds the time of a round."""


@dataclass(frozen=True)
class Trees:
    boosters: list[str]
    """In LightGBM's text form."""
    words: list[int] | None
    """Those that they read the counts of, by their places among the model's. In format 1 they read TF-IDF."""
    share: float = 0.5
    """Of the output, beside a linear model."""
    sets: int = 1
    """The boosters are so many sets in a row, whose outputs are averaged."""
    repeats: int = 1
    """Each of their outputs stands for so many of the model's: a survival time's intervals share one."""

    @classmethod
    def of(cls, saved: Any) -> Self:
        """Format 1 saved the boosters alone."""
        return cls(saved, words=None) if isinstance(saved, list) else cls(**saved)

    def outputs(self, matrix: Any) -> Array:
        threads = torch.get_num_threads()
        sums = np.column_stack([trees.predict(matrix, raw_score=True, num_threads=threads) for trees in self._parsed])
        if "average_output" in self.boosters[0]:  # LightGBM's raw score is the sum over the trees, even in a forest
            sums /= self._parsed[0].current_iteration()
        return np.asarray(np.mean(np.hsplit(sums, self.sets), axis=0)).repeat(self.repeats, axis=1)

    @property
    def rounds(self) -> Array:
        """Of each booster, with a row for each set."""
        return np.reshape([max(trees.current_iteration(), 1) for trees in self._parsed], (self.sets, -1))

    @cached_property
    def _parsed(self) -> list[Any]:
        import lightgbm

        return [lightgbm.Booster(model_str=text) for text in self.boosters]


def telling_words(counts_SW: Any, truth_SK: Array) -> list[int]:
    """The words whose presence is most correlated with any column of the truth. With more columns, there are fewer."""
    present_SW = counts_SW.sign()
    frequencies = present_SW.getnnz(axis=0)
    strengths = association_strengths(present_SW, truth_SK)

    common = np.flatnonzero(frequencies >= MIN_PATIENTS)
    strongest = common[np.argsort(-strengths[common], kind="stable")]
    chosen = strongest[: max(MOST_WORDS // truth_SK.shape[1], MOST_WORDS // 8)]
    return sorted(chosen[frequencies[chosen].cumsum() <= MOST_OCCURRENCES].tolist())


def fit_boosters(
    training: tuple[Any, Array], validation: tuple[Any, Array], learner: Learner, variant: dict[str, Any]
) -> list[str]:
    """Each split is a matrix and its labels. There is a booster for each of the learner's columns.

    The `variant` is the settings that differ from `TREES`.
    """
    import lightgbm

    matrix, labels = training
    held_out_matrix, held_out_labels = validation
    settings = _settings(labels, learner, variant)
    rate = settings["learning_rate"]
    boosters = []
    for truth, held_out_truth in zip(learner.columns(labels), learner.columns(held_out_labels), strict=True):
        dataset = lightgbm.Dataset(matrix, **learner.tree_labels(truth))
        if variant is FOREST:
            booster = lightgbm.train(settings, dataset, FOREST_SIZE)
        elif not np.ptp(held_out_truth):
            booster = lightgbm.train(settings, dataset, round(UNCHECKED_LENGTH / rate))
        else:
            checked = lightgbm.Dataset(held_out_matrix, **learner.tree_labels(held_out_truth))
            stopping = lightgbm.early_stopping(round(PATIENCE / rate), verbose=False)
            booster = lightgbm.train(settings, dataset, MOST_ROUNDS, [checked], callbacks=[stopping])
        boosters.append(_as_text(booster))
    return boosters


def refit_boosters(training: tuple[Any, Array], rounds: Array, learner: Learner, variant: dict[str, Any]) -> list[str]:
    """As `fit_boosters`, where the `rounds` of each are known."""
    import lightgbm

    matrix, labels = training
    settings = _settings(labels, learner, variant)
    return [
        _as_text(lightgbm.train(settings, lightgbm.Dataset(matrix, **learner.tree_labels(truth)), int(count)))
        for truth, count in zip(learner.columns(labels), rounds, strict=True)
    ]


def _settings(labels: Array, learner: Learner, variant: dict[str, Any]) -> dict[str, Any]:
    settings = TREES | variant | learner.tree_settings(labels) | {"num_threads": torch.get_num_threads()}
    if settings["num_class"] > FEW_CLASSES and variant is not FOREST:
        settings |= FOR_MANY_CLASSES
    return settings


def _as_text(booster: Any) -> str:
    """LightGBM lists each column's least and greatest value, which are single patients'."""
    return re.sub(r"\[[-+.\de]+:[-+.\de]+]", "[0:0]", booster.model_to_string())
