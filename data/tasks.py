"""A task turns stays into samples: who is eligible, when the prediction is made, and the label."""

import math
from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from chartfuse.data.errors import InputError
from chartfuse.data.settings import MIN_PATIENTS, SPLITS, SplitSettings, TaskSettings
from chartfuse.data.splits import split_stays
from chartfuse.data.store import Store
from chartfuse.data.target import Target

SAMPLE_COLUMNS = ("row", "id", "patient_id", "at", "split", "label", "unscorable")


@dataclass
class Cohort:
    """Samples in the store's order, and how many were left out for each reason."""

    samples: pl.DataFrame
    excluded: Counter[str] = field(default_factory=Counter)

    def keep(self, wanted: pl.Expr, reason: str | pl.Expr) -> None:
        wanted = wanted.fill_null(False)
        reasons = self.samples.filter(~wanted).with_columns(why=pl.lit(reason) if isinstance(reason, str) else reason)
        self.excluded.update(dict(reasons["why"].value_counts().sort("why").iter_rows()))
        self.samples = self.samples.filter(wanted)

    def keep_scorable(self) -> None:
        self.keep(pl.col("unscorable").is_null(), pl.col("unscorable"))


def draw_samples(stays: pl.DataFrame, task: TaskSettings) -> Cohort:
    """Every sample that can be predicted, with or without a label."""
    return Cohort(stays.with_columns(at=pl.lit("0h"), label=pl.col("diagnoses").list.first()))


def training_cohort(store: Store, task: TaskSettings, split: SplitSettings) -> tuple[Cohort, Target]:
    cohort = draw_samples(split_stays(store, split), task)
    cohort.keep_scorable()
    trained = (pl.col("split") == "train").sum().over("label") > 0
    common = (pl.col("patient_id").n_unique().over("label") >= MIN_PATIENTS) & trained
    cohort.keep(common, pl.format(f"class {{}} is too rare to split (under {MIN_PATIENTS} patients)", "label"))
    before = _training_counts(cohort)
    if task.cap:
        cohort.keep(_under_cap(task), f"over the cap of {task.cap:,} per class and year")
    after = _training_counts(cohort)
    _check_trainable(cohort, after, store, split)
    shift = [math.log(before[label] / count) if task.cap_splits == "train" else 0.0 for label, count in after.items()]
    return cohort, Target(kind="multiclass", classes=list(after), shift=shift)


def _under_cap(task: TaskSettings) -> pl.Expr:
    """Every n-th case in the order that decided the split, so that the splits keep their shares."""
    train_only = task.cap_splits == "train"
    group = [pl.col("label"), pl.col("admitted").dt.year(), *([pl.col("split")] if train_only else [])]
    rank, size = pl.col("draw").rank("ordinal").over(group).cast(pl.Int64), pl.len().over(group)
    kept = rank * task.cap // size > (rank - 1) * task.cap // size
    return kept | (pl.col("split") != "train") if train_only else kept


def _training_counts(cohort: Cohort) -> dict[str, int]:
    return dict(cohort.samples.filter(split="train")["label"].value_counts().sort("label").iter_rows())


def _check_trainable(cohort: Cohort, counts: dict[str, int], store: Store, split: SplitSettings) -> None:
    left_out = "".join(f" Left out {count:,}: {reason}." for reason, count in cohort.excluded.most_common(3))
    if len(counts) < 2:
        raise InputError(
            f"The cohort from {store.path} has {'one class' if counts else 'no samples'} to train on; "
            f"a model needs two classes. Prepare more stays, or widen the task.{left_out}"
        )
    for name in SPLITS[1:]:
        if getattr(split, name) and name not in cohort.samples["split"]:
            raise InputError(f"The {name} split is empty. Raise split.{name}, or prepare more stays.{left_out}")
