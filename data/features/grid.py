"""Time, cut into steps and windows."""

import math
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data import limits
from chartfuse.data.documents import Settings
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SeriesSettings, TaskSettings, seconds

RETROSPECTIVE_SPAN = "30d"


class Grid(Settings):
    """A step includes its end. What is earlier than the first step counts in it, and what is later in the last."""

    step_seconds: int
    window_steps: int
    windows: int
    slides: bool
    """Whether the steps end at the cut-off when they cannot reach it from the anchor."""

    @classmethod
    def plan(cls, series: SeriesSettings, task: TaskSettings) -> Self:
        step, window = seconds(series.step), seconds(series.window)
        span = max(map(seconds, [RETROSPECTIVE_SPAN] if task.retrospective else task.at))
        windows = series.windows or max(math.ceil(span / window), 1)
        grid = cls(step_seconds=step, window_steps=window // step, windows=windows, slides=not task.retrospective)
        limits.STEPS.check(grid.steps, "The series")
        return grid

    @property
    def steps(self) -> int:
        return self.window_steps * self.windows

    def lengths(self, samples: pl.DataFrame) -> Array:
        """How many steps each sample has up to its cut-off."""
        return self._step(samples["cutoff"], self._origins(samples)) + 1

    def steps_of(self, items: pl.DataFrame, samples: pl.DataFrame) -> Array:
        return self._step(items["time"], self._origins(samples).gather(items["sample"]))

    def _origins(self, samples: pl.DataFrame) -> pl.Series:
        earliest = pl.col("cutoff") - pl.duration(seconds=self.steps * self.step_seconds)
        return samples.select(pl.max_horizontal("anchor", earliest) if self.slides else "anchor").to_series()

    def _step(self, times: pl.Series, origins: pl.Series) -> Array:
        elapsed = (times - origins).dt.total_microseconds().fill_null(0).to_numpy()
        return np.asarray(np.clip((elapsed - 1) // (self.step_seconds * 1_000_000), 0, self.steps - 1))
