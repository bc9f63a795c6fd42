"""Settings for what is predicted, for whom, and how stays become features."""

import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from chartfuse.data.documents import OneOrTwo, Settings, Several

SPLITS = ("train", "validation", "test")
MIN_PATIENTS = 11
"""A saved model names no class, category or variable that fewer patients share."""
DISCHARGE = "discharge"
FORMAT = 2
"""Of the features. Format 1 tells spellings apart by case, and counts a class's patients in all splits."""
_UNITS = {"m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(duration: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?(min|[mhdw])", duration)):
        raise ValueError("write a duration with its unit, such as 30min, 48h or 14d")
    return round(float(match[1]) * _UNITS[match[2]])


def _positive(duration: str) -> str:
    if not seconds(duration):
        raise ValueError("it must be longer than zero")
    return duration


def _moment(moment: str) -> str:
    if moment != DISCHARGE:
        seconds(moment)
    return moment


Duration = Annotated[str, AfterValidator(_positive)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Kind = Literal["binary", "multiclass", "multilabel", "regression"]


class TaskSettings(Settings):
    name: Literal["mortality", "long-stay", "diagnosis", "labels", "imputation", "next-token"] = "mortality"
    """What to predict: death in hospital, a long stay, a stay's first diagnosis code, the table `task.labels`,
    measurements that are hidden from `series.fill` or, for `adapt`, the notes' next token."""
    at: Several[Annotated[str, AfterValidator(_moment)]] = Field(default=["48h"], min_length=1)
    """The prediction time after the anchor. A list gives several; the first gets the headline scores."""
    anchor: Literal["admission", "icu"] = "admission"
    """Times count from admission, or from the first ICU entry."""
    long_stay: Duration = "14d"
    """A stay is long if it lasts more than this, from admission."""
    retrospective: bool = False
    """The T-MAG paper's protocol: the whole stay is the input, and `at` is ignored. Its scores are not forecasts."""
    labels: Place | None = None
    """A label table, or a folder of them. Setting it makes the task `labels`."""
    columns: Several[str] | None = None
    """The label table's label column; several give a multilabel task. By default `label`, or MEDS's."""
    kind: Kind | None = None
    """The labels' kind. Needed only for whole numbers and for codes such as 250.00, which may be classes or amounts."""
    cohort: Literal["ami", "stroke"] | None = None
    """The T-MAG paper's cohorts, by ICD-10 and ICD-9 codes."""
    icd: Several[str] | None = None
    """Keep stays with a diagnosis code that starts with one of these."""
    min_age: float | None = None
    """Keep patients of at least this age."""
    max_age: float | None = None
    """Keep patients of at most this age."""
    units: Several[str] | None = None
    """Keep stays in these units."""
    cap: int | None = Field(default=None, ge=1)
    """Keep at most this many samples per class and year."""
    cap_splits: Literal["train", "all"] = "train"
    """Where the cap applies. With `train`, the logits are shifted back to the true class shares."""

    @model_validator(mode="before")
    @classmethod
    def _table_decides(cls, given: object) -> object:
        return {**given, "name": "labels"} if isinstance(given, dict) and given.get("labels") else given

    @model_validator(mode="after")
    def _inputs_do_not_decide_the_label(self) -> Self:
        if self.retrospective:
            return self
        if DISCHARGE in self.at:
            raise ValueError(
                "inputs that run to discharge give away how and when the stay ended. "
                "Choose a time such as task.at=48h, or set task.retrospective=true (the paper's protocol)"
            )
        if len({seconds(at) for at in self.at}) < len(self.at):
            raise ValueError("task.at names a time twice")
        if self.name == "long-stay" and max(map(seconds, self.at)) >= seconds(self.long_stay):
            raise ValueError(
                f"every stay that is ongoing at {max(self.at, key=seconds)} is longer than {self.long_stay}, so the "
                "inputs would decide the label. Predict earlier, or set task.retrospective=true (the paper's protocol)"
            )
        return self


class SplitSettings(Settings):
    by: Literal["random", "date", "hospital", "file"] | None = None
    """How patients are split. By default as `split.file` or the corpus says, and otherwise at random."""
    seed: int = 0
    """Decides the split, apart from `seed`."""
    validation: float = Field(default=0.1, gt=0, lt=1)
    """The share of patients that chooses the checkpoint."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """The share of patients that is scored once, at the end."""
    test_from: date | None = None
    """By date: the test period's first day, on the store's clock. By default, the last `test` share of patients."""
    test_hospitals: Several[str] | None = None
    """By hospital: the hospitals that make the test split."""
    file: Place | None = None
    """A table with `patient_id` and `split`."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no patients to train on")
        given = {"date": self.test_from, "hospital": self.test_hospitals, "file": self.file}
        if stray := [way for way, value in given.items() if value and way != (self.way or way)]:
            raise ValueError(f"it is asked to split both by {self.way} and by {stray[0]}")
        if self.way in ("hospital", "file") and not given[self.way]:
            raise ValueError(f"by={self.way} needs split.{'file' if self.way == 'file' else 'test_hospitals'}")
        return self

    @property
    def way(self) -> str | None:
        implied = "file" if self.file else "hospital" if self.test_hospitals else "date" if self.test_from else None
        return self.by or implied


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
    fill: Literal["mean", "carry", "interpolate", "contextual", "msda", "gain"] = "carry"
    """How a step without a measurement gets its value. The model is always told that it was not measured.
    `msda` and `gain` are networks, which train beside it."""
    donors: int = Field(default=5, ge=1)
    """Contextual filling averages this many of the most similar donors."""
    max_variables: int = Field(default=256, ge=1, le=10_000)
    """Keep the variables that most training patients have. The others' measurements are counted as left out."""

    @model_validator(mode="after")
    def _windows_hold_whole_steps(self) -> Self:
        if seconds(self.window) % seconds(self.step):
            raise ValueError(f"a window of {self.window} is not a whole number of {self.step} steps")
        return self


class ChunkSettings(Settings):
    chunk_tokens: int = Field(default=256, ge=16)
    """The longest chunk that the LM reads at once. A smaller context of the LM lowers it."""
    max_chunks: int | None = Field(default=None, ge=1)
    """Read only this many chunks of each note. The tokens left out are counted."""
    lowercase: bool = False
    """Lower the notes' case. Text in capitals then takes far fewer tokens."""
    fields: Several[str] | None = None
    """The static fields that hybrid fusion writes before the text, in order. By default, all."""
    static_kinds: Several[str] | None = None
    """The kinds of note that count as static. By default, a stay's first note does."""
    first_of_day: bool = False
    """Of the other notes, read only each day's first, as the T-MAG paper does."""
    dictionary: Place | None = None
    """A jieba user dictionary. Its Chinese terms are not cut between chunks."""
    glossary: Place | None = None
    """A file of terms, one meaning on each line, with `|` between terms that share it. jieba's format is read too."""
    add_tokens: bool = True
    """Give the glossary's terms tokens of their own, unless an adapter brings its tokens."""


class AugmentSettings(Settings):
    swaps: float = Field(default=0, ge=0, le=1)
    """The chance that a glossary's term is swapped for another of the same meaning."""
    reorder: float = Field(default=0, ge=0, le=1)
    """The chance that a note's sections are shuffled."""
    copies: int = Field(default=3, ge=1, le=50)
    """How many changed copies each training sample has. Epochs take them and the original in turn."""

    @property
    def extra(self) -> int:
        return self.copies if self.swaps or self.reorder else 0


@dataclass(frozen=True)
class Needs:
    """The inputs that a model reads."""

    static_table: bool = False
    static_notes: bool = False
    temporal_table: bool = False
    temporal_notes: bool = False
    words: bool = False
    """Whether the static fields are written before the text."""
    encoder: Literal["lm", "paper", "counts"] = "lm"
    hidden: float = 0
    """The share of measurements to hide, so that filling can be scored on them."""

    @property
    def lm(self) -> bool:
        return self.notes and self.encoder == "lm"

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
