"""Follow-up: how it is read, and the intervals and horizons that a survival model takes from its training split."""

import math
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tasks.target import Hazards, in_words

MOST_INTERVALS = 12
FOLLOWED_SHARE = 0.1
"""Of the training patients, at least this share is followed to each default horizon."""
LEAST_FOLLOWED = 3 * MIN_PATIENTS
"""So that each fold has enough of them."""
DEFAULT_HORIZONS = 3
USUAL_HORIZONS = {
    "day": (1, 3, 7, 14, 30, 90, 180, 365, 1095, 1825, 3650, 7300),
    "week": (1, 2, 4, 12, 26, 52, 156, 260, 520),
    "month": (1, 3, 6, 12, 36, 60, 120, 240),
    "hour": (1, 6, 12, 24, 48, 72, 168, 336, 720),
}
"""By the unit that the follow-up's name states."""


def read_follow_up(cells: Cells, column: str, strict: bool = True) -> pl.Series:
    """A cell that is negative, or no number, is refused. If not `strict`, it is missing."""
    followed = cells.numbers(column, strict)
    is_negative = (followed < 0).fill_null(False)
    if strict:
        cells.refuse(column, is_negative, "follow-up cannot be negative. Mend or empty that cell")
    return followed.set(is_negative, None)


def names_no_event(header: str) -> bool:
    """In a column such as `censored` or `alive`, a 1 is likely to be no event."""
    return bool(re.search(r"censor|cnsr|alive|living|survived|删失|存活", header, re.IGNORECASE))


def check_events(training: pl.DataFrame) -> None:
    patients = _first_events(training)
    if len(patients) < MIN_PATIENTS:
        raise InputError(
            f"Too few events: a survival model needs {MIN_PATIENTS} training patients with the event, and there are "
            f"{len(patients)} among {training['patient_id'].n_unique():,}. Prepare more patients, or check that the "
            "label is 1 for the event and 0 for those who are censored."
        )
    if training["followed"].n_unique() < 2:
        raise InputError("Everyone has the same follow-up, so there is no time to predict. Predict the label alone.")


def fit_hazards(training: pl.DataFrame, unit: str, horizons: Sequence[float]) -> Hazards:
    """Intervals end at round numbers and each has many patients' events, so nothing here is one patient's time."""
    longest = longest_follow_up(training)
    for horizon in horizons:
        if (longest >= horizon).sum() < MIN_PATIENTS:
            raise InputError(
                f"task.horizons: under {MIN_PATIENTS} training patients are followed to {in_words(horizon)}. "
                f"Choose an earlier horizon, in the unit of the follow-up ({unit})."
            )

    starts = _interval_starts(_first_events(training), longest)
    unfitted = Hazards(unit=unit, starts=starts, rates=[1] * len(starts), horizons=list(dict.fromkeys(horizons)))
    followed = training["followed"].to_numpy()
    events = np.bincount(unfitted.interval_of(followed), training["label"].to_numpy(), len(starts))
    rates = events / unfitted.time_at_risk(followed).sum(axis=0)
    return unfitted.model_copy(update={"rates": rates.tolist()})


def longest_follow_up(samples: pl.DataFrame) -> Array:
    """One time for each patient."""
    return samples.group_by("patient_id").agg(pl.col("followed").max())["followed"].to_numpy()


def _first_events(samples: pl.DataFrame) -> Array:
    """One time for each patient with the event."""
    return samples.filter(label=1).group_by("patient_id").agg(pl.col("followed").min())["followed"].to_numpy()


def _interval_starts(first_events: Array, longest: Array) -> list[float]:
    least = max(MIN_PATIENTS, len(first_events) / MOST_INTERVALS)
    starts = [0.0]
    events_before = 0
    for time in _round_numbers((1, 1.5, 2, 3, 4, 5, 7)):
        events = int((first_events <= time).sum())
        if min(events - events_before, len(first_events) - events) >= least and (longest > time).any():
            starts.append(time)
            events_before = events
    return starts


def latest_horizon(training: pl.DataFrame) -> float:
    """The last time that enough patients are followed to. With too few patients, other checks refuse them."""
    longest = np.sort(longest_follow_up(training))
    return float(longest[-MIN_PATIENTS]) if len(longest) >= MIN_PATIENTS else math.inf


def default_horizons(samples: pl.DataFrame, unit: str, latest: float = math.inf) -> list[float]:
    """The last few usual times that enough patients are followed to, with the middle one first."""
    first_events = _first_events(samples)
    longest = np.sort(longest_follow_up(samples))
    followed = max(min(LEAST_FOLLOWED, len(longest) * 2 // 3), MIN_PATIENTS, round(FOLLOWED_SHARE * len(longest)))
    reach = min(longest[-followed], latest)
    usual = next((times for word, times in USUAL_HORIZONS.items() if word in unit.lower()), ())
    for times in (usual, _round_numbers((1, 3, 5))):
        if reached := [float(time) for time in times if time <= reach]:
            break
    else:
        raise InputError(f"Nearly all the follow-up ({unit}) is 0, so there is no time to predict.")

    eventful = [time for time in reached if (first_events <= time).sum() >= MIN_PATIENTS]
    horizons = eventful[-DEFAULT_HORIZONS:] or reached[-1:]
    return [horizons.pop(len(horizons) // 2), *horizons]


def _round_numbers(leading: Sequence[float]) -> list[float]:
    return [float(f"{digits}e{power}") for power in range(-4, 11) for digits in leading]
