"""The cohort that a model is trained and scored on, and what its outputs will stand for."""

import math

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.spellings import respelled, usual_spellings
from chartfuse.data.store import Store
from chartfuse.data.tasks.first_cohort import FirstCohort
from chartfuse.data.tasks.folds import splits_of_each_fit
from chartfuse.data.tasks.label_table import follow_up_unit
from chartfuse.data.tasks.outcomes import TrainingLabels
from chartfuse.data.tasks.samples import Cohort, draw_samples, keep_scorable
from chartfuse.data.tasks.settings import FORMAT, SPLITS, SplitSettings, TaskSettings
from chartfuse.data.tasks.splits import split_stays
from chartfuse.data.tasks.survival import default_horizons, latest_horizon
from chartfuse.data.tasks.target import Target

TOO_RARE = f"in a class that is too rare to learn (under {MIN_PATIENTS} training patients)"


def training_cohort(
    store: Store, task: TaskSettings, split: SplitSettings, format: int = FORMAT, first: FirstCohort | None = None
) -> tuple[Cohort, Target]:
    """`first` is of the run that the model starts from."""
    if task.definition.has_label_table and not task.labels:
        raise InputError("task.name=labels needs task.labels=FILE.")
    stays = split_stays(store, split)
    cohort = draw_samples(stays, task, store.manifest, format)
    keep_scorable(cohort, task, format)
    if split.folds:
        _check_enough_for_folds(cohort, split.folds)
    if split.folds and not first:
        _share_classes_between_folds(cohort, stays, split)
    all_folds = cohort.samples
    cohort.keep(pl.col("split").is_not_null(), "in no split, or in another than the patient's other stays")
    if split.fold_numbers:
        _train_on_everyone(cohort)
    if not task.definition.predicts:
        _check_splits(cohort, store, split)
        return cohort, Target(kind=cohort.kind, prior=[0], shift=[0])

    if first:
        first.narrow(cohort, store)
        first.check_events(cohort)
    else:
        if format > 1:
            _spell_as_in(cohort.samples.filter(split="train"), cohort)
        cohort.keep(cohort.outcome.learnable(format), TOO_RARE)
    uncapped = _training_counts(cohort)
    if task.cap:
        _cap_classes(cohort, task)
    counts = _training_counts(cohort)
    if len(counts) < 2:
        check_enough_events(cohort, store, task, split)
    _check_trainable(cohort, task, store, split)

    cap_shifts = [0.0] * len(counts)
    if task.cap_splits == "train":
        cap_shifts = [math.log(uncapped[label] / count) for label, count in counts.items()]
    training = cohort.samples.filter(split="train")
    unit = follow_up_unit(task, store.manifest)
    horizons = task.horizons
    if cohort.outcome.is_timed and not (horizons or first):
        horizons = _shared_horizons(all_folds, stays, split, unit) if split.folds else default_horizons(training, unit)
    labels = TrainingLabels(training, counts, cap_shifts, unit, horizons or [])
    if first:
        return cohort, first.target_for(labels, cohort.outcome)
    return cohort, cohort.outcome.target(labels, cohort.excluded)


def check_enough_events(cohort: Cohort, store: Store, task: TaskSettings, split: SplitSettings) -> None:
    """In patients, since one patient's event may label many samples. All folds are checked before any is trained."""
    if not task.definition.counts_events:
        return
    fits = [cohort.samples["split"]]
    if split.folds:
        fits += [
            splits.gather(cohort.samples["row"]) for splits in splits_of_each_fit(split_stays(store, split), split)
        ]

    for label, verb in ((1, "have"), (0, "lack")):
        has_label = cohort.samples["label"] == label
        patients = min(cohort.samples["patient_id"].filter(has_label & (fit == "train")).n_unique() for fit in fits)
        if patients < MIN_PATIENTS:
            remedy = "Prepare more stays, or lengthen task.within" if task.within and label else "Prepare more stays"
            raise InputError(
                f"Too few events: {patients} training patients {verb} the outcome ({task.definition.subject}), "
                f"and a model needs {MIN_PATIENTS}. {remedy}.{cohort.why_empty()}"
            )


def _train_on_everyone(cohort: Cohort) -> None:
    """Those who would have validated are marked `tunes`: a linear model and trees choose their settings on them."""
    cohort.samples = cohort.samples.with_columns(tunes=pl.col("split") == "validation", split=pl.lit("train"))


def _check_enough_for_folds(cohort: Cohort, folds: int) -> None:
    samples = cohort.samples
    counts = {"patients": samples["patient_id"].n_unique()}
    if cohort.outcome.is_event:
        counts["patients with the outcome"] = samples.filter(label=1)["patient_id"].n_unique()
        counts["patients without the outcome"] = samples.filter(label=0)["patient_id"].n_unique()
    for who, count in counts.items():
        if count < folds:
            raise InputError(
                f"split.folds={folds} needs at least {folds} {who}, one for each fold, and the cohort has {count}. "
                f"Set fewer folds, or prepare more patients.{cohort.why_empty()}"
            )


def _share_classes_between_folds(cohort: Cohort, stays: pl.DataFrame, split: SplitSettings) -> None:
    """Pooled predictions need the same classes, so each must be spelt alike in all the fits, and learned by all."""
    _spell_as_in(cohort.samples, cohort)
    if not cohort.outcome.has_classes:
        return
    for splits in splits_of_each_fit(stays, split):
        samples = cohort.samples.with_columns(splits.gather(cohort.samples["row"]))
        cohort.keep(samples.select(cohort.outcome.learnable(FORMAT)).to_series(), TOO_RARE)


def _shared_horizons(samples: pl.DataFrame, stays: pl.DataFrame, split: SplitSettings, unit: str) -> list[float]:
    """Pooled predictions need the same horizons, and every fit must have patients who are followed to them."""
    trainings = [
        samples.filter(splits.gather(samples["row"]) == "train") for splits in splits_of_each_fit(stays, split)
    ]
    return default_horizons(samples, unit, latest=min(map(latest_horizon, trainings)))


def _spell_as_in(samples: pl.DataFrame, cohort: Cohort) -> None:
    outcome = cohort.outcome
    usual = usual_spellings(outcome.names(samples["label"]))
    labels = outcome.renamed(cohort.samples["label"], lambda names: respelled(names, usual))
    cohort.samples = cohort.samples.with_columns(label=labels)


def _cap_classes(cohort: Cohort, task: TaskSettings) -> None:
    """Survey weights keep their sum: if the cap keeps 100 of 400 fractures, each weighs about four times as much."""
    if not cohort.outcome.has_classes:
        raise InputError(f"task.cap caps classes, and this is a {cohort.kind} task.")
    total_weight = pl.col("weight").sum().over("label", pl.col("admitted").dt.year(), "split")
    cohort.samples = cohort.samples.with_columns(uncapped_weight=total_weight)
    cohort.keep(_under_cap(task), f"over the cap of {task.cap:,} per class and year")
    cohort.samples = cohort.samples.with_columns(pl.col("weight") * pl.col("uncapped_weight") / total_weight)


def _under_cap(task: TaskSettings) -> pl.Expr:
    """Every n-th case in the order that decided the split, so that the splits keep their shares."""
    train_only = task.cap_splits == "train"
    group = [pl.col("label"), pl.col("admitted").dt.year()]
    if train_only:
        group.append(pl.col("split"))

    rank = pl.col("draw").rank("ordinal").over(group).cast(pl.Int64)
    size = pl.len().over(group)
    kept = rank * task.cap // size > (rank - 1) * task.cap // size
    if train_only:
        return kept | (pl.col("split") != "train")
    return kept


def _training_counts(cohort: Cohort) -> dict[object, int]:
    return dict(cohort.samples.filter(split="train")["label"].value_counts().sort("label").iter_rows())


def _check_trainable(cohort: Cohort, task: TaskSettings, store: Store, split: SplitSettings) -> None:
    if (task.horizons or task.followed or task.followed_until) and not cohort.outcome.is_timed:
        raise InputError(
            f"task.horizons and task.followed are for a survival time, and this is a {cohort.kind} task. "
            "Name the follow-up: a table's with --followed, or that of task.labels with task.followed."
        )
    training = cohort.samples.filter(split="train")
    if training.height:
        cohort.outcome.check(training)
    if not cohort.outcome.varies(training):
        raise InputError(
            f"The cohort from {store.path} has {'one class' if training.height else 'no samples'} to train on; "
            f"a model needs two classes. Prepare more stays, or widen the task.{cohort.why_empty()}"
        )
    _check_splits(cohort, store, split)


def _check_splits(cohort: Cohort, store: Store, split: SplitSettings) -> None:
    has_test = split.fold if split.folds else split.test and not split.file and not store.stays["split"].count()
    remedies = {
        "train": "Prepare more stays",
        "validation": "Prepare more stays, or raise split.validation",
        "test": "Set fewer split.folds" if split.folds else "Prepare more stays, or raise split.test",
    }
    present = set(cohort.samples["split"].unique())
    if split.fold_numbers and cohort.samples["tunes"].any():
        present.add("validation")
    for name in SPLITS:
        if (name != "test" or has_test) and name not in present:
            raise InputError(f"The {name} split is empty. {remedies[name]}.{cohort.why_empty()}")
