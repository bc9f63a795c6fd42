"""Holds new data against what a model was trained on. Another unit is refused, and the rest become cautions."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl

from chartfuse.data.base.cautions import few, listed
from chartfuse.data.base.durations import seconds
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.lookups import looked_up
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.spellings import matched
from chartfuse.data.corpora.emr.spelling import unit_key
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cutoff import known, parts
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Manifest, Store
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.launch.runs.expected import (
    Expected,
    Profile,
    Shifts,
    amounts,
    has_own_times,
    prediction_hours,
    profile,
    quiet_hours,
    variable_values,
)

LIKELY_ABSENCE = 0.05
"""An input's absence goes unmentioned if it is likelier than this, as a rare test's is among a few patients."""
FAR_SHARE = 0.05
MOVED = 1.0
"""In about standard deviations."""
LARGE_SHIFT = 0.5
"""The report lists a variable whose scaled mean has moved by this much."""
LARGE_GAP = 0.2
"""The report lists a variable if the share of samples that have it has changed by this much."""
NAMEABLE = (pl.col("patients") >= MIN_PATIENTS) & (pl.col("category").str.len_chars() <= 40)
"""A rare category may point to a patient, and a long one may be a note."""


def check_units(expected: Expected, manifest: Manifest) -> None:
    given = pl.Series(list(manifest.units), dtype=pl.String)
    for name, variable in zip(given, matched(given, list(expected.units)), strict=True):
        if variable is None:
            continue
        unit = manifest.units[name]
        wanted = expected.units[variable]
        if unit_key(unit) == unit_key(wanted):
            continue
        remedy = "Convert its values in the files."
        if manifest.traits.mapped:
            remedy = (
                f'Add `units: {{"{name}": {{"{wanted}": 1, "{unit}": FACTOR}}}}` to its table in the mapping, where '
                f"FACTOR turns {unit} into {wanted}. It is 1 for another spelling, and may be [FACTOR, OFFSET]."
            )
        raise InputError(f"The unit of {name} is {unit} here, but the model was trained on {wanted}. {remedy}")


@dataclass(frozen=True)
class Differences:
    """Samples as a model is given them, beside what it knows of its training split."""

    store: Store
    samples: pl.DataFrame
    arrays: Arrays
    spec: FeatureSpec
    task: TaskSettings
    expected: Expected
    trained: Profile

    def cautions(self) -> list[str]:
        return [
            *self._absent(),
            *self._unknown_categories(),
            *self._other_values(),
            *self._prediction_times(),
            *self._hours(),
            *self._clock(),
        ]

    def input_cautions(self) -> list[str]:
        """Those that training on these samples does not mend."""
        return [*self._absent(), *self._other_values()]

    def shifts(self) -> Shifts:
        shares = {name: [self.trained[name][0], share] for name, (share, _) in self._profile.items()}
        moved = sorted(((name, round(self._shift(name), 2)) for name in shares), key=lambda pair: -abs(pair[1]))
        counted = self._unseen.group_by("name", "category").len("patients").sort("name", "category")
        named = pl.when(NAMEABLE).then("category").otherwise(pl.lit("(others)"))
        unseen = counted.group_by("name", named, maintain_order=True).agg(pl.sum("patients")).rows()
        return Shifts(
            [name for name, (_, share) in shares.items() if not share],
            {name: pair for name, pair in shares.items() if abs(pair[0] - pair[1]) >= LARGE_GAP},
            {name: shift for name, shift in moved if abs(shift) >= LARGE_SHIFT},
            [[name, category, count if count >= MIN_PATIENTS else few(count)] for name, category, count in unseen],
        )

    @cached_property
    def _profile(self) -> Profile:
        """Of the inputs that the model reads."""
        values = variable_values(self.arrays, self._rows, self.spec)
        return profile({name: column for name, column in values.items() if self._is_read(name)})

    @cached_property
    def _unseen(self) -> pl.DataFrame:
        """The `name` and `category` of each `patient_id`'s static values that the model reads as missing."""
        static = self.spec.static
        columns = {name: place for place, name in enumerate(static.categories) if name not in static.numbers}
        unseen = [pl.DataFrame(schema=dict.fromkeys(("name", "category", "patient_id"), pl.String))]
        if not (columns and self._reads_fields) or self.arrays["categories"][:, list(columns.values())].all():
            return unseen[0]

        first_row = 0
        for part in parts(self.store, self.samples):
            values = static.spelled(known(self.store, part, "static"))
            places = looked_up(values["name"], columns, -1, pl.Int64).to_numpy()
            ids = self.arrays["categories"][first_row + values["sample"].to_numpy(), places]
            if (is_unseen := (places >= 0) & (ids == 0) & values["category"].is_not_null().to_numpy()).any():
                unseen.append(values.filter(is_unseen).select("name", "category", "patient_id"))
            first_row += part.height
        return pl.concat(unseen).unique() if len(unseen) > 1 else unseen[0]

    @property
    def _rows(self) -> Array:
        return np.arange(self.samples.height)

    @property
    def _reads_fields(self) -> bool:
        return self.spec.needs.static_fields

    def _is_read(self, name: str) -> bool:
        """An input that `train.init` has added is not one of the trained model's."""
        static = self.spec.static
        if name not in self.trained:
            return False
        return self._reads_fields or not (name in static.numbers or name in static.categories)

    def _absent(self) -> Iterator[str]:
        """A renamed variable or a forgotten table would otherwise pass for patients who were never measured."""
        count = self.samples.height
        with_unseen = set(self._unseen["name"])
        absent = []
        scarce = []
        for name, (share, _) in self._profile.items():
            usual = self.trained[name][0]
            if name in with_unseen:
                continue
            if not share and (1 - usual) ** count < LIKELY_ABSENCE:
                absent.append(name)
            elif count >= MIN_PATIENTS and share < usual - 0.3:
                scarce.append(f"{name} ({share:.0%} of the samples, and {usual:.0%} in training)")
        has_text = self.store.manifest.kept["notes"] or self.spec.text.history
        if self.spec.needs.notes and not (has_text and self.arrays.tokens.any()):
            absent.append("notes")
        if absent:
            yield f"No sample has {listed(absent)}, which the model was trained with. Check the names and the times."
        if scarce:
            yield f"These are recorded much less often than in training: {listed(scarce)}."

    def _unknown_categories(self) -> Iterator[str]:
        if self._unseen.is_empty():
            return
        everyone = self.samples["patient_id"].n_unique()
        for (name,), unseen in self._unseen.sort("name").group_by("name", maintain_order=True):
            counts = unseen["category"].value_counts(name="patients").sort("category")
            nameable = counts.filter(NAMEABLE)
            examples = f" ({listed(nameable['category'].to_list())})" if nameable.height else ""
            affected = f"{few(unseen['patient_id'].n_unique()).capitalize()} of {everyone:,} patients have"
            if everyone < MIN_PATIENTS:
                affected = "A patient has"
            yield f"{affected} a category of {name} that the model does not know{examples}, and reads as missing."

    def _other_values(self) -> Iterator[str]:
        """Where no unit is stated, another one shows only in the values."""
        values = amounts(self.arrays, self._rows, self.spec)
        far = []
        moved = []
        for name, column in values.items():
            if not self._is_read(name):
                continue
            present = column[~np.isnan(column)]
            if not len(present):
                continue
            usual = self.expected.ranges.get(name)
            if usual and (share := usual.is_far(present).mean()) >= FAR_SHARE + 3 * usual.far_share:
                far.append(f"{name} ({share:.0%} of its samples; trained on {usual.low:g} to {usual.high:g})")
            elif abs(shift := self._shift(name)) >= MOVED:
                moved.append(f"{name} ({shift:+.1f})")
        if far:
            yield f"Values lie far outside the training range, as another unit's would: {listed(far)}."
        if moved:
            yield f"Means have moved, by about this many standard deviations, as with another unit: {listed(moved)}."

    def _shift(self, name: str) -> float:
        _, before = self.trained.get(name, (0, None))
        _, now = self._profile.get(name, (0, None))
        return 0 if before is None or now is None else now - before

    def _prediction_times(self) -> Iterator[str]:
        from_label_table = has_own_times(self.samples, self.task)
        hours = prediction_hours(self.samples)
        if self.expected.own_times and not from_label_table:
            yield (
                f"The model was trained at a label table's prediction times, and these are at {self.task.at[0]}. "
                "Give their own prediction times with --labels."
            )
        elif from_label_table and (usual := self.expected.prediction_hours):
            if usual.is_far(hours).mean() >= FAR_SHARE + 3 * usual.far_share:
                yield f"Some prediction times are far from training's: hours {usual.low:g} to {usual.high:g} of a stay."
        elif from_label_table and self.expected.own_times is False:
            trained = np.array([seconds(at) for at in self.task.at]) / 3600
            if other := int(((hours < trained.min() - 1) | (hours > trained.max() + 1)).sum()):
                yield f"The model predicts at {listed(self.task.at)}, and {other:,} samples are at other times."

    def _hours(self) -> Iterator[str]:
        """A stay that has not reached its prediction time looks like one in which nothing more was measured."""
        if not (self.spec.needs.reads("temporal_table") or self.spec.needs.temporal_notes):
            return
        grid = self.spec.grid
        count = self.samples.height
        step = grid.step_seconds / 3600
        usual = step * grid.window_steps if self.expected.quiet_hours is None else self.expected.quiet_hours
        longest = usual + step
        if self.samples["discharged"].has_nulls() and (end := _last_time(self.store)):
            lacking = (self.samples["cutoff"] - end).dt.total_seconds().fill_null(0).to_numpy() / 3600
            if early := int((lacking > longest).sum()):
                yield (
                    f"The data end up to {lacking.max():,.0f} hours before the prediction time of {early:,} of "
                    f"{count:,} samples. They are scored as if nothing was measured in those hours."
                )
                return
        if self.expected.quiet_hours is not None:
            quiet = int((quiet_hours(self.arrays, self._rows, self.spec) > longest).sum())
            if 2 * quiet > count:
                yield (
                    f"{quiet:,} of {count:,} samples have nothing recorded in the {longest:g} hours before their "
                    "prediction time, as nine in ten had in training. Do the files hold all of each stay's hours?"
                )

    def _clock(self) -> Iterator[str]:
        manifest = self.store.manifest
        trained = self.expected.timezone
        if trained and manifest.timezone not in (None, trained):
            yield (
                f"These times are read in the zone {manifest.timezone}, and the model's were in {trained}. "
                "If the hospital is the same, set `timezone` in the mapping: it decides when a day ends."
            )


def _last_time(store: Store) -> datetime | None:
    """The latest time of anything in the store. Its files were exported no earlier."""
    times = [store.stays[name].max() for name in ("admitted", "discharged")]
    times += store.last_known()
    return max((time for time in times if isinstance(time, datetime)), default=None)
