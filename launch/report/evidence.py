"""All that a report is made from."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from chartfuse.data.audit.leaks import Finding
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Manifest
from chartfuse.data.tasks.outcomes import Outcome
from chartfuse.data.tasks.target import Target
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.report.intended_use import class_name
from chartfuse.launch.report.page import Block
from chartfuse.launch.runs.saved_model import ModelInfo
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import Importance
from chartfuse.launch.scoring.outcomes import ScoredOutcome, scoring_of
from chartfuse.launch.scoring.predictions import headline_rows, pooled, prediction_table


@dataclass(frozen=True)
class Evidence:
    """Under cross-validation, outputs mean something only with their own fold's calibration and thresholds.

    So a report asks for tables of predictions, which pool the `folds`, and never reads the outputs themselves.
    """

    recipe: Recipe
    info: ModelInfo
    spec: FeatureSpec
    manifest: Manifest
    hardware: str
    metrics: dict[str, Any]
    people: pl.DataFrame
    """Every sample, with its `row` among the features, its `split` and its traits."""
    split: str
    """The split that the report is about. The outputs are for its samples, in their order."""
    outputs: Array
    baseline: tuple[str, Array] | None
    excluded: dict[str, int]
    """How many samples were excluded, by reason."""
    left_out: dict[str, int]
    """How many parts of the kept samples' inputs were left out, by reason."""
    importance: Importance
    labels: Array
    """The labels of the samples in `importance.rows`, in the form that the loss takes."""
    before: tuple[Array, Calibration] | None = None
    """At a new site, the outputs and the calibration of the model that this one was made from."""
    findings: list[Finding] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)
    shifts: list[Block] = field(default_factory=list)
    network: Array | None = None
    """The outputs of the network alone, where it is blended."""
    characteristics: pl.DataFrame | None = None
    """The values for Table 1, by `row`."""
    folds: list[Evidence] = field(default_factory=list)
    """Under cross-validation, each fold's own. `people` are then those that they held out, one fold after another."""

    @property
    def fits(self) -> list[Evidence]:
        """That of each model whose predictions are reported."""
        return self.folds or [self]

    @property
    def target(self) -> Target:
        return self.spec.target

    @property
    def scoring(self) -> ScoredOutcome:
        return scoring_of(self.target)

    @property
    def outcome(self) -> Outcome:
        return self.scoring.outcome

    @property
    def headline(self) -> str:
        return self.scoring.headline

    @property
    def is_calibrated(self) -> bool:
        return any(fit.info.calibration.is_fitted for fit in self.fits)

    @cached_property
    def all_times(self) -> pl.DataFrame:
        return self.of_each_fit(lambda fit: fit.predicted(fit.reported, fit.outputs, fit.info.calibration))

    @cached_property
    def reported(self) -> pl.DataFrame:
        return self.people.filter(split=self.split)

    @cached_property
    def scored(self) -> pl.DataFrame:
        """The predictions at the first prediction time, with the samples' traits."""
        return self._first_time(self.all_times)

    @cached_property
    def before_scored(self) -> pl.DataFrame | None:
        return None if self.before is None else self._first_time(self.of_each_fit(_before_table))

    @cached_property
    def uncalibrated(self) -> pl.DataFrame:
        return self._uncalibrated(lambda fit: fit.outputs)

    @cached_property
    def baseline_scored(self) -> pl.DataFrame | None:
        return None if self.baseline is None else self._uncalibrated(_baseline_outputs)

    @cached_property
    def network_scored(self) -> pl.DataFrame | None:
        if all(fit.network is None for fit in self.fits):
            return None
        return self._uncalibrated(lambda fit: fit.outputs if fit.network is None else fit.network)

    @property
    def modalities(self) -> list[str]:
        return list(dict.fromkeys(modality for fit in self.fits for modality in fit.importance.without))

    def explained(self, without: str = "") -> pl.DataFrame:
        """The predictions for the importance's subsample, as they are or with a modality hidden."""

        def table(fit: Evidence) -> pl.DataFrame:
            importance = fit.importance
            people = fit.people[fit.people["row"].search_sorted(importance.rows)]
            return fit.predicted(people, importance.without.get(without, importance.whole), fit.info.calibration)

        return self.of_each_fit(table)

    def loss_rises(self) -> dict[str, float]:
        """By how much the subsample's mean loss rises when each variable is taken from another sample."""
        rises: dict[str, float] = defaultdict(float)
        samples: dict[str, int] = defaultdict(int)
        for fit in self.fits:
            mean_loss = fit.scoring.learner.mean_loss
            for name, outputs in fit.importance.measured.items():
                labels = fit.labels[: len(outputs)]
                rise = mean_loss(outputs, labels) - mean_loss(fit.importance.whole[: len(outputs)], labels)
                rises[name] += rise * len(labels)
                samples[name] += len(labels)
        return {name: rise / samples[name] for name, rise in rises.items()}

    def of_each_fit(self, table: Callable[[Evidence], pl.DataFrame]) -> pl.DataFrame:
        """The model's table, or those of the folds' models as one."""
        return pooled([table(fold) for fold in self.folds]) if self.folds else table(self)

    def predicted(self, people: pl.DataFrame, outputs: Array, calibration: Calibration) -> pl.DataFrame:
        table = prediction_table(people.with_columns(id="row"), outputs, self.target, calibration)
        return table.hstack(people.drop(table.columns, strict=False))

    def class_name(self, label: str) -> str:
        return class_name(label, self.recipe.task, self.manifest.wording)

    def _uncalibrated(self, outputs: Callable[[Evidence], Array]) -> pl.DataFrame:
        return self._first_time(self.of_each_fit(lambda fit: fit.predicted(fit.reported, outputs(fit), Calibration())))

    def _first_time(self, predictions: pl.DataFrame) -> pl.DataFrame:
        return headline_rows(predictions, self.recipe.task)


def _before_table(fit: Evidence) -> pl.DataFrame:
    assert fit.before is not None
    return fit.predicted(fit.reported, *fit.before)


def _baseline_outputs(fit: Evidence) -> Array:
    assert fit.baseline is not None
    return fit.baseline[1]
