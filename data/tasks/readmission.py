"""Whether a patient comes back after discharge."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from chartfuse.data.base.durations import seconds
from chartfuse.data.tasks.task import NO_DISCHARGES, UNKNOWN_DEATH, Reasons, Task

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.store import Store
    from chartfuse.data.traits import Traits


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
            UNKNOWN_DEATH: samples["survived"].is_null(),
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
