"""Events as values by step, with summaries by window and for the whole stay."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.spellings import matched, usual_spellings
from chartfuse.data.features.filling import carry, fill_from_context, fit_prototypes, interpolate
from chartfuse.data.features.grid import Grid
from chartfuse.data.features.scales import Scale, standardise
from chartfuse.data.features.settings import SeriesSettings

VALUES_PER_PART = 2000
_VALUE = pl.col("scaled")
_RECENT = pl.col("recent")
WINDOW_SUMMARIES = {"mean": _VALUE.mean(), "min": _VALUE.min(), "max": _VALUE.max()}
# "Recent" is the later half of the steps. Totals matter for amounts, such as urine and doses.
STAY_SUMMARIES = WINDOW_SUMMARIES | {
    "first": _VALUE.first(),
    "last": _VALUE.last(),
    "recent mean": _VALUE.filter(_RECENT).mean(),
    "count": pl.len().log1p(),
    "recent count": _RECENT.sum().log1p(),
    "recent total": pl.col("amount").filter(_RECENT).sum().arcsinh(),
}
_ZERO_IF_ABSENT = np.array([name in ("count", "recent count") for name in STAY_SUMMARIES])


class SeriesSpec(Settings):
    settings: SeriesSettings
    variables: dict[str, Scale]
    summary_centers: list[float] = []  # noqa: RUF012
    summary_spreads: list[float] = []  # noqa: RUF012
    prototypes: list[list[float | None]] = []  # noqa: RUF012
    any_case: bool = False
    """Whether a variable's name matches in any letter case. In format 1 it does not."""

    @classmethod
    def fit(cls, parts: Iterable[pl.DataFrame], settings: SeriesSettings, any_case: bool) -> Self:
        """Choose and scale the variables, from the training samples' events."""
        patients = []
        values = []
        for events in parts:
            patients.append(events.select("name", "patient_id").unique())
            place = pl.int_range(pl.len()).over("name")
            stride = pl.len().over("name") // VALUES_PER_PART + 1
            values.append(events.filter(place % stride == 0).select("name", "value"))
        holders = pl.concat(patients).unique()
        some_values = pl.concat(values)

        if any_case:
            usual = usual_spellings(holders["name"])
            holders = holders.with_columns(matched(holders["name"], usual)).unique()
            some_values = some_values.with_columns(matched(some_values["name"], usual))

        counts = holders["name"].value_counts().filter(pl.col("count") >= MIN_PATIENTS)
        chosen = counts.sort("count", "name", descending=[True, False]).head(settings.max_variables)
        by_variable = some_values.join(chosen, "name", "semi").group_by("name").agg("value").sort("name")
        variables = {name: Scale.fit(np.array(sampled)) for name, sampled in by_variable.iter_rows()}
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

    def encode(
        self, events: pl.DataFrame, samples: pl.DataFrame, grid: Grid, left_out: Counter[str], hidden: float = 0
    ) -> dict[str, Array]:
        """`counts` says how many measurements each step's value is the mean of; a value with none was filled in."""
        rows = self._scaled(events, samples, grid)
        if others := events.height - rows.height:
            left_out["measurements of variables that are rare, new or past series.max_variables"] += others

        keys = ["sample", "step", "variable"]
        variables = len(self.variables)
        steps = _table(rows, keys, [_VALUE.mean(), pl.len()], (samples.height, grid.steps, variables))
        by_window = rows.with_columns(pl.col("step") // grid.window_steps)
        windows = _table(by_window, keys, WINDOW_SUMMARIES.values(), (samples.height, grid.windows, variables))
        summaries = (self._summaries(rows, samples.height) - self.summary_centers) / self.summary_spreads

        answers = {"hidden": _hide(steps, samples["id"], hidden)} if hidden else {}
        return answers | {
            "series": self._filled(steps[..., 0]),
            "counts": np.nan_to_num(steps[..., 1]).clip(max=2**15 - 1).astype(np.int16),
            "windows": windows.reshape(samples.height, grid.windows, -1),
            "summaries": standardise(summaries, 0, 1),
        }

    def unscaled_summaries(self, events: pl.DataFrame, samples: pl.DataFrame, grid: Grid) -> Array:
        return self._summaries(self._scaled(events, samples, grid), samples.height)

    def _scaled(self, events: pl.DataFrame, samples: pl.DataFrame, grid: Grid) -> pl.DataFrame:
        numbers: dict[str, int | None] = {name: number for number, name in enumerate(self.variables)}
        if self.any_case:
            spellings = events["name"].unique()
            numbers = dict(zip(spellings, map(numbers.get, matched(spellings, self.variables)), strict=True))
        variable = pl.col("name").replace_strict(numbers, default=None, return_dtype=pl.Int32)
        rows = events.with_columns(variable=variable).drop_nulls("variable")

        scales = np.array([(scale.center, scale.spread) for scale in self.variables.values()])
        center, spread = scales[rows["variable"].to_numpy()].T
        values = rows["value"].to_numpy()
        steps = grid.steps_of(rows, samples)
        return rows.select("sample", "variable").with_columns(
            step=steps,
            scaled=standardise(values, center, spread).astype(np.float64),
            amount=values / spread,
            recent=steps >= (grid.lengths(samples) // 2)[rows["sample"].to_numpy()],
        )

    def _summaries(self, rows: pl.DataFrame, count: int) -> Array:
        table = _table(rows, ["sample", "variable"], STAY_SUMMARIES.values(), (count, len(self.variables)))
        return np.where(_ZERO_IF_ABSENT, np.nan_to_num(table), table).reshape(count, -1)

    def _filled(self, values: Array) -> Array:
        match self.settings.fill:
            case "mean":
                means = np.array(self.summary_centers[:: len(STAY_SUMMARIES)], np.float32)
                return np.where(np.isnan(values), means, values)
            case "carry":
                return carry(values)
            case "interpolate":
                return interpolate(values)
            case "contextual":
                return fill_from_context(values, np.array(self.prototypes, np.float32), self.settings.donors)
        return values  # a network fills them


def _hide(steps: Array, ids: pl.Series, share: float) -> Array:
    """Take values out of `steps`, by a draw from the stay's id alone. They are returned, with NaN for the others."""
    rngs = (np.random.default_rng(list(stay_id.encode())) for stay_id in ids)
    chosen = np.stack([rng.random(steps.shape[1:3]) < share for rng in rngs])
    hidden = np.where(chosen, steps[..., 0], np.nan)
    steps[chosen] = np.nan
    return hidden


def _table(rows: pl.DataFrame, keys: list[str], summaries: Iterable[pl.Expr], shape: tuple[int, ...]) -> Array:
    """An array with an axis for each key and one for the summaries; NaN where there are no rows."""
    groups = rows.group_by(keys).agg(summary.alias(str(number)) for number, summary in enumerate(summaries))
    table = np.full((*shape, groups.width - len(keys)), np.nan, np.float32)
    table[tuple(groups[key].to_numpy() for key in keys)] = groups.drop(keys).cast(pl.Float32).to_numpy()
    return table
