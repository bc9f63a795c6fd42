"""Settings for what is predicted, and for whom."""

import re
from datetime import date, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from chartfuse.data.base.documents import Place, Settings, Several
from chartfuse.data.base.durations import Duration, as_timedelta, seconds
from chartfuse.data.tasks.definitions import TASKS, TASKS_WITHIN
from chartfuse.data.tasks.task import Task

SPLITS = ("train", "validation", "test")
DISCHARGE = "discharge"
FORMAT = 2
"""Of a cohort and its features. Format 1 tells spellings apart by case, and counts a class's patients in all splits."""
Kind = Literal["binary", "multiclass", "multilabel", "regression", "survival"]


TaskName = Literal[
    "mortality", "long-stay", "readmission", "diagnosis", "disposition", "labels", "column", "imputation", "next-token"
]
MOST_TIMES = 2000


def _spelled_out(times: object) -> object:
    """`every 6h up to 1d` is 6h, 12h, 18h and 24h."""
    if not (isinstance(times, str) and times.startswith("every")):
        return times
    if not (match := re.fullmatch(r"every (.+?)(?: from (.+?))? up to (.+)", times)):
        raise ValueError("write it as `every 6h up to 7d` or `every 6h from 12h up to 7d`, in quotes on a command line")
    step = seconds(match[1])
    moments = range(seconds(match[2] or match[1]), seconds(match[3]) + 1, step or 1)
    if not step or step % 60 or moments.start % 60 or not 1 <= len(moments) <= MOST_TIMES:
        raise ValueError(f"it must give from 1 to {MOST_TIMES:,} times, in whole minutes")
    return [f"{moment // 60}min" if moment % 3600 else f"{moment // 3600}h" for moment in moments]


def _moment(moment: str) -> str:
    if moment != DISCHARGE:
        seconds(moment)
    return moment


class TaskSettings(Settings):
    name: TaskName = "mortality"
    """What to predict: death in hospital, a long stay, readmission, a stay's first diagnosis code, a NEISS case's
    disposition, the table `task.labels`, the label column of `prepare table`, measurements that are hidden from
    `series.fill` or, for `adapt`, the notes' next token."""
    at: Annotated[Several[Annotated[str, AfterValidator(_moment)]], BeforeValidator(_spelled_out)] = Field(
        default=["48h"], min_length=1
    )
    """The prediction time after the anchor. A list, or `every 6h up to 7d`, gives several; without `task.within`, the
    first gets the headline scores. Readmission is always predicted at discharge."""
    within: Duration | None = None
    """The label is whether the event falls within this long of the prediction time: death in hospital, the
    `event_time` of `task.labels`, or readmission, for which it is 30d unless set."""
    anchor: Literal["admission", "icu"] = "admission"
    """Times count from admission, or from the first ICU entry."""
    long_stay: Duration = "14d"
    """A stay is long if it lasts more than this, from admission."""
    transfer_gap: Duration = "6h"
    """A stay that begins within this long of the patient's last discharge is a transfer, and no readmission."""
    or_death: bool = False
    """A death after discharge counts as a readmission. Otherwise a patient who dies without one is left out."""
    retrospective: bool = False
    """The T-MAG paper's protocol: the whole stay is the input, and `at` is ignored. Its scores are not forecasts."""
    labels: Place | None = None
    """A label table, or a folder of them. Setting it makes the task `labels`."""
    columns: Several[str] | None = None
    """The label table's label column; several give a multilabel task. By default `label`, or MEDS's."""
    kind: Kind | None = None
    """The labels' kind. Needed only for whole numbers and for codes such as 250.00, which may be classes or amounts."""
    followed: str | None = None
    """The label table's column of the time from the prediction to the event, or to the end of follow-up, in any one
    unit. It makes the outcome a survival time, whose label is 1 for the event and 0 for the censored."""
    followed_until: str | None = None
    """In place of `followed`, the label table's column of when that was. Follow-up is then in days from each prediction
    time."""
    horizons: Several[Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    """The times at which survival is predicted, in the unit of the follow-up. The first is that of `risk` and of the
    headline scores. By default, up to three usual times that a tenth of the training patients are followed to."""
    cohort: Literal["ami", "stroke"] | None = None
    """The T-MAG paper's cohorts, by ICD-10 and ICD-9 codes."""
    icd: Several[str] | None = None
    """Keep stays with a diagnosis code that starts with one of these. `icd9:V58` or `icd10:E87` states its version."""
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
    def _implied(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if given.get("name") == "readmission":
            if given.get("labels"):
                raise ValueError("readmission takes its labels from the stays. For a table, train task.name=labels")
            return {**given, "at": [DISCHARGE], "within": given.get("within") or "30d"}
        return {**given, "name": "labels"} if given.get("labels") else given

    @model_validator(mode="after")
    def _has_an_event_in_time(self) -> Self:
        if self.within and self.name not in TASKS_WITHIN:
            raise ValueError(f"task.within is for {', '.join(TASKS_WITHIN)}, and not for {self.name}")
        if self.within and self.retrospective:
            raise ValueError("task.within counts from a prediction time, and task.retrospective=true has none")
        if self.or_death and self.name != "readmission":
            raise ValueError("task.or_death is for task.name=readmission")
        return self

    @model_validator(mode="after")
    def _inputs_do_not_decide_the_label(self) -> Self:
        if self.retrospective or self.definition.at_discharge:
            return self
        if DISCHARGE in self.at:
            raise ValueError(
                "inputs that run to discharge give away how and when the stay ended. "
                "Choose a time such as task.at=48h, or set task.retrospective=true (the paper's protocol)"
            )
        if len({seconds(at) for at in self.at}) < len(self.at):
            raise ValueError("task.at names a time twice")
        self.definition.check_times()
        return self

    @property
    def definition(self) -> Task:
        return (TASKS_WITHIN if self.within else TASKS)[self.name](self)

    @property
    def window(self) -> timedelta:
        return as_timedelta(self.within or "0h")


class SplitSettings(Settings):
    by: Literal["random", "date", "hospital", "file"] | None = None
    """How patients are split. By default as `split.file` or the corpus says, or by a table's `--site` or else its
    `--time`, and otherwise at random."""
    seed: int = 0
    """Decides the split, apart from `seed`."""
    validation: float = Field(default=0.1, gt=0, lt=1)
    """The share of patients that chooses the checkpoint."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """The share of patients that is scored once, at the end."""
    test_from: date | None = None
    """By date: the test period's first day, on the store's clock or, for MIMIC-IV, in real years. By default, the last
    `test` share of patients."""
    validation_from: date | None = None
    """By date: the validation period's first day. By default, the last `validation` share before the test period;
    for MIMIC-IV, that share of all the patients before it."""
    test_hospitals: Several[str] | None = None
    """By hospital: the hospitals that make the test split. By default, some that hold about the `test` share."""
    validation_hospitals: Several[str] | None = None
    """By hospital: those that make the validation split. By default, some that hold about the `validation` share; but
    beside `test_hospitals`, in a corpus other than a table, that share of the other hospitals' patients."""
    file: Place | None = None
    """A table with `patient_id` and `split`."""
    folds: int | None = Field(default=None, ge=2)
    """Cross-validate in this many folds, by patient or by hospital, and make `model/` from everyone. `test` is then
    not used, and `validation` is a share of each fold's own training patients."""
    fold: int | None = Field(default=None, ge=1)
    """Only the fit that holds out this one of the `folds`. A cross-validated run sets it for each."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.validation + self.test >= 1 and not self.folds:
            raise ValueError("validation and test leave no patients to train on")
        for way in self._stated_ways:
            if way != self.way:
                raise ValueError(f"it is asked to split both by {self.way} and by {way}")
        if self.validation_from and self.test_from and self.validation_from >= self.test_from:
            raise ValueError("validation_from must be before test_from")
        if both := set(self.test_hospitals or ()) & set(self.validation_hospitals or ()):
            raise ValueError(f"the hospital {min(both)} is both in test_hospitals and in validation_hospitals")
        if self.way == "file" and not self.file:
            raise ValueError("by=file needs split.file")
        return self

    @model_validator(mode="after")
    def _folds_decide_the_test_split(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError(f"fold={self.fold} needs split.folds of at least that many")
        if self.folds and self.way in ("date", "file"):
            raise ValueError(f"folds are by patient or by hospital, not by {self.way}. Leave out one or the other")
        if self.folds and self._stated_ways:
            raise ValueError("folds hold out every hospital in turn. Set split.by=hospital, and name none")
        return self

    @property
    def fold_numbers(self) -> range:
        """The folds that a run with these settings holds. A fold's own run holds none."""
        return range(1, self.folds + 1) if self.folds and not self.fold else range(0)

    @property
    def way(self) -> str | None:
        return self.by or next(iter(self._stated_ways), None)

    @property
    def _stated_ways(self) -> list[str]:
        given = {
            "file": self.file,
            "hospital": self.test_hospitals or self.validation_hospitals,
            "date": self.test_from or self.validation_from,
        }
        return [way for way, value in given.items() if value]
