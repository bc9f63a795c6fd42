"""The kinds of outcome: how each one's labels are read, and what a model's outputs stand for.

`fusion/outcomes.py` has their losses, and `launch/scoring/outcomes.py` their predictions and metrics.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tasks.settings import Kind
from chartfuse.data.tasks.survival import check_events, fit_hazards
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target

LABEL = "label:"
"""Keeps a label column's name apart from those of a label table's keys."""

FIRST_MOMENT = 1e-4
"""Everyone's exposure at the start, so that an event at time 0 has a hazard too."""

type Rename = Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class TrainingLabels:
    samples: pl.DataFrame
    counts: dict[object, int]
    """Of each distinct label, in order."""
    cap_shifts: list[float]
    """For each of those, what must be added to its logit to undo a cap."""
    unit: str
    """The name of a survival time's follow-up."""
    horizons: list[float]


class Outcome(ABC):
    dtype: ClassVar[type[pl.DataType]]
    """Of a sample's `label`."""
    has_classes: ClassVar[bool] = False
    """Whether each sample is in one class, so that classes can be counted and capped."""
    is_amount: ClassVar[bool] = False
    is_event: ClassVar[bool] = False
    """Whether it is one thing that happens or does not."""
    is_timed: ClassVar[bool] = False
    """Whether each sample was `followed` for a time, which ended in an event if its label is 1."""
    takes_several_columns: ClassVar[bool] = False

    @property
    def counts_events(self) -> bool:
        """Whether a label of 1 is an event, and 0 is none."""
        return self.is_event or self.is_timed

    @abstractmethod
    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        """The labels in a label table's columns."""

    @abstractmethod
    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        """What the outputs will stand for. Anything that it leaves out is counted in `excluded`."""

    @abstractmethod
    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        """What the loss compares the outputs with."""

    def varies(self, samples: pl.DataFrame) -> bool:
        """Whether these samples' outcomes differ, so that there is something to learn or to score."""
        return samples["label"].n_unique() > 1

    def check(self, training: pl.DataFrame) -> None:
        """Refuse a training split for a reason of this kind's own."""
        return

    def names(self, labels: pl.Series) -> pl.Series:
        """All the names that the labels hold, with repeats."""
        return pl.Series(dtype=pl.String)

    def renamed(self, labels: pl.Series, rename: Rename) -> pl.Series:
        """The labels, with each name in them changed."""
        return labels

    def learnable(self, format: int) -> pl.Expr:
        """Whether enough training patients share a sample's label."""
        return pl.lit(True)

    def classes(self, target: Target) -> list[str] | list[int]:
        """The labels that a sample may have, if it `has_classes`."""
        return []

    def audited(self, labels: pl.Series, target: Target) -> list[Array]:
        """What no single feature should decide: each is the samples' classes by number, or their amounts."""
        return [labels.rank("dense").to_numpy().astype(int) - 1]


class Binary(Outcome):
    dtype = pl.Int8
    has_classes = True
    is_event = True

    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        return cells.flags(columns[0]).cast(pl.Int8)

    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        log_odds = math.log(training.counts[1] / training.counts[0])
        return Target(kind="binary", prior=[log_odds], shift=[training.cap_shifts[1] - training.cap_shifts[0]])

    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        return samples["label"].cast(pl.Float32).to_numpy()[:, None]

    def classes(self, target: Target) -> list[int]:
        return [0, 1]


class Multiclass(Outcome):
    dtype = pl.String
    has_classes = True

    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        """A class is its cell's text, so that `250.00` is not `250.0`, and `None` and `-` are classes."""
        if format == 1:
            return cells.ids(columns[0])
        classes = cells.words(columns[0]).str.replace(r"(\p{L}{2})\.$", "$1")  # a full stop after a word
        if classes.str.contains(r"^(0|-?[1-9]\d*)\.0$").all():  # pandas writes whole numbers so, once one is missing
            return classes.str.strip_suffix(".0")
        return classes

    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        log_shares = [math.log(count / training.samples.height) for count in training.counts.values()]
        classes = [str(label) for label in training.counts]
        return Target(kind="multiclass", classes=classes, prior=log_shares, shift=training.cap_shifts)

    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        """A class that the model does not have is -1."""
        numbers = {label: number for number, label in enumerate(target.classes)}
        encoded = samples["label"].cast(pl.String).replace_strict(numbers, default=-1, return_dtype=pl.Int64)
        return encoded.fill_null(-1).to_numpy()

    def names(self, labels: pl.Series) -> pl.Series:
        return labels

    def renamed(self, labels: pl.Series, rename: Rename) -> pl.Series:
        return rename(labels)

    def learnable(self, format: int) -> pl.Expr:
        trained = pl.col("split") == "train"
        patients = pl.col("patient_id") if format == 1 else pl.col("patient_id").filter(trained)
        return ((patients.n_unique() >= MIN_PATIENTS) & trained.any()).over("label")

    def classes(self, target: Target) -> list[str]:
        return target.classes


class Multilabel(Outcome):
    """A sample's label names those that hold, in one text: `aki;sepsis`."""

    dtype = pl.String
    takes_several_columns = True

    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        if len(columns) == 1:
            names = cells.filled(columns[0]).fill_null("").str.extract_all(r"[^;|,\s](?:[^;|,]*[^;|,\s])?")
            return names.list.unique().list.sort().list.join(LABEL_SEPARATOR)
        flags = pl.DataFrame([cells.flags(column) for column in sorted(columns)])
        holding = [
            pl.when(pl.nth(place)).then(pl.lit(column.removeprefix(LABEL)))
            for place, column in enumerate(flags.columns)
        ]
        label = pl.concat_str(holding, separator=LABEL_SEPARATOR, ignore_nulls=True)
        is_complete = pl.all_horizontal(pl.all().is_not_null())
        return flags.select(pl.when(is_complete).then(label)).to_series()

    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        holding = training.samples.select("patient_id", pl.col("label").str.split(LABEL_SEPARATOR))
        holding = holding.explode("label").unique().filter(pl.col("label") != "")
        patients = dict(holding["label"].value_counts().sort("label").iter_rows())
        names = [name for name, count in patients.items() if count >= MIN_PATIENTS]
        if not names:
            raise InputError(f"No label of this multilabel task holds for {MIN_PATIENTS} training patients.")
        if rare := len(patients) - len(names):
            excluded[f"labels (not samples) that fewer than {MIN_PATIENTS} training patients have"] = rare
        everyone = training.samples["patient_id"].n_unique()
        log_odds = [math.log(patients[name] / (everyone + 1 - patients[name])) for name in names]
        return Target(kind="multilabel", classes=names, prior=log_odds, shift=[0] * len(names))

    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        return holds(samples["label"], target).astype(np.float32)

    def names(self, labels: pl.Series) -> pl.Series:
        return labels.str.split(LABEL_SEPARATOR).explode()

    def renamed(self, labels: pl.Series, rename: Rename) -> pl.Series:
        names = labels.str.split(LABEL_SEPARATOR).to_frame("name").with_row_index("row").explode("name")
        names = names.with_columns(name=rename(names["name"]))
        joined = pl.col("name").unique().sort().str.join(LABEL_SEPARATOR)
        renamed = names.group_by("row", maintain_order=True).agg(joined)["name"]
        return renamed.set(labels.is_null(), None).alias(labels.name)

    def audited(self, labels: pl.Series, target: Target) -> list[Array]:
        return list(holds(labels, target).T.astype(np.int64))


class Regression(Outcome):
    dtype = pl.Float64
    is_amount = True

    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        return cells.numbers(columns[0])

    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        amounts = training.samples["label"].to_numpy()
        return Target(kind="regression", prior=[0], shift=[amounts.mean()], scale=amounts.std())

    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        amounts = samples["label"].cast(pl.Float64).to_numpy()[:, None]
        return np.asarray((amounts - target.shift) / target.scale, np.float32)

    def audited(self, labels: pl.Series, target: Target) -> list[Array]:
        return [labels.to_numpy()]


class Survival(Outcome):
    """The time to an event. Those whose follow-up ended without it are censored, and their label is 0."""

    dtype = pl.Int8
    is_timed = True

    def read(self, cells: Cells, columns: list[str], format: int) -> pl.Series:
        return cells.flags(columns[0], "Write 1 for the event, and 0 for the censored").cast(pl.Int8)

    def target(self, training: TrainingLabels, excluded: Counter[str]) -> Target:
        hazards = fit_hazards(training.samples, training.unit, training.horizons)
        zeros = [0.0] * len(hazards.starts)
        return Target(kind="survival", prior=zeros, shift=zeros, hazards=hazards)

    def encode(self, samples: pl.DataFrame, target: Target) -> Array:
        """The exposure in each interval, and then whether the event fell in each."""
        assert target.hazards
        followed = samples.get_column("followed", default=pl.zeros(samples.height, eager=True)).fill_null(0).to_numpy()
        exposures = target.hazards.exposures(followed)
        exposures[:, 0] += FIRST_MOMENT
        ends_there = target.hazards.interval_of(followed)[:, None] == np.arange(target.width)
        events = ends_there * samples["label"].fill_null(0).to_numpy()[:, None]
        return np.hstack([exposures, events], dtype=np.float32)

    def varies(self, samples: pl.DataFrame) -> bool:
        return bool(samples["label"].sum())

    def check(self, training: pl.DataFrame) -> None:
        check_events(training)


OUTCOMES: dict[Kind, Outcome] = {
    "binary": Binary(),
    "multiclass": Multiclass(),
    "multilabel": Multilabel(),
    "regression": Regression(),
    "survival": Survival(),
}


def truth_columns(samples: pl.DataFrame) -> list[str]:
    """Those that hold the samples' outcome. They travel together."""
    return [name for name in ("label", "followed") if name in samples.columns]


def holds(labels: pl.Series, target: Target) -> Array:
    """Which of a multilabel task's labels hold for each sample."""
    names = labels.cast(pl.String).fill_null("").str.split(LABEL_SEPARATOR)
    return np.column_stack([names.list.contains(name).to_numpy() for name in target.classes])
