"""For each kind of outcome: what an outside score means, which metrics it can have, and which curves are drawn."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.spellings import respelled
from chartfuse.data.tasks.outcomes import holds
from chartfuse.data.tasks.settings import FORMAT, Kind
from chartfuse.data.tasks.target import Hazards, Target
from chartfuse.launch.comparing.score_file import ScoreFile
from chartfuse.launch.comparing.score_numbers import are_probabilities, read_numbers
from chartfuse.launch.report import curves, figures
from chartfuse.launch.report.page import Figure
from chartfuse.launch.report.survival import calibration_figure
from chartfuse.launch.scoring.metrics import TITLES, Weighted
from chartfuse.launch.scoring.outcomes import scoring_of, survival_column
from chartfuse.launch.scoring.predictions import score


@dataclass(frozen=True)
class Contender:
    """A run or an outside score. All the contenders have the same samples, in the same order."""

    predictions: pl.DataFrame
    target: Target
    metrics: tuple[str, ...]
    source: str


class ComparedOutcome(ABC):
    score_metrics: ClassVar[tuple[str, ...]]
    """Those that any outside score can have."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.scoring = scoring_of(target)

    def subject(self, label: str) -> str:
        """What is predicted, in words."""
        return label

    def shared_metrics(self, targets: list[Target]) -> tuple[str, ...]:
        """Those that mean the same for runs of all these targets."""
        return self.scoring.metrics

    def read(self, file: ScoreFile) -> pl.Series:
        """The score in each of the file's rows, or null."""
        return read_numbers(file)

    @abstractmethod
    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        """`samples` have their truth, and the file's `score`."""

    def figures(self, contenders: Mapping[str, Contender]) -> Iterator[Figure]:
        """The curves of those who have all that a run has, overlaid."""
        pairs = {name: scoring_of(one.target).pooled(one.predictions) for name, one in self._like_runs(contenders)}
        return curves.ranking_curves(pairs, ", over all pairs of a sample and a class")

    def _like_runs(self, contenders: Mapping[str, Contender]) -> list[tuple[str, Contender]]:
        return [(name, one) for name, one in contenders.items() if one.metrics != self.score_metrics]


class Ranked(ComparedOutcome):
    """A score orders the patients by their risk."""

    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        worse = file.spec.worse
        risks = -samples["score"] if worse == "low" else samples["score"]
        reading = f"points, of which {'fewer' if worse == 'low' else 'more'} mean a higher risk"
        contender = Contender(self._as_predictions(samples, risks), self.target, self.score_metrics, reading)

        headline = self.scoring.headline
        concordance = score(contender.predictions, self.target)[headline]
        if not worse and concordance is not None and concordance < 0.5:
            raise InputError(
                f"{file.spec}: if higher values mean a higher risk, its {TITLES[headline]} is {concordance:.3f}, "
                "which is worse than chance. Add :worse=low if lower values are worse, or else :worse=high."
            )
        return contender

    @abstractmethod
    def _as_predictions(self, samples: pl.DataFrame, risks: pl.Series) -> pl.DataFrame: ...


class Binary(Ranked):
    score_metrics = ("auroc", "auprc")

    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        points = super().contender(samples, file)
        if not are_probabilities(read_numbers(file), file.spec):
            return points
        risks = samples["score"]
        reading = "the probability of the outcome"
        if file.spec.worse == "low":
            risks = 1 - risks
            reading = "the probability of escaping the outcome"
        return Contender(self._as_predictions(samples, risks), self.target, (*self.score_metrics, "brier"), reading)

    def figures(self, contenders: Mapping[str, Contender]) -> Iterator[Figure]:
        pairs = {name: self.scoring.pooled(one.predictions) for name, one in contenders.items()}
        yield from curves.ranking_curves(pairs)

        probable = {name: pairs[name] for name, _ in self._like_runs(contenders)}
        points = {name: curves.binned(probabilities, truth) for name, (truth, probabilities) in probable.items()}
        svg = figures.lines(points, "Predicted", "Observed", {"ideal": curves.DIAGONAL}, "o", **curves.SQUARE)
        yield Figure("calibration", "Calibration of the probabilities, in groups of equal size.", svg)
        yield curves.decision_curve(probable)

    def _as_predictions(self, samples: pl.DataFrame, risks: pl.Series) -> pl.DataFrame:
        return samples.with_columns(probability=risks, prediction=0)


class Survival(Ranked):
    score_metrics = ("c_index", "uno_c", "horizon_auroc")

    @property
    def hazards(self) -> Hazards:
        assert self.target.hazards
        return self.target.hazards

    def subject(self, label: str) -> str:
        return f"the time to {label}, with the horizon {self.hazards.horizon_in_words}"

    def shared_metrics(self, targets: list[Target]) -> tuple[str, ...]:
        """All but Harrell's C depend on the horizons."""
        if all(target.hazards and target.hazards.horizons == self.hazards.horizons for target in targets):
            return self.scoring.metrics
        return ("c_index",)

    def figures(self, contenders: Mapping[str, Contender]) -> Iterator[Figure]:
        answers = self.scoring.answers(next(iter(contenders.values())).predictions)
        truth = answers.truth_SK[:, 0]
        weights = Weighted(answers, np.ones((len(truth), 1))).times.at_horizon()[:, 0]
        if min(np.count_nonzero(weights[truth]), np.count_nonzero(weights[~truth])) >= MIN_PATIENTS:
            pairs = {name: (truth, one.predictions["risk"].to_numpy()) for name, one in contenders.items()}
            remark = f", of the event by {self.hazards.horizon_in_words}, weighted for censoring"
            yield from curves.ranking_curves(pairs, remark, weights)
            runs = {name: one.predictions for name, one in contenders.items() if one.metrics == self.scoring.metrics}
            if runs:
                yield calibration_figure(runs, self.hazards)

    def _as_predictions(self, samples: pl.DataFrame, risks: pl.Series) -> pl.DataFrame:
        return samples.with_columns((-risks).alias(survival_column(self.hazards.horizons[0])), risk=risks)


class Regression(ComparedOutcome):
    score_metrics = ("mae", "rmse", "r2")

    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        _refuse_direction(file)
        reading = "a prediction in the label's own units"
        return Contender(samples.rename({"score": "prediction"}), self.target, self.score_metrics, reading)

    def figures(self, contenders: Mapping[str, Contender]) -> Iterator[Figure]:
        yield curves.agreement({name: one.predictions for name, one in contenders.items()})


class Named(ComparedOutcome):
    """A score names the class, or the labels, that it predicts."""

    def read(self, file: ScoreFile) -> pl.Series:
        _refuse_direction(file)
        outcome = self.scoring.outcome
        values = outcome.read(file.cells, [file.column], FORMAT)
        return outcome.renamed(values, lambda names: respelled(names, self.target.classes))


class Multiclass(Named):
    score_metrics = ("top1", "macro_f1", "weighted_f1")

    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        strays = samples["score"].filter(~samples["score"].is_in([*self.target.classes, *samples["label"].unique()]))
        if len(strays) and (not file.spec.missing or 2 * len(strays) > samples.height):
            raise InputError(
                f"{file.spec} is read as the predicted class, but {len(strays):,} samples have a value that is no "
                f"class, such as {file.cells.quote(strays[0])}. Add :missing=VALUE for one that means unscored, "
                "or :missing=none to count a few as misses."
            )
        classes = sorted({*samples["score"].unique(), *samples["label"].unique()})
        certain = {f"p_{name}": (pl.col("prediction") == name).cast(pl.Float64) for name in classes}
        predictions = samples.rename({"score": "prediction"}).with_columns(**certain)
        target = Target(kind=self.target.kind, classes=classes, prior=[0] * len(classes), shift=[0] * len(classes))
        return Contender(predictions, target, self.score_metrics, "the predicted class")


class Multilabel(Named):
    score_metrics = ("macro_f1", "weighted_f1")

    def shared_metrics(self, targets: list[Target]) -> tuple[str, ...]:
        for target in targets:
            if differing := sorted(set(target.classes) ^ set(self.target.classes)):
                raise InputError(f"Runs of different labels cannot be compared: only some predict {differing[0]}.")
        return self.scoring.metrics

    def contender(self, samples: pl.DataFrame, file: ScoreFile) -> Contender:
        flags = holds(samples["score"], self.target)
        if not flags.any():
            raise InputError(f"{file.spec} is read as lists of predicted labels, but names none that the model has.")
        certain = {f"p_{name}": column * 1.0 for name, column in zip(self.target.classes, flags.T, strict=True)}
        predictions = samples.rename({"score": "prediction"}).with_columns(**certain)
        return Contender(predictions, self.target, self.score_metrics, "the predicted labels")


COMPARED_OUTCOMES: dict[Kind, type[ComparedOutcome]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "survival": Survival,
}


def _refuse_direction(file: ScoreFile) -> None:
    if file.spec.worse or file.spec.probability:
        raise InputError(f"{file.spec}: for these runs a score is a predicted label, so drop :worse and :probability.")
