"""All that the page of `explain` shows, and the words for its numbers, names and times."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from chartfuse.data.features.charts import Chart
from chartfuse.data.features.history import describe
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.tasks.outcomes import OUTCOMES, Outcome
from chartfuse.data.tasks.samples import YEAR
from chartfuse.launch.report.intended_use import anchor_name, units
from chartfuse.launch.report.page import amount
from chartfuse.launch.runs.saved_model import ModelInfo
from chartfuse.launch.scoring.explanation import Explanation

TIME_UNITS = {"years": YEAR, "days": timedelta(days=1), "hours": timedelta(hours=1)}
LEAST_OF_A_UNIT = 4
SURE = 0.001
SUREST = 1e-15


class Prediction(NamedTuple):
    outcome: str
    value: float
    in_cohort: float


class Rank(NamedTuple):
    """How many of the run's held-out predictions are lower."""

    lower: int
    among: int


@dataclass(frozen=True)
class Case:
    explanation: Explanation
    chart: Chart
    info: ModelInfo
    spec: FeatureSpec
    predictions: list[Prediction]
    """Of each class, label or horizon."""
    explained: int
    """Which of them."""
    cohort: str
    """What `Prediction.in_cohort` is of."""
    rank: Rank | None
    cautions: list[str]

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.spec.target.kind]

    @property
    def quantity(self) -> str:
        if self.outcome.is_amount:
            return "prediction"
        return "risk" if self.outcome.counts_events else "probability"

    def value(self, value: float) -> str:
        return amount(value) if self.outcome.is_amount else percent(value)

    def shown_effect(self, effect: float) -> float:
        """An effect on the page's scale: in log odds if the prediction is so sure that all its points are tiny."""
        if not self.is_sure:
            return effect
        value = self.explanation.value
        with_input, without_input = special.logit(np.clip([value, value - effect], SUREST, 1 - SUREST))
        return float(with_input - without_input)

    @property
    def is_sure(self) -> bool:
        return not self.outcome.is_amount and not SURE <= self.explanation.value <= 1 - SURE

    def signed(self, effect: float) -> str:
        raising, lowering = "×÷" if self.is_sure else "+−"
        return (raising if effect > 0 else lowering) + self._size(effect)

    def change(self, effect: float) -> str:
        verb = "raises" if effect > 0 else "lowers"
        if self.is_sure:
            return f"{verb} the odds {self._size(effect)}-fold"
        unit = "" if self.outcome.is_amount else " points"
        return f"{verb} the {self.quantity} by {self._size(effect)}{unit}"

    def _size(self, effect: float) -> str:
        size = abs(self.shown_effect(effect))
        if self.is_sure:
            return amount(np.exp(size), 3)
        return amount(size, 3) if self.outcome.is_amount else _points(size)

    def name(self, name: str) -> str:
        return describe(name, self.chart.manifest.descriptions)

    def reading(self, name: str, value: float | str) -> str:
        """A number with its unit, or a category's words."""
        if isinstance(value, str):
            return self.chart.manifest.wording.get(name, {}).get(value) or value
        return f"{amount(value)} {self._units.get(name, '')}".rstrip()

    @cached_property
    def _units(self) -> dict[str, str]:
        return self.chart.manifest.units | units(self.info)

    @property
    def has_course(self) -> bool:
        """Whether its inputs lie along a time, as those of a table's row or of a narrative do not."""
        traits = self.chart.manifest.traits
        return not (traits.labelled_rows or traits.narrative) and self.cutoff is not None

    @property
    def cutoff(self) -> datetime | None:
        cutoff: datetime | None = self.chart.sample["cutoff"].item()
        return cutoff

    @cached_property
    def origin(self) -> tuple[datetime, str]:
        """The moment from which times are counted, and its name."""
        anchor = self.chart.sample["anchor"].item()
        if anchor is not None and not self.chart.manifest.traits.histories:
            return anchor, anchor_name(self.info.recipe.task)
        return self.cutoff or datetime.min, "the prediction"

    def when(self, time: datetime | None) -> str:
        if time is None or not self.has_course:
            return ""
        origin, name = self.origin
        if time == origin:
            return f"at {name}"
        span = abs(time - origin)
        unit = time_unit(span)
        return f"{span / TIME_UNITS[unit]:.1f} {unit} {'after' if time > origin else 'before'} {name}"


def time_unit(span: timedelta) -> str:
    return next((name for name, unit in TIME_UNITS.items() if span >= LEAST_OF_A_UNIT * unit), "hours")


def percent(probability: float) -> str:
    if probability > 1 - SURE:
        return "over 99.9%"
    return "under 0.01%" if probability < 0.0001 else f"{_points(probability)}%"


def _points(probability: float) -> str:
    points = 100 * probability
    return f"{points:.1f}" if points >= 1 else amount(points, 2)
