"""The table of tasks, and those whose label is at hand in a stay or in a table."""

from typing import TYPE_CHECKING

from chartfuse.data.base.durations import as_timedelta, seconds
from chartfuse.data.base.errors import InputError
from chartfuse.data.tasks.disposition import Disposition
from chartfuse.data.tasks.early_warning import DeathWithin, EventWithin
from chartfuse.data.tasks.readmission import Readmission
from chartfuse.data.tasks.task import UNKNOWN_DEATH, Task

if TYPE_CHECKING:
    import polars as pl


class Mortality(Task):
    subject = "death in hospital"
    why_no_label = UNKNOWN_DEATH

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
