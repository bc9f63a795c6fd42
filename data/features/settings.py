"""Settings for how stays become features."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from chartfuse.data.base.documents import OneOrTwo, Settings
from chartfuse.data.base.durations import Duration, seconds
from chartfuse.data.tasks.settings import FORMAT, SplitSettings, TaskSettings
from chartfuse.data.text.settings import AugmentSettings, ChunkSettings


class StaticSettings(Settings):
    ranges: dict[str, OneOrTwo] = {}  # noqa: RUF012
    """Reference ranges, such as `{age: [60], temperature: [36.1, 37.2]}`. Each adds a low, normal or high category."""


class SeriesSettings(Settings):
    step: Duration = "1h"
    """Measurements and notes are gathered into steps of this length."""
    window: Duration = "6h"
    """A whole number of steps, which one LSTM pass reads."""
    windows: int | None = Field(default=None, ge=1)
    """How many windows there are. By default, enough for the latest `task.at`, after ever wider ones for a longer
    history before a label table's prediction times."""
    history: Duration | None = None
    """Add ever wider windows before those, until they reach this far back from the prediction time, such as `3650d`."""
    fill: Literal["mean", "carry", "interpolate", "contextual", "msda", "gain"] = "carry"
    """How a step without a measurement gets its value. The model is always told that it was not measured.
    `msda` and `gain` are networks, which train beside it."""
    donors: int = Field(default=5, ge=1)
    """Contextual filling averages this many of the most similar donors."""
    max_variables: int = Field(default=256, ge=1, le=10_000)
    """Keep the variables that most training patients have. The others' measurements are counted as left out."""
    max_codes: int = Field(default=8192, ge=0, le=100_000)
    """Of the events without a value, such as diagnoses and drugs, keep the codes that most training patients have."""

    @model_validator(mode="after")
    def _windows_hold_whole_steps(self) -> Self:
        if seconds(self.window) % seconds(self.step):
            raise ValueError(f"a window of {self.window} is not a whole number of {self.step} steps")
        return self


@dataclass(frozen=True)
class Needs:
    """The inputs that a model reads."""

    static_table: bool = False
    static_notes: bool = False
    temporal_table: bool = False
    temporal_notes: bool = False
    codes: bool = False
    """Events without a value. Settings count them in the temporal table, which here is the measurements alone."""
    words: bool = False
    """Whether the static fields are written before the text."""
    encoder: Literal["lm", "paper", "counts"] = "lm"
    hidden: float = 0
    """The share of measurements to hide, so that filling can be scored on them."""

    def reads(self, modality: str) -> bool:
        return getattr(self, modality) or (self.codes and modality == "temporal_table")

    @property
    def lm(self) -> bool:
        return self.notes and self.encoder == "lm"

    @property
    def static_fields(self) -> bool:
        """As a table, or as words."""
        return self.static_table or self.words

    @property
    def notes(self) -> bool:
        return self.static_notes or self.temporal_notes


class FeatureSettings(Settings):
    """All the settings that decide the features."""

    task: TaskSettings
    split: SplitSettings
    static: StaticSettings
    series: SeriesSettings
    text: ChunkSettings
    needs: Needs
    augment: AugmentSettings
    seed: int
    """Of the augmentation, if there is any."""
    format: int = FORMAT
    """A run that was begun in an earlier format keeps its cohort and features, which its checkpoints fit."""
