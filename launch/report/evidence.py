"""All that a report is made from."""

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
from chartfuse.launch.report.page import Block
from chartfuse.launch.runs.saved_model import ModelInfo
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import Importance
from chartfuse.launch.scoring.outcomes import ScoredOutcome, scoring_of
from chartfuse.launch.scoring.predictions import prediction_table


@dataclass(frozen=True)
class Evidence:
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
    findings: list[Finding] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)
    shifts: list[Block] = field(default_factory=list)
    network: Array | None = None
    """The outputs of the network alone, where it is blended."""
    characteristics: pl.DataFrame | None = None
    """The values for Table 1, by `row`."""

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

    @cached_property
    def all_times(self) -> pl.DataFrame:
        return self.predicted(self.people.filter(split=self.split), self.outputs, self.info.calibration)

    @cached_property
    def scored(self) -> pl.DataFrame:
        """The predictions at the first prediction time, with the samples' traits."""
        return self._first_time(self.all_times)

    @cached_property
    def uncalibrated(self) -> pl.DataFrame:
        return self._uncalibrated(self.outputs)

    @cached_property
    def baseline_scored(self) -> pl.DataFrame | None:
        return None if self.baseline is None else self._uncalibrated(self.baseline[1])

    @cached_property
    def network_scored(self) -> pl.DataFrame | None:
        return None if self.network is None else self._uncalibrated(self.network)

    def predicted(self, people: pl.DataFrame, outputs: Array, calibration: Calibration) -> pl.DataFrame:
        table = prediction_table(people.with_columns(id="row"), outputs, self.target, calibration)
        return table.hstack(people.drop(table.columns, strict=False))

    def class_name(self, label: str) -> str:
        if not self.recipe.task.definition.labels_are_diagnoses:
            return label
        words = self.manifest.wording.get("diagnosis", {}).get(label)
        return f"{label} {words}" if words else label

    def _uncalibrated(self, outputs: Array) -> pl.DataFrame:
        return self._first_time(self.predicted(self.people.filter(split=self.split), outputs, Calibration()))

    def _first_time(self, predictions: pl.DataFrame) -> pl.DataFrame:
        return predictions.filter(at=self.recipe.task.at[0]) if "by_time" in self.metrics else predictions
