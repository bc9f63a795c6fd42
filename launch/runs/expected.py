"""What a model knows of its inputs, to hold new data against. Each figure stands for many patients."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.windows import last_recorded_steps
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.features.codes import ALL_CODES
from chartfuse.data.features.fitting import PROFILED_PATIENTS
from chartfuse.data.features.scales import Scale
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.summaries import STAY_SUMMARIES
from chartfuse.data.store import Manifest
from chartfuse.data.tasks.settings import DISCHARGE, TaskSettings

Profile = dict[str, tuple[float, float | None]]
"""Each variable's share of samples that have it, and its scaled mean if enough do."""


class Range(Settings):
    low: float
    high: float
    """Each end is a mean of 11 patients' values, about the 1st or the 99th percentile, and never the most extreme."""
    far_share: float = 0
    """The share of training patients who were far outside it."""

    @classmethod
    def fit(cls, values: Array) -> Self | None:
        """`values` has one for each patient, or NaN."""
        ordered = np.sort(values[~np.isnan(values)])
        if len(ordered) < 2 * MIN_PATIENTS:
            return None
        beyond = max(len(ordered) // 100 - MIN_PATIENTS // 2, 1)
        averaged = slice(beyond, beyond + MIN_PATIENTS)
        low = _rounded(ordered[averaged].mean())
        high = _rounded(ordered[::-1][averaged].mean())
        far_share = cls(low=low, high=high).is_far(ordered).mean()
        return cls(low=low, high=high, far_share=round(float(far_share), 2))

    def is_far(self, values: Array) -> Array:
        """Outside by more than its width or, where amounts are positive, by a factor of three."""
        margin = self.high - self.low or max(abs(self.high), 1)
        far = (values < self.low - margin) | (values > self.high + margin)
        return far | (values < self.low / 3) if self.low > 0 else far


class Expected(Settings):
    """The fields and their categories are in `features.json`."""

    timezone: str | None = None
    units: dict[str, str] = {}  # noqa: RUF012
    ranges: dict[str, Range] = {}  # noqa: RUF012
    """Of a patient's static number, or mean of a variable."""
    own_times: bool | None = None
    """Whether a label table gave the prediction times, in place of `task.at`."""
    prediction_hours: Range | None = None
    """How long after the anchor those times were."""
    quiet_hours: float | None = None
    """Nine in ten patients had their last measurement or note within this long of the prediction time."""

    @classmethod
    def fit(cls, features: Features, manifest: Manifest, task: TaskSettings) -> Self:
        spec = features.spec
        training = features.rows("train")
        last_per_patient = training[features.samples["patient_id"][training].is_last_distinct().to_numpy()]
        rows = last_per_patient[:: len(last_per_patient) // PROFILED_PATIENTS + 1]

        values = amounts(features.arrays, rows, spec)
        own_times = has_own_times(features.samples, task)
        ranges = {name: fitted for name, column in values.items() if (fitted := Range.fit(column))}
        quiet = quiet_hours(features.arrays, rows, spec)
        quiet = quiet[~np.isnan(quiet)]
        read = {*spec.static.numbers, *(spec.series.variables if spec.series else ())}
        return cls(
            timezone=None if manifest.zoned else manifest.timezone,
            units={name: unit for name, unit in manifest.units.items() if name in read},
            ranges=ranges,
            own_times=own_times,
            prediction_hours=Range.fit(prediction_hours(features.samples[rows])) if own_times else None,
            quiet_hours=_rounded(np.quantile(quiet, 0.9)) if len(quiet) >= MIN_PATIENTS else None,
        )

    def after(self, first: Self) -> Self:
        """For a fine-tuned model, which keeps the first one's units, and its ranges for what the new site lacks."""
        return self.model_copy(update={"units": self.units | first.units, "ranges": first.ranges | self.ranges})


@dataclass(frozen=True)
class Shifts:
    """How new data differ from the training split."""

    missing_variables: list[str]
    recorded_shares: dict[str, list[float]]
    shifted_variables: dict[str, float]
    unseen_categories: list[list[object]]


def variable_values(arrays: Arrays, rows: Array, spec: FeatureSpec) -> dict[str, Array]:
    """Each sample's scaled value or mean of each variable, and NaN where it has none. A known category is 0."""
    values = dict(zip(spec.static.categories, np.where(arrays["categories"][rows] > 0, 0, np.nan).T, strict=True))
    values |= dict(zip(spec.static.numbers, arrays["numbers"][rows].T, strict=True))
    if spec.series:
        means = arrays["summaries"][rows, :: len(STAY_SUMMARIES)].T
        values |= {series_name(name, spec): mean for name, mean in zip(spec.series.variables, means, strict=True)}
    if spec.codes:
        values[ALL_CODES] = np.where(arrays["code_counts"][rows] > 0, 0, np.nan)
    return values


def amounts(arrays: Arrays, rows: Array, spec: FeatureSpec) -> dict[str, Array]:
    """`variable_values` in the variables' own units, without the categories."""
    scaled = variable_values(arrays, rows, spec)
    unscaled = {name: _unscaled(scaled[name], scale) for name, scale in spec.static.numbers.items()}
    means = summary_amounts(arrays, rows, spec, "mean")
    return unscaled | {series_name(variable, spec): values for variable, values in means.items()}


def summary_amounts(arrays: Arrays, rows: Array, spec: FeatureSpec, summary: str) -> dict[str, Array]:
    """Each variable's `mean`, `first` or `last` value in its own units, and NaN where a sample has none."""
    if not (series := spec.series):
        return {}
    columns = slice(STAY_SUMMARIES.index(summary), None, len(STAY_SUMMARIES))
    standardised = _unscaled(arrays["summaries"][rows, columns], Scale())
    scaled = standardised * series.summary_spreads[columns] + series.summary_centers[columns]
    return {
        variable: _unscaled(values, scale)
        for (variable, scale), values in zip(series.variables.items(), scaled.T, strict=True)
    }


def profile(values: dict[str, Array]) -> Profile:
    by_variable: Profile = {}
    for name, column in values.items():
        present = column[~np.isnan(column)]
        mean = round(float(present.mean()), 2) if len(present) >= MIN_PATIENTS else None
        share = float(f"{len(present) / len(column):.2g}")
        by_variable[name] = (share, mean)
    return by_variable


def has_own_times(samples: pl.DataFrame, task: TaskSettings) -> bool:
    return samples["at"][0] not in (*task.at, DISCHARGE)


def prediction_hours(samples: pl.DataFrame) -> Array:
    return np.asarray((samples["cutoff"] - samples["anchor"]).dt.total_seconds() / 3600)


def quiet_hours(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Array:
    """The time from each sample's last step with a measurement, code or note to its cut-off. NaN if it has none."""
    last_step = last_recorded_steps(arrays, rows, spec)
    if spec.needs.temporal_notes:
        notes = arrays.sample_notes.take(rows)
        np.maximum.at(last_step, notes.owners(), arrays["note_slots"][notes.values])
    hours = (spec.grid.edges[arrays["steps"][rows]] - spec.grid.edges[last_step]) / 3600
    return np.asarray(np.where(last_step > 0, hours, np.nan))


def series_name(variable: str, spec: FeatureSpec) -> str:
    is_static_too = variable in spec.static.numbers or variable in spec.static.categories
    return f"{variable} (series)" if is_static_too else variable


def _unscaled(scaled: Array, scale: Scale) -> Array:
    """The inverse of `standardise`."""
    return np.asarray(scale.center + 2 * scale.spread * np.sinh(scaled.astype(np.float64) / 2))


def _rounded(value: float) -> float:
    return float(f"{round(value, 6):.3g}")
