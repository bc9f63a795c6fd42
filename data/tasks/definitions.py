"""The tasks. Each says which samples are eligible and what their label is.

Recipes ask them too, so they work on the frames that they are given, and import nothing heavy.
"""

from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

from chartfuse.data.base.durations import seconds
from chartfuse.data.base.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.data.tasks.settings import Kind, TaskSettings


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

    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings

    @property
    def subject(self) -> str:
        """What a report says that the model predicts."""
        return self.settings.name

    def check_times(self) -> None:
        """Raise `ValueError` if the prediction times would let the inputs decide the label."""

    def labels(self, stays: pl.DataFrame) -> pl.Series | float | None:
        """Each stay's label, or one for all. None is unknown."""
        return None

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
        return stays["admitted"] + timedelta(seconds=seconds(self.settings.long_stay))


class Diagnosis(Task):
    kind = "multiclass"
    subject = "the diagnosis"
    labels_are_diagnoses = True

    def labels(self, stays: pl.DataFrame) -> pl.Series:
        return stays["diagnoses"].list.first()


class LabelTable(Task):
    has_label_table = True

    @property
    def subject(self) -> str:
        return f"the label table's {' and '.join(self.settings.columns or ['label'])}"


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
    "diagnosis": Diagnosis,
    "labels": LabelTable,
    "column": LabelColumn,
    "imputation": Imputation,
    "next-token": NextToken,
}
