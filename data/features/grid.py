"""Time, cut into steps and windows."""

import math
from typing import Literal, Self

import numpy as np
import polars as pl

from chartfuse.data.base import limits
from chartfuse.data.base.documents import Settings
from chartfuse.data.base.durations import seconds
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.settings import FeatureSettings

RETROSPECTIVE_SPAN = "30d"
WIDENING = 4
COVERED_SHARE = 0.99
MICROSECONDS = 1_000_000
UNTIMED = -(1 << 61)
"""Earlier than any time."""


class Grid(Settings):
    """A step includes its end. What is earlier than the first step counts in it, and what is later in the last."""

    step_seconds: int
    window_steps: int
    windows: int
    slides: bool
    """Whether the steps end at the cut-off when they cannot reach it from the anchor."""
    wide_windows: int = 0
    """How many of the first windows hold a long history, each `WIDENING` times as long as the one after it.

    With any, every sample has all the steps, and the last ends at its cut-off.
    """
    placed_by: Literal["time", "known"] = "known"
    """Which of an item's times decides its step. The default is format 1's."""

    @classmethod
    def plan(cls, training: pl.DataFrame, settings: FeatureSettings) -> Self:
        series = settings.series
        task = settings.task
        step = seconds(series.step)
        window = seconds(series.window)
        span = seconds(RETROSPECTIVE_SPAN) if task.retrospective else task.definition.span
        windows = series.windows or max(math.ceil(span / window), 1)
        wide = 0
        if series.history and not task.retrospective:
            wide = _wide_windows(seconds(series.history) - windows * window, window)
        elif not (series.windows or task.retrospective or settings.format == 1):
            wide = _wide_windows(_history_seconds(training) - windows * window, window)

        grid = cls(
            step_seconds=step,
            window_steps=window // step,
            windows=windows + wide,
            slides=not task.retrospective,
            wide_windows=wide,
            placed_by="known" if settings.format == 1 else "time",
        )
        limits.STEPS.check(grid.steps, "The series")
        return grid

    @property
    def steps(self) -> int:
        return self.window_steps * self.windows

    @property
    def edges(self) -> Array:
        """Where each step begins, and where the last one ends, in seconds after the first begins."""
        widenings = (self.wide_windows - np.arange(self.windows)).clip(0)
        widths = np.repeat(self.step_seconds * WIDENING**widenings, self.window_steps)
        return np.cumulative_sum(widths, include_initial=True)

    def lengths(self, samples: pl.DataFrame) -> Array:
        """How many steps each sample has up to its cut-off."""
        return self.step_at(microseconds(samples["cutoff"]) - self.origins(samples)) + 1

    def steps_of(self, items: pl.DataFrame, samples: pl.DataFrame) -> Array:
        return self.step_at(microseconds(items[self.placed_by]) - self.origins(samples)[items["sample"].to_numpy()])

    def origins(self, samples: pl.DataFrame) -> Array:
        """When each sample's first step begins. Without that time, all that it has is in its first step."""
        origin = pl.col("cutoff") - pl.duration(seconds=int(self.edges[-1]))
        if not self.wide_windows:
            origin = pl.max_horizontal("anchor", origin) if self.slides else pl.col("anchor")
        return microseconds(samples.select(origin).to_series(), unknown=-UNTIMED)

    def step_at(self, elapsed: Array) -> Array:
        """From the microseconds since the origin."""
        if self.wide_windows:
            return np.asarray(np.searchsorted(self.edges[1:-1] * MICROSECONDS, elapsed))
        return np.asarray(np.clip((elapsed - 1) // (self.step_seconds * MICROSECONDS), 0, self.steps - 1))


def microseconds(times: pl.Series, unknown: int = UNTIMED) -> Array:
    return times.dt.epoch("us").fill_null(unknown).to_numpy()


def _history_seconds(training: pl.DataFrame) -> float:
    """A span from the anchor to the cut-off that nearly all training samples fit in."""
    history = (training["cutoff"] - training["anchor"]).dt.total_seconds()
    return float(np.quantile(history.fill_null(0).to_numpy(), COVERED_SHARE))


def _wide_windows(uncovered_seconds: float, window_seconds: int) -> int:
    count = 0
    while uncovered_seconds > 0:
        count += 1
        uncovered_seconds -= window_seconds * WIDENING**count
    return count
