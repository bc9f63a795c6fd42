"""The tasks. Each says which samples are eligible and what their label is.

Recipes ask them too, so they work on the frames that they are given, and import nothing heavy.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

from chartfuse.data.base.durations import as_timedelta, seconds
from chartfuse.data.base.errors import InputError
from chartfuse.data.tasks import disposition_words

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.store import Store
    from chartfuse.data.tasks.settings import Kind, TaskSettings
    from chartfuse.data.traits import Traits

type Reasons = dict[str, pl.Series]
"""For each reason, the samples to which it applies. A sample is counted under the first."""

DEATH_WORDS = ("died", "dead", "deceased", "expired", "passed away", "time of death", "死亡", "去世", "病故")
NO_DISCHARGES = "the store has no discharge times. Give the export a `discharged` column, and prepare it again"


class Task:
    kind: ClassVar[Kind] = "binary"
    """Of its outcome. A label table has its own."""
    adapts: ClassVar[bool] = False
    """Whether `adapt` runs it, on the notes alone."""
    predicts: ClassVar[bool] = True
    """Whether its run leaves a model, predictions and a report."""
    has_label_table: ClassVar[bool] = False
    labels_are_diagnoses: ClassVar[bool] = False
    labels_are_in_store: ClassVar[bool] = False
    """Whether its labels, and their kind, are those of a table's label column."""
    hidden_share: ClassVar[float] = 0
    """Of the measurements, which are hidden so that filling can be scored on them."""
    why_no_label: ClassVar[str] = "no label"
    needs_diagnosis: ClassVar[bool] = True
    """Whether it leaves out a NEISS case that has no diagnosis, or no marker at which to cut it from the narrative."""
    is_followed_up: ClassVar[bool] = False
    """Whether its samples need the columns of `follow_up`."""
    at_discharge: ClassVar[bool] = False
    """Whether it predicts what follows a stay, from the whole of it."""
    warns: ClassVar[bool] = False
    """Whether it is an early warning, which is scored over all its prediction times together, and by patient."""
    counts_events: ClassVar[bool] = False
    """Whether it is refused where too few training patients have the outcome, or lack it."""
    event_words: ClassVar[tuple[str, ...]] = DEATH_WORDS
    """In which a note would state a yes-or-no outcome. The audit looks for them."""
    note_cuts: ClassVar[tuple[str, ...]] = ()
    """Patterns of what is cut from every note, as `FeatureSpec.note_cuts`."""

    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings

    @property
    def subject(self) -> str:
        """What a report says that the model predicts."""
        return self.settings.name

    @property
    def when(self) -> str:
        """When a report says that it predicts."""
        at = self.settings.at
        times = ", ".join(at) if len(at) <= 4 else f"{len(at)} times from {at[0]} to {at[-1]}"
        return f"{times} after {self.settings.anchor}"

    @property
    def span(self) -> int:
        """The seconds before the prediction time that a series covers in its finest steps, by default."""
        return max(map(seconds, self.settings.at))

    def check_times(self) -> None:
        """Raise `ValueError` if the prediction times would let the inputs decide the label."""

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        """Why none of a store's stays can have a label. That stops training and scoring, but not predicting."""
        return None

    def cautions(self, store: Store) -> Iterator[str]:
        """What the labels of a store's stays cannot take into account."""
        yield from ()

    def labels(self, stays: pl.DataFrame) -> pl.Series | float | None:
        """Each sample's label, or one for all. None is unknown."""
        return None

    def further_columns(self, samples: pl.DataFrame) -> dict[str, pl.Series]:
        """What its scores need of the labelled samples, besides the label."""
        return {}

    def not_predicted(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        """The samples for which there is nothing to predict, as is known at their prediction time."""
        return {}

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        """The samples that are predicted, but have no label whatever `labels` says."""
        return {}

    def condition(self, samples: pl.DataFrame) -> tuple[pl.Series, str] | None:
        """If not all samples are eligible: which are, and why the others are not."""
        return None


class Mortality(Task):
    subject = "death in hospital"
    why_no_label = "no label (`died` is empty)"

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return stays["died"]


class LongStay(Task):
    why_no_label = "no label (`discharged` is empty)"

    @property
    def subject(self) -> str:
        return f"a stay of more than {self.settings.long_stay}"

    def check_times(self) -> None:
        latest = max(self.settings.at, key=seconds)
        if seconds(latest) >= seconds(self.settings.long_stay):
            raise ValueError(
                f"every stay that is ongoing at {latest} is longer than {self.settings.long_stay}, so the "
                "inputs would decide the label. Predict earlier, or set task.retrospective=true (the paper's protocol)"
            )

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return stays["discharged"] > self._long_from(stays)

    def condition(self, samples: pl.DataFrame) -> tuple[pl.Series, str] | None:
        if self.settings.retrospective:
            return None
        return samples["cutoff"] < self._long_from(samples), "already a long stay at the prediction time"

    def _long_from(self, stays: pl.DataFrame) -> pl.Series:
        return stays["admitted"] + as_timedelta(self.settings.long_stay)


class Diagnosis(Task):
    kind = "multiclass"
    subject = "the diagnosis"
    labels_are_diagnoses = True

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return stays["diagnoses"].list.first()


class Disposition(Task):
    subject = "admission, transfer, observation or death, against treatment and release"
    why_no_label = "no label (the disposition is empty or unknown)"
    needs_diagnosis = False
    counts_events = True
    event_words = ("admitted", "admit", "transferred", "transfered", "hospitalized", "observation", "died", "deceased")
    note_cuts = disposition_words.CUTS

    LABELS: ClassVar = {"released": 0, "transferred": 1, "admitted": 1, "held": 1, "died": 1}
    MOST_UNREADABLE = 0.01

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        if not traits.narrative:
            return "task.name=disposition is for a store made by `chartfuse prepare neiss`."
        if "disposition" not in stays.columns:
            return "This store was prepared before dispositions were kept. Prepare it again, from the same files."
        if not (stated := stays["disposition"].count()):
            return "These cases have no dispositions. Prepare files with that column, or give --map disposition=HEADER."
        if (unreadable := int((stays["disposition"] == "unreadable").sum())) > self.MOST_UNREADABLE * stated:
            return (
                f"{unreadable:,} of the {stated:,} dispositions are no NEISS code or known label. "
                "Give the codes, or add the NEISS_FMT table to the paths, and prepare again."
            )
        return None

    def labels(self, stays: pl.DataFrame) -> pl.Series | None:
        if "disposition" not in stays.columns:
            return None
        return stays["disposition"].replace_strict(self.LABELS, default=None)

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        if "disposition" not in samples.columns:
            return {}
        return {"left without being seen, so that no one decided": samples["disposition"] == "left"}


class Readmission(Task):
    """To any of the data's hospitals, for any cause."""

    is_followed_up = True
    at_discharge = True
    counts_events = True
    event_words = ("readmitted", "readmission", "再入院")
    when = "at discharge"
    span = seconds("48h")

    @property
    def subject(self) -> str:
        event = "readmission or death" if self.settings.or_death else "readmission"
        return f"{event} within {self.settings.within} of discharge"

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        if traits.undated:
            return (
                "Readmission needs the time between a patient's stays, and the end of the data. These stays have "
                "offsets and no dates, which tell neither. Give your own labels with task.name=labels task.labels=FILE."
            )
        if not stays["discharged"].count():
            return f"Readmission counts from discharge, and {NO_DISCHARGES}."
        if not stays["died"].count():
            return (
                "Readmission leaves out deaths in hospital, and the store does not tell them. "
                "Give the export a `died` column, of zeros if it holds only survivors, and prepare it again."
            )
        if self.settings.or_death and not self._has_dates_of_death(stays):
            return "task.or_death=true needs deaths after discharge. Prepare the store again, with its dates of death."
        return None

    def cautions(self, store: Store) -> Iterator[str]:
        traits = store.manifest.traits
        if traits.shifted_dates:
            yield (
                f"The dates of {traits.title} are shifted for each patient, so the end of the data cannot be found. "
                f"A discharge in its last {self.settings.within} counts as not readmitted, unless it was."
            )
        if not self._has_dates_of_death(store.stays):
            yield (
                "The store has no dates of death, so a patient who died after discharge counts as not readmitted. "
                "If the files have them (MIMIC's dod, an export's date_of_death), prepare it again."
            )

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        is_readmitted = self._in_window(stays, "readmitted")
        return is_readmitted | self._in_window(stays, "died_on") if self.settings.or_death else is_readmitted

    def not_predicted(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        return {"died in hospital": samples["died"]}

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        within = self.settings.within
        reasons = {
            "went on in another stay, as by a transfer": samples["transferred"],
            "died in hospital": ~samples["survived"],
            Mortality.why_no_label: samples["survived"].is_null(),
        }
        if not traits.shifted_dates:  # those who did come back go too, or they would be too many among the rest
            is_late = self._window_end(samples) > samples["last_admission"]
            reasons[f"discharged within {within} of the end of the data"] = is_late
        is_dead = self._in_window(samples, "died_on") & ~self.labels(samples)
        return reasons | {f"died within {within} of discharge, and was not readmitted": is_dead}

    def _window_end(self, samples: pl.DataFrame) -> pl.Series:
        return samples["discharged"] + self.settings.window

    def _in_window(self, samples: pl.DataFrame, time: str) -> pl.Series:
        return (samples[time] <= self._window_end(samples)).fill_null(False)

    @staticmethod
    def _has_dates_of_death(stays: pl.DataFrame) -> bool:
        return "date_of_death" in stays.columns and stays["date_of_death"].count() > 0


class EarlyWarning(Task):
    """Whether an event falls within `task.within` of each prediction time. A stay that ends without it has none."""

    is_followed_up = True
    warns = True
    counts_events = True

    def event_times(self, samples: pl.DataFrame) -> pl.Series:
        raise NotImplementedError

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        if not stays["discharged"].count():
            return f"task.within needs to know when each stay ended, and {NO_DISCHARGES}."
        return None

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return (self.event_times(stays) <= self._window_end(stays)).fill_null(False)

    def further_columns(self, samples: pl.DataFrame) -> dict[str, pl.Series]:
        hours = (self.event_times(samples) - samples["cutoff"]).dt.total_seconds() / 3600
        return {"hours_to_event": hours.set(samples["label"].ne_missing(1), None)}

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        window_end = self._window_end(samples)
        is_over = (window_end <= samples["last_admission"]) | (window_end <= samples["last_discharge"])
        is_over = is_over.fill_null(False) & (not traits.undated and not traits.shifted_dates)
        is_open = samples["discharged"].is_null() & self.event_times(samples).is_null() & ~is_over
        return {f"not discharged, and the data may end within {self.settings.within} of the prediction time": is_open}

    def _window_end(self, samples: pl.DataFrame) -> pl.Series:
        return samples["cutoff"] + self.settings.window


class DeathWithin(EarlyWarning):
    """A stay that ends in death ends at the time of death."""

    @property
    def subject(self) -> str:
        return f"death in hospital within {self.settings.within}"

    def event_times(self, samples: pl.DataFrame) -> pl.Series:
        return samples["discharged"].set(samples["died"].ne_missing(True), None)

    def obstacle(self, stays: pl.DataFrame, traits: Traits) -> str | None:
        deaths = self.event_times(stays).drop_nulls()
        have_only_dates = len(deaths) > 1 and not traits.undated and (deaths == deaths.dt.truncate("1d")).all()
        if have_only_dates and self.settings.window < timedelta(days=1):
            return f"The deaths have a date and no hour, so task.within={self.settings.within} is too short. Set 24h."
        return super().obstacle(stays, traits)

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        return {
            "died at an unknown time (`discharged` is empty)": samples["died"] & samples["discharged"].is_null(),
            Mortality.why_no_label: samples["died"].is_null() & (samples["discharged"] <= self._window_end(samples)),
            **super().not_labelled(samples, traits),
        }


class EventWithin(EarlyWarning):
    """The label table gives each stay's `event_time`, which is empty for a stay without the event."""

    has_label_table = True
    needs_diagnosis = False

    @property
    def subject(self) -> str:
        return f"the label table's event within {self.settings.within}"

    def event_times(self, samples: pl.DataFrame) -> pl.Series:
        return samples["event_time"]

    def not_predicted(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        return {"the event had happened by the prediction time": samples["event_time"] <= samples["cutoff"]}

    def not_labelled(self, samples: pl.DataFrame, traits: Traits) -> Reasons:
        return {"not in the label table": samples["is_listed"].is_null(), **super().not_labelled(samples, traits)}


class LabelTable(Task):
    has_label_table = True
    needs_diagnosis = False

    @property
    def subject(self) -> str:
        return f"the label table's {' and '.join(self.settings.columns or ['label'])}"

    def labels(self, stays: pl.DataFrame) -> pl.Series | None:
        return stays["label"] if self.settings.labels else None


class LabelColumn(Task):
    subject = "the label column"
    labels_are_in_store = True

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return stays["label"]


class Imputation(Task):
    kind = "regression"
    predicts = False
    hidden_share = 0.2

    def labels(self, stays: pl.DataFrame) -> float:
        return 0.0  # its answers are among the measurements


class NextToken(Task):
    adapts = True
    predicts = False

    def labels(self, stays: pl.DataFrame) -> None:
        raise InputError("This recipe is for `adapt`, which predicts no label.")


TASKS: dict[str, type[Task]] = {
    "mortality": Mortality,
    "long-stay": LongStay,
    "readmission": Readmission,
    "diagnosis": Diagnosis,
    "disposition": Disposition,
    "labels": LabelTable,
    "column": LabelColumn,
    "imputation": Imputation,
    "next-token": NextToken,
}
TASKS_WITHIN: dict[str, type[Task]] = {"mortality": DeathWithin, "readmission": Readmission, "labels": EventWithin}
"""The tasks that take `task.within`, as they are with it."""
