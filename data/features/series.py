"""Measurements: which variables a model reads, their scales, and each sample's summaries."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.features.events import Events
from chartfuse.data.features.filling import carry, fill_from_context, fit_prototypes, interpolate
from chartfuse.data.features.grid import Grid, microseconds
from chartfuse.data.features.names import numbered
from chartfuse.data.features.scales import Scale, standardise
from chartfuse.data.features.settings import SeriesSettings
from chartfuse.data.features.summaries import STAY_SUMMARIES, stay_summaries

VALUES_PER_PART = 2000
UNREAD_MEASUREMENTS = "measurements of variables that are rare, new or past series.max_variables"


def some_values(measurements: pl.DataFrame, most: int) -> pl.DataFrame:
    """Up to `most` evenly spaced values of each variable, to fit its scale on."""
    place = pl.int_range(pl.len()).over("name")
    stride = pl.len().over("name") // most + 1
    return measurements.select("name", "value").filter(place % stride == 0)


class SeriesSpec(Settings):
    settings: SeriesSettings
    variables: dict[str, Scale]
    summary_centers: list[float] = []  # noqa: RUF012
    summary_spreads: list[float] = []  # noqa: RUF012
    prototypes: list[list[float | None]] = []  # noqa: RUF012
    any_case: bool = False
    """Whether a variable's name matches in any letter case. In format 1 it does not."""

    @classmethod
    def fit(cls, names: list[str], values: Iterable[pl.DataFrame], settings: SeriesSettings, any_case: bool) -> Self:
        """Scale these variables, on some of the training samples' measurements."""
        numbers = pl.concat(numbered(part, names, any_case).select("number", "value") for part in values)
        by_variable = numbers.group_by("number").agg("value").sort("number")["value"]
        variables = {name: Scale.fit(sampled.to_numpy()) for name, sampled in zip(names, by_variable, strict=True)}
        return cls(settings=settings, variables=variables, any_case=any_case)

    def refined(self, summaries: Array) -> Self:
        """Scale the summaries and form the prototypes, from training patients' unscaled summaries, one row each."""
        measured = np.ma.masked_invalid(summaries.astype(np.float64))
        enough = measured.count(axis=0) >= MIN_PATIENTS
        means = summaries.reshape(len(summaries), len(self.variables), -1)[..., 0]
        prototypes = fit_prototypes(means).round(4).tolist() if self.settings.fill == "contextual" else []
        learned = {
            "summary_centers": np.where(enough, measured.mean(axis=0).filled(0), 0).round(4).tolist(),
            "summary_spreads": np.where(enough, measured.std(axis=0).filled(1), 1).clip(0.25).round(4).tolist(),
            "prototypes": [[None if np.isnan(value) else value for value in row] for row in prototypes],
        }
        return self.model_copy(update=learned)

    def encode(self, events: Events, samples: pl.DataFrame, grid: Grid, left_out: Counter[str]) -> dict[str, Array]:
        """Each measurement once, where each sample's are among them, and each sample's summaries."""
        rows, spans = self._scaled(events, left_out)
        summaries = (self._summaries(rows, spans, samples, grid) - self.summary_centers) / self.summary_spreads
        return {
            "event_variables": rows["number"].cast(pl.Int16).to_numpy(),
            "event_values": rows["scaled"].to_numpy(),
            "event_times": microseconds(rows["time"]),
            "event_starts": spans.starts,
            "event_counts": spans.lengths,
            "summaries": standardise(summaries, 0, 1),
        }

    def unscaled_summaries(self, events: Events, samples: pl.DataFrame, grid: Grid) -> Array:
        return self._summaries(*self._scaled(events, Counter()), samples, grid)

    def filled(self, values_STV: Array) -> Array:
        match self.settings.fill:
            case "mean":
                means = np.array(self.summary_centers[:: len(STAY_SUMMARIES)], np.float32)
                return np.where(np.isnan(values_STV), means, values_STV)
            case "carry":
                return carry(values_STV)
            case "interpolate":
                return interpolate(values_STV)
            case "contextual":
                return fill_from_context(values_STV, np.array(self.prototypes, np.float32), self.settings.donors)
        return values_STV  # a network fills them

    def _scaled(self, events: Events, left_out: Counter[str]) -> tuple[pl.DataFrame, Ragged]:
        # Format 1 read an event without a value as a measurement of 1.
        measured = events.measurements() if self.any_case else events.rows.with_columns(pl.col("value").fill_null(1))
        rows = numbered(measured, self.variables, self.any_case)
        if others := measured.height - rows.height:
            left_out[UNREAD_MEASUREMENTS] += others

        scales = np.array([(scale.center, scale.spread) for scale in self.variables.values()])
        center, spread = scales[rows["number"].to_numpy()].T
        values = rows["value"].to_numpy()
        rows = rows.select("stay", "known", "time", "place", "number")
        return events.by_sample(rows.with_columns(scaled=standardise(values, center, spread), amount=values / spread))

    def _summaries(self, rows: pl.DataFrame, spans: Ragged, samples: pl.DataFrame, grid: Grid) -> Array:
        times = microseconds(rows["time"])
        origins = grid.origins(samples)
        first_recent_steps = grid.lengths(samples) // 2
        variable_count = len(self.variables)

        summaries = []
        for group in spans.groups(np.arange(samples.height)):
            taken = spans.take(group)
            owners = taken.owners()
            numbers, values, amounts, places = (
                rows[name].to_numpy()[taken.values] for name in ("number", "scaled", "amount", "place")
            )
            steps = grid.step_at(times[taken.values] - origins[group][owners])
            recent = steps >= first_recent_steps[group][owners]
            cells = owners * variable_count + numbers
            summaries.append(stay_summaries(cells, values, amounts, places, recent, len(group) * variable_count))
        return np.concatenate(summaries).reshape(samples.height, -1)


def draw_hidden(ids: pl.Series, shape: tuple[int, int], share: float) -> Array:
    """Which steps of which variables to hide from each sample, as packed bits. The draw is from the stay's id alone."""
    rngs = (np.random.default_rng(list(stay_id.encode())) for stay_id in ids)
    return np.stack([np.packbits(rng.random(shape) < share) for rng in rngs])
