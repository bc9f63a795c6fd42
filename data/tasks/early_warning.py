"""Whether an event follows soon after each of many prediction times."""

from datetime import timedelta
from typing import TYPE_CHECKING

from chartfuse.data.tasks.task import NO_DISCHARGES, UNKNOWN_DEATH, Reasons, Task

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.traits import Traits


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
            UNKNOWN_DEATH: samples["died"].is_null() & (samples["discharged"] <= self._window_end(samples)),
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
