"""The cohort that a model is trained and scored on, and what its outputs will stand for."""

import math

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.spellings import respelled, usual_spellings
from chartfuse.data.store import Store
from chartfuse.data.tasks.label_table import per_label
from chartfuse.data.tasks.samples import Cohort, draw_samples, keep_scorable
from chartfuse.data.tasks.settings import FORMAT, SPLITS, SplitSettings, TaskSettings
from chartfuse.data.tasks.splits import split_stays
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target


def training_cohort(
    store: Store, task: TaskSettings, split: SplitSettings, format: int = FORMAT
) -> tuple[Cohort, Target]:
    if task.name == "labels" and not task.labels:
        raise InputError("task.name=labels needs task.labels=FILE.")
    cohort = draw_samples(split_stays(store, split), task, store.manifest, format)
    keep_scorable(cohort, task, format)
    cohort.keep(pl.col("split").is_not_null(), "in no split, or in another than the patient's other stays")
    if task.name == "imputation":
        _check_splits(cohort, store, split)
        return cohort, Target(kind="regression", prior=[0], shift=[0])
    if cohort.kind in ("multiclass", "multilabel") and format > 1:
        _spell_as_in_training(cohort)
    if cohort.kind == "multiclass":
        _keep_common_classes(cohort, format)
    before = _training_counts(cohort)
    if task.cap:
        if cohort.kind not in ("binary", "multiclass"):
            raise InputError(f"task.cap caps classes, and this is a {cohort.kind} task.")
        group = ["label", pl.col("admitted").dt.year(), "split"]  # the kept samples take on the others' survey weights
        cohort.samples = cohort.samples.with_columns(whole=pl.col("weight").sum().over(group))
        cohort.keep(_under_cap(task), f"over the cap of {task.cap:,} per class and year")
        cohort.samples = cohort.samples.with_columns(
            pl.col("weight") * pl.col("whole") / pl.col("weight").sum().over(group)
        )
    after = _training_counts(cohort)
    _check_trainable(cohort, len(after), store, split)
    shift = [math.log(before[label] / count) if task.cap_splits == "train" else 0.0 for label, count in after.items()]
    return cohort, _target(cohort, after, shift)


def _spell_as_in_training(cohort: Cohort) -> None:
    names = cohort.samples.filter(split="train")["label"]
    if cohort.kind == "multilabel":
        names = names.str.split(LABEL_SEPARATOR).explode()
    usual = usual_spellings(names)
    labels = per_label(cohort.samples["label"], cohort.kind, lambda own: respelled(own, usual))
    cohort.samples = cohort.samples.with_columns(label=labels)


def _keep_common_classes(cohort: Cohort, format: int) -> None:
    trained = pl.col("split") == "train"
    counted = pl.col("patient_id") if format == 1 else pl.col("patient_id").filter(trained)
    common = (counted.n_unique() >= MIN_PATIENTS) & trained.any()
    cohort.keep(common.over("label"), f"in a class that is too rare to learn (under {MIN_PATIENTS} training patients)")


def _target(cohort: Cohort, counts: dict[object, int], shift: list[float]) -> Target:
    training = cohort.samples.filter(split="train")
    if cohort.kind == "binary":
        return Target(kind="binary", prior=[math.log(counts[1] / counts[0])], shift=[shift[1] - shift[0]])
    if cohort.kind == "multiclass":
        shares = [math.log(count / training.height) for count in counts.values()]
        return Target(kind="multiclass", classes=list(map(str, counts)), prior=shares, shift=shift)
    if cohort.kind == "regression":
        amounts = training["label"].to_numpy()
        return Target(kind="regression", prior=[0], shift=[amounts.mean()], scale=amounts.std())
    holding = training.select("patient_id", pl.col("label").str.split(LABEL_SEPARATOR)).explode("label").unique()
    patients = dict(holding.filter(pl.col("label") != "")["label"].value_counts().sort("label").iter_rows())
    names = [name for name, count in patients.items() if count >= MIN_PATIENTS]
    if not names:
        raise InputError(f"No label of this multilabel task holds for {MIN_PATIENTS} training patients.")
    if rare := len(patients) - len(names):
        cohort.excluded[f"labels (not samples) that fewer than {MIN_PATIENTS} training patients have"] = rare
    everyone = training["patient_id"].n_unique()
    odds = [math.log(patients[name] / (everyone + 1 - patients[name])) for name in names]
    return Target(kind="multilabel", classes=names, prior=odds, shift=[0] * len(names))


def _under_cap(task: TaskSettings) -> pl.Expr:
    """Every n-th case in the order that decided the split, so that the splits keep their shares."""
    train_only = task.cap_splits == "train"
    group = [pl.col("label"), pl.col("admitted").dt.year(), *([pl.col("split")] if train_only else [])]
    rank, size = pl.col("draw").rank("ordinal").over(group).cast(pl.Int64), pl.len().over(group)
    kept = rank * task.cap // size > (rank - 1) * task.cap // size
    return kept | (pl.col("split") != "train") if train_only else kept


def _training_counts(cohort: Cohort) -> dict[object, int]:
    return dict(cohort.samples.filter(split="train")["label"].value_counts().sort("label").iter_rows())


def _check_trainable(cohort: Cohort, labels: int, store: Store, split: SplitSettings) -> None:
    if labels < 2:
        raise InputError(
            f"The cohort from {store.path} has {'one class' if labels else 'no samples'} to train on; "
            f"a model needs two classes. Prepare more stays, or widen the task.{cohort.why_empty()}"
        )
    _check_splits(cohort, store, split)


def _check_splits(cohort: Cohort, store: Store, split: SplitSettings) -> None:
    for name in SPLITS:
        promised = name != "test" or (split.test and not split.file and not store.stays["split"].count())
        if promised and name not in cohort.samples["split"]:
            remedy = "Prepare more stays" if name == "train" else f"Prepare more stays, or raise split.{name}"
            raise InputError(f"The {name} split is empty. {remedy}.{cohort.why_empty()}")
