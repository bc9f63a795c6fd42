"""How each kind of outcome is scored: its calibration, its columns in the predictions, and its metrics.

`outputs` are a model's, `labels` are as `data/tasks/outcomes.py` encodes them, and `predictions` is the table that
`prediction_table` makes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
import torch
from scipy import special

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.outcomes import OUTCOMES, holds
from chartfuse.data.tasks.settings import Kind
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Hazards, Target, in_words
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.launch.scoring.calibration import (
    LEAST_EVENTS,
    Calibration,
    fit_class_shifts,
    fit_hazard_line,
    fit_lines,
    fit_temperature,
)
from chartfuse.launch.scoring.censoring import Times
from chartfuse.launch.scoring.metrics import Answers, Weighted
from chartfuse.launch.scoring.recalibration import calibrated_outputs, composed, fit_amount_line


class Subject(NamedTuple):
    """One of the things that a model predicts."""

    key: str
    """The class, label or horizon, if there are several."""
    name: str
    predicted: pl.Expr
    """Its value in a table of predictions."""


class ScoredOutcome(ABC):
    metrics: ClassVar[tuple[str, ...]]
    """Keys of `METRICS`. The first is the headline."""
    unknown_class_fate: ClassVar[str] = "are not scored"
    calibrated_subject: ClassVar[str] = "the probabilities"
    has_confidence: ClassVar[bool] = True
    """Whether each sample has probabilities whose truth is known. An amount has none, and censoring hides the truth."""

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
    def fit_calibration(self, outputs: Array, labels: Array, shrunk: bool = True) -> Calibration:
        """One that is `shrunk` is for new samples. Otherwise it suits these very ones, on which it judges outputs."""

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

    @abstractmethod
    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        """What the first of the `values` are of, where `outcome` is the outcome's name."""

    def explained(self, values: Array) -> int:
        """Which of one sample's values is explained, unless the user chooses."""
        return int(values.argmax())

    def calibrated_losses(self, outputs: Array, labels: Array) -> Array:
        """Each sample's loss, after a calibration on these very samples."""
        calibration = self.fit_calibration(outputs, labels, shrunk=False)
        return self._losses(calibration.linear(outputs, self.target), labels)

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
    def fit_calibration(self, outputs: Array, labels: Array, shrunk: bool = True) -> Calibration:
        fittable = self._has_enough_events(labels)
        if not fittable.any():
            return Calibration()
        return fit_lines(Calibration().linear(outputs, self.target), labels, fittable, shrunk)

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return np.asarray(special.expit(calibration.linear(outputs, self.target)))

    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        """With few events, AUROC is too noisy to choose by."""
        return "log_likelihood", float(self.answers(predictions).log_likelihoods_SK.mean())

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

    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        return [Subject("", outcome, pl.col("probability"))]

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

    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        return [Subject(name, name, pl.col(f"p_{name}")) for name in self.target.classes]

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

    def fit_calibration(self, outputs: Array, labels: Array, shrunk: bool = True) -> Calibration:
        if self.scarce_samples(labels):
            return Calibration()
        return fit_temperature(Calibration().linear(outputs, self.target), labels, shrunk)

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return np.asarray(special.softmax(calibration.linear(outputs, self.target), axis=1))

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        likeliest = pl.Series(self.target.classes).gather(values.argmax(axis=1))
        return {"prediction": likeliest, **self._class_columns(values)}

    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        outcome = outcome.removeprefix("the ")
        return [Subject(name, f"{outcome} = {class_name(name)}", pl.col(f"p_{name}")) for name in self.target.classes]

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
    has_confidence = False

    def fit_calibration(self, outputs: Array, labels: Array, shrunk: bool = True) -> Calibration:
        return Calibration()

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        return calibration.linear(outputs, self.target)

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        return {"prediction": values[:, 0]}

    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        return [Subject("", outcome, pl.col("prediction"))]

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


class Survival(ScoredOutcome):
    """`risk` is the probability of the event by the first horizon, so it means the same in every model of one task."""

    metrics = ("c_index", "uno_c", "horizon_auroc", "horizon_brier")
    has_confidence = False

    @property
    def hazards(self) -> Hazards:
        assert self.target.hazards
        return self.target.hazards

    def fit_calibration(self, outputs: Array, labels: Array, shrunk: bool = True) -> Calibration:
        if self.scarce_samples(labels):
            return Calibration()
        return fit_hazard_line(Calibration().linear(outputs, self.target), labels, shrunk)

    def values(self, outputs: Array, calibration: Calibration) -> Array:
        """The probability of the event by each horizon, and last the mean time free of it, up to the latest horizon."""
        rates_SK = np.exp(calibration.linear(outputs, self.target)) * self.hazards.rates
        horizons = np.array(self.hazards.horizons)
        spans_HK = self.hazards.time_at_risk(horizons)
        risks_SH = -np.expm1(-rates_SK @ spans_HK.T)

        spans_K = spans_HK[horizons.argmax()]
        within_SK = rates_SK * spans_K
        reaching_SK = np.exp(within_SK - within_SK.cumsum(axis=1))
        return np.column_stack([risks_SH, (reaching_SK * special.exprel(-within_SK)) @ spans_K])

    def columns(self, values: Array, calibration: Calibration) -> dict[str, pl.Series | Array]:
        risks = sorted(zip(self.hazards.horizons, values.T[:-1], strict=True), key=lambda pair: pair[0])
        survival = {survival_column(horizon): 1 - risk for horizon, risk in risks}
        return {"prediction": values[:, -1], "risk": values[:, 0], **survival}

    def answers(self, predictions: pl.DataFrame) -> Answers:
        horizon = self.hazards.horizons[0]
        times = Times(
            followed_S=predictions["followed"].to_numpy(),
            has_event_S=predictions["label"].to_numpy() == 1,
            risks_S=predictions["risk"].to_numpy(),
            horizon=horizon,
            last_horizon=max(self.hazards.horizons),
        )
        risks_S1 = 1 - predictions.select(survival_column(horizon)).to_numpy()
        return Answers(times.is_case_S[:, None], risks_S1 >= 0.5, risks_S1, times=times)

    def selection_score(self, predictions: pl.DataFrame) -> tuple[str, float]:
        """Of the event by each horizon. With few events, concordance is too noisy to choose by."""
        ones = np.ones((predictions.height, 1))
        total = 0.0
        for target in self.target.by_horizon().values():
            answers = Survival(target).answers(predictions)
            weights = Weighted(answers, ones).times.standing_in()
            total += float((weights * answers.log_likelihoods_SK).mean())
        return "log_likelihood", total / len(self.hazards.horizons)

    def subjects(self, outcome: str, class_name: Callable[[str], str]) -> list[Subject]:
        subjects = []
        for horizon in self.hazards.horizons:
            time = in_words(horizon)
            risk = 1 - pl.col(survival_column(horizon))
            subjects.append(Subject(time, f"{outcome} by {time} ({self.hazards.unit})", risk))
        return subjects

    def explained(self, values: Array) -> int:
        return 0

    def scarce_samples(self, labels: Array) -> str | None:
        return None if labels[:, self.target.width :].sum() >= LEAST_EVENTS else "with the event"


def survival_column(horizon: float) -> str:
    return f"survival_{in_words(horizon)}"


SCORED_OUTCOMES: dict[Kind, type[ScoredOutcome]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "survival": Survival,
}


def scoring_of(target: Target) -> ScoredOutcome:
    return SCORED_OUTCOMES[target.kind](target)
