"""Each variable's course in time, as the coordinates of a small chart. Matplotlib would take seconds for a hundred."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from matplotlib.ticker import MaxNLocator

from chartfuse.launch.report.case import TIME_UNITS, Case, time_unit
from chartfuse.launch.report.page import amount
from chartfuse.launch.scoring.explanation import ExplainedVariable

LEFT, RIGHT = 48, 292
TOP, BOTTOM = 8, 84
"""The plot's edges, within the template's view box."""
Tick = tuple[float, str]


@dataclass(frozen=True)
class Course:
    variable: ExplainedVariable
    points: list[tuple[float, float]]
    median: float
    value_ticks: list[Tick]


@dataclass(frozen=True)
class Courses:
    """They share one time axis, which ends at the prediction."""

    courses: list[Course]
    time_ticks: list[Tick]
    time_axis: str


def courses(case: Case) -> Courses:
    """The variable with the largest effect comes first. A value without a time is drawn at the origin."""
    variables = sorted(case.explanation.variables, key=lambda variable: -abs(variable.effect))
    origin, origin_name = case.origin
    elapsed = [[(time or origin) - origin for time in variable.times] for variable in variables]
    start = min([timedelta(0), *map(min, elapsed)])
    end = max([(case.cutoff or origin) - origin, *map(max, elapsed)])

    unit_name = time_unit(end - start)
    unit = TIME_UNITS[unit_name]
    time_axis = _Axis(start / unit, end / unit, LEFT, RIGHT)
    drawn = []
    for variable, spans in zip(variables, elapsed, strict=True):
        assert case.spec.series
        spread = case.spec.series.variables[variable.name].spread
        values = [*variable.values, variable.median - spread, variable.median + spread]  # so a small change looks small
        value_axis = _Axis(min(values), max(values), BOTTOM, TOP)
        xs = [time_axis.place(span / unit) for span in spans]
        points = list(zip(xs, map(value_axis.place, variable.values), strict=True))
        drawn.append(Course(variable, points, value_axis.place(variable.median), value_axis.ticks(4)))
    return Courses(drawn, time_axis.ticks(6), f"{unit_name} from {origin_name}")


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: int
    end: int

    def place(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int) -> list[Tick]:
        ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)).round(9)
        return [(self.place(tick), amount(tick)) for tick in np.unique(ticks).tolist() if self.low <= tick <= self.high]
