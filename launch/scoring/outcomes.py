"""How each kind of outcome is scored: its calibration, its columns in the predictions, and its metrics.

`outputs` are a model's, `labels` are as `data/tasks/outcomes.py` encodes them, and `predictions` is the table that
`prediction_table` makes.
"""

from abc import ABC, abstractmethod
from itertools import compress
from typing import ClassVar

import numpy as np
import polars as pl
import torch
from scipy import special

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.outcomes import OUTCOMES, holds
from chartfuse.data.tasks.settings import Kind
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.launch.scoring.calibration import LEAST_EVENTS, Calibration, fit_lines, fit_temperature
from chartfuse.launch.scoring.metrics import Answers
from chartfuse.launch.scoring.recalibration import calibrated_outputs, composed, fit_amount_line, fit_class_shifts


class ScoredOutcome(ABC):
    metrics: ClassVar[tuple[str, ...]]
    """Keys of `METRICS`. The first is the headline."""
    unknown_class_fate: ClassVar[str] = "are not scored"
    calibrated_subject: ClassVar[str] = "the probabilities"

    def __init__(self, target: Target) -> None:
        self.target = target
        self.outcome = OUTCOMES[target.kind]
        self.learner = LEARNERS[target.kind]

    @property
    def headline(self) -> str:
        return self.metrics[0]

    @property
    def compared(self) -> tuple[str, ...]:
        """The metrics by which models and subgroups are compared."""
        return self.metrics[:2]

    @abstractmethod
    def fit_calibration(self, outputs: Array, labels: Array) -> Calibration: ...

    @abstractmethod
    def values(self, outputs: Array, calibration: Calibration) -> Array:
        """Probabilities, or amounts."""

    @abstractmethod
    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        """`prediction`, and the columns that follow it."""

    @abstractmethod
    def answers(self, predictions: pl.DataFrame) -> Answers: ...

    @abstractmethod
    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        """The name and value of the score that chooses the checkpoint. Higher is better."""

    def calibrated_losses(self, outputs: Array, labels: Array) -> Array:
        """Each sample's loss, after a calibration on these very samples."""
        return self._losses(self.fit_calibration(outputs, labels).linear(outputs, self.target), labels)

    def recalibration(self, outputs: Array, labels: Array, first: Calibration) -> Calibration:
        """For a new site, of a model that was calibrated by `first`."""
        known = self.has_loss(labels)
        calibrated = calibrated_outputs(outputs[known], first, self.target)
        return composed(first, self._fit_correction(calibrated, labels[known]))

    def _fit_correction(self, outputs: Array, labels: Array) -> Calibration:
        return self.fit_calibration(outputs, labels)

    def scarce_samples(self, labels: Array) -> str | None:
        """Which samples are too few to calibrate on, in words."""
        return None

    def has_loss(self, labels: Array) -> Array:
        """Whether each sample's label is one that the model can give."""
        return np.ones(len(labels), bool)

    def class_flags(self, predictions: pl.DataFrame) -> tuple[Array, Array]:
        """For each sample and each class that a report lists: whether it is true, and whether it is predicted."""
        answers = self.answers(predictions)
        return answers.truth_SK[:, : self.target.width], answers.predicted_SK[:, : self.target.width]

    def pooled(self, predictions: pl.DataFrame) -> tuple[Array, Array]:
        """The truth and the probability of every pair of a sample and a class."""
        answers = self.answers(predictions)
        return answers.truth_SK[:, : self.target.width].ravel(), answers.probabilities_SK.ravel()

    def confidence(self, predictions: pl.DataFrame) -> tuple[Array, Array]:
        """The truth and the probabilities of which a report shows the calibration."""
        return self.pooled(predictions)

    def _losses(self, outputs: Array, labels: Array) -> Array:
        return self.learner.losses(torch.tensor(outputs).float(), torch.tensor(labels)).numpy()

    def _class_columns(self, probabilities: Array) -> dict[str, Array]:
        return {f"p_{name}": column for name, column in zip(self.target.classes, probabilities.T, strict=True)}

    def _class_probabilities(self, predictions: pl.DataFrame) -> Array:
        return np.column_stack([predictions[f"p_{name}"].to_numpy() for name in self.target.classes])


class YesOrNo(ScoredOutcome):
    def fit_calibration(self, outputs: Array, labels: Array) -> Calibration:
        fittable = self._has_enough_events(labels)
        if not fittable.any():
            return Calibration()
        return fit_lines(Calibration().linear(outputs, self.target), labels, fittable)

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return np.asarray(special.expit(calibration.linear(outputs, self.target)))

    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        """With few events, AUROC is too noisy to choose by."""
        answers = self.answers(predictions)
        likelihoods = np.where(answers.truth_SK, answers.probabilities_SK, 1 - answers.probabilities_SK)
        return "log_likelihood", float(np.log(likelihoods.clip(1e-12)).mean())

    def _has_enough_events(self, labels: Array) -> Array:
        """For each label, whether enough samples have it and enough lack it."""
        events = labels.sum(axis=0)
        return np.asarray(np.minimum(events, len(labels) - events) >= LEAST_EVENTS)


class Binary(YesOrNo):
    metrics = ("auroc", "auprc", "f1", "brier")

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        probabilities = values[:, 0]
        is_predicted = pl.Series(probabilities >= calibration.thresholds[0])
        return {"prediction": is_predicted.cast(pl.Int8), "probability": probabilities}

    def answers(self, predictions: pl.DataFrame) -> Answers:
        return Answers(
            truth_SK=predictions.select("label").to_numpy() == 1,
            predicted_SK=predictions.select("prediction").to_numpy() == 1,
            probabilities_SK=predictions.select("probability").to_numpy(),
        )

    def scarce_samples(self, labels: Array) -> str | None:
        return None if self._has_enough_events(labels).all() else "with the outcome, or without it"

    def class_flags(self, predictions: pl.DataFrame) -> tuple[Array, Array]:
        truth, predicted = super().class_flags(predictions)
        return np.hstack([~truth, truth]), np.hstack([~predicted, predicted])


class Multilabel(YesOrNo):
    metrics = ("auroc", "auprc", "macro_f1", "weighted_f1")

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        holding = [LABEL_SEPARATOR.join(compress(self.target.classes, row)) for row in values >= calibration.thresholds]
        return {"prediction": pl.Series(holding), **self._class_columns(values)}

    def answers(self, predictions: pl.DataFrame) -> Answers:
        return Answers(
            truth_SK=holds(predictions["label"], self.target),
            predicted_SK=holds(predictions["prediction"], self.target),
            probabilities_SK=self._class_probabilities(predictions),
        )

    def scarce_samples(self, labels: Array) -> str | None:
        scarce = list(compress(self.target.classes, ~self._has_enough_events(labels)))
        return f"with, or without, {listed(scarce)}" if scarce else None


class Multiclass(ScoredOutcome):
    metrics = ("top1", "top2", "top3", "macro_f1", "weighted_f1")
    unknown_class_fate = "count as misses"
    calibrated_subject = "the confidence in the first choice"

    def fit_calibration(self, outputs: Array, labels: Array) -> Calibration:
        if self.scarce_samples(labels):
            return Calibration()
        return fit_temperature(Calibration().linear(outputs, self.target), labels)

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return np.asarray(special.softmax(calibration.linear(outputs, self.target), axis=1))

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        likeliest = pl.Series(self.target.classes).gather(values.argmax(axis=1))
        return {"prediction": likeliest, **self._class_columns(values)}

    def answers(self, predictions: pl.DataFrame) -> Answers:
        unknown = sorted(set(predictions["label"].unique()) - set(self.target.classes))
        classes = pl.Enum([*self.target.classes, *unknown])

        def one_hot(names: pl.Series) -> Array:
            return np.asarray(names.cast(classes).to_physical().to_numpy()[:, None] == range(len(classes.categories)))

        return Answers(
            truth_SK=one_hot(predictions["label"]),
            predicted_SK=one_hot(predictions["prediction"]),
            probabilities_SK=self._class_probabilities(predictions),
            absent_f1=np.nan,
        )

    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        return "top1", float(self._is_right(predictions).mean())

    def scarce_samples(self, labels: Array) -> str | None:
        others = len(labels) - np.bincount(labels).max()
        return None if others >= LEAST_EVENTS else "outside its commonest class"

    def has_loss(self, labels: Array) -> Array:
        return labels >= 0

    def confidence(self, predictions: pl.DataFrame) -> tuple[Array, Array]:
        return self._is_right(predictions), self._class_probabilities(predictions).max(axis=1)

    def _fit_correction(self, outputs: Array, labels: Array) -> Calibration:
        return fit_class_shifts(Calibration().linear(outputs, self.target), labels)

    def _is_right(self, predictions: pl.DataFrame) -> Array:
        return (predictions["prediction"] == predictions["label"]).to_numpy()


class Regression(ScoredOutcome):
    metrics = ("mae", "rmse", "r2")

    def fit_calibration(self, outputs: Array, labels: Array) -> Calibration:
        return Calibration()

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return calibration.linear(outputs, self.target)

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        return {"prediction": values[:, 0]}

    def answers(self, predictions: pl.DataFrame) -> Answers:
        return Answers(
            truth_SK=predictions.select("label").to_numpy(),
            predicted_SK=predictions.select("prediction").to_numpy(),
            probabilities_SK=np.zeros((predictions.height, 0)),
        )

    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        errors = predictions["prediction"] - predictions["label"]
        return "negative_mae", -float(errors.abs().to_numpy().mean())

    def calibrated_losses(self, outputs: Array, labels: Array) -> Array:
        return self._losses(outputs, labels)  # both are in standard deviations

    def _fit_correction(self, outputs: Array, labels: Array) -> Calibration:
        predicted, amounts = (Calibration().linear(values, self.target)[:, 0] for values in (outputs, labels))
        return fit_amount_line(predicted, amounts)


SCORED_OUTCOMES: dict[Kind, type[ScoredOutcome]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
}


def scoring_of(target: Target) -> ScoredOutcome:
    return SCORED_OUTCOMES[target.kind](target)
