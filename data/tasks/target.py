"""What a model's outputs stand for."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

import numpy as np

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.settings import Kind

LABEL_SEPARATOR = ";"


def in_words(time: float) -> str:
    """`365` or `0.5`, as a horizon is written in a column's name."""
    return np.format_float_positional(time, trim="-")


class Hazards(Settings):
    """The training split's hazard, constant within each interval. A model's outputs are its log ratios to these."""

    unit: str
    """The name of the follow-up, in whose unit all times are."""
    starts: list[float]
    """Of the intervals. Each includes its end, and the last has none."""
    rates: list[float]
    horizons: list[float]
    """The first is that of `risk`, and of the headline scores."""

    @property
    def horizon_in_words(self) -> str:
        return f"{in_words(self.horizons[0])} ({self.unit})"

    def interval_of(self, times: Array) -> Array:
        return np.asarray(np.searchsorted(self.starts[1:], times))

    def time_at_risk(self, times: Array) -> Array:
        """How much of each interval lies before each time."""
        return np.asarray(np.clip(times[:, None] - self.starts, 0, np.diff([*self.starts, np.inf])))

    def exposures(self, times: Array) -> Array:
        """The cumulative hazard up to each time, by interval."""
        return np.asarray(self.time_at_risk(times) * self.rates)


class Target(Settings):
    kind: Kind
    classes: list[str] = []  # noqa: RUF012
    """A multiclass task's classes, or a multilabel task's labels."""
    prior: list[float]
    """The outputs that fit the training split without any input."""
    shift: list[float]
    """Added to each output when predicting. It undoes a cap on classes, or is a regression's mean."""
    scale: float = 1
    """Each output is first multiplied by this: a regression's standard deviation."""
    hazards: Hazards | None = None
    """Of a survival time, whose outputs are one for each interval."""

    @property
    def width(self) -> int:
        return len(self.shift)

    def shared_with(self, others: Sequence[Self]) -> Self:
        """Without the classes that any of the others lacks."""
        is_shared = [all(name in other.classes for other in others) for name in self.classes]
        if all(is_shared):
            return self
        by_class = {name: list(compress(getattr(self, name), is_shared)) for name in ("classes", "prior", "shift")}
        return self.model_copy(update=by_class)

    def translated(self, outputs: Array, source: Self) -> Array:
        """The outputs that say here what these say under `source`. A label that it lacks gets the prior."""
        linear = outputs * source.scale + source.shift
        if self.hazards and source.hazards:
            linear = linear[:, np.searchsorted(source.hazards.starts, self.hazards.starts, side="right") - 1]
        elif self.classes != source.classes:
            columns = dict(zip(source.classes, linear.T, strict=True))
            priors = np.broadcast_to(np.add(self.prior, self.shift), (len(outputs), self.width))
            linear = np.column_stack([columns.get(*pair) for pair in zip(self.classes, priors.T, strict=True)])
        return np.asarray((linear - self.shift) / self.scale, np.float32)

    def by_horizon(self) -> dict[str, Self]:
        """For each horizon of a survival time, the earliest first, the same target with that horizon as its first."""
        if self.hazards is None:
            return {}
        targets = {}
        for horizon in sorted(self.hazards.horizons):
            horizons = [horizon, *(other for other in self.hazards.horizons if other != horizon)]
            hazards = self.hazards.model_copy(update={"horizons": horizons})
            targets[in_words(horizon)] = self.model_copy(update={"hazards": hazards})
        return targets
