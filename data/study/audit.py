"""Looks for the ways in which a label, or a held-out patient, can leak into training."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from chartfuse.data.ragged import Array
from chartfuse.data.settings import MIN_PATIENTS
from chartfuse.data.study.columns import Columns
from chartfuse.data.study.survey import Survey
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target

BINS = 32
AUDITED_SAMPLES = 20_000
DECIDING = 0.93
REPEATED_SHARE = 0.02
NAMING_SHARE = 0.3
TELLING_MEASUREMENTS = 20


@dataclass(frozen=True)
class Finding:
    check: str
    result: str
    alarm: bool


def audit(samples: pl.DataFrame, columns: Columns, survey: Survey, target: Target) -> list[Finding]:
    """Labels are read in the training split alone."""
    samples = samples.select("patient_id", "split", "label").hstack(survey.people).with_row_index("sample")
    training = samples.filter(split="train")
    return [
        _shared_patients(samples, columns),
        _identical_notes(samples, survey.notes),
        _deciding_feature(training, columns, target),
        _named_labels(training),
    ]


def _shared_patients(samples: pl.DataFrame, columns: Columns) -> Finding:
    """A patient who has two ids shows as two samples with all the same measurements."""
    in_several = pl.col("split").n_unique() > 1
    by_id = samples.filter(in_several.over("patient_id"))["patient_id"].n_unique()
    records = samples.with_columns(record=pl.Series([hash(row.tobytes()) for row in columns.numbers], dtype=pl.Int64))
    telling = (pl.col("measurements") >= TELLING_MEASUREMENTS) & (columns.numbers.shape[1] >= TELLING_MEASUREMENTS)
    twins = records.filter(telling).filter(in_several.over("record"))["record"].n_unique()
    result = f"{by_id:,} by their id, and {twins:,} by having the same measurements under two ids"
    return Finding("Patients in more than one split", result, by_id + twins > 0)


def _identical_notes(samples: pl.DataFrame, notes: pl.DataFrame) -> Finding:
    """A text that many patients have is a form, which identifies no one."""
    notes = notes.join(samples.select("sample", "split", "patient_id"), "sample")
    personal = notes.filter(pl.col("patient_id").n_unique().over("digest") < MIN_PATIENTS)
    trained = pl.col("split") == "train"
    count = personal.filter(trained.any().over("digest") & ~trained)["sample"].n_unique()
    held_out = samples.filter(~trained).height
    result = f"{count:,} of {held_out:,} held-out samples have a note that is also a training patient's"
    return Finding("Identical notes across splits", result, count > REPEATED_SHARE * held_out)


def _deciding_feature(training: pl.DataFrame, columns: Columns, target: Target) -> Finding:
    check = "A feature that nearly decides the label"
    training = training.gather_every(training.height // AUDITED_SAMPLES + 1)
    rows, labels = training["sample"].to_numpy(), training["label"]
    if not columns.names or len(rows) < 4 * MIN_PATIENTS:
        return Finding(check, "not checked: there are no tabular inputs, or too few samples", False)
    if target.kind == "multilabel":
        outcomes = [
            labels.str.split(LABEL_SEPARATOR).list.contains(name).cast(pl.Int64).to_numpy() for name in target.classes
        ]
    else:
        outcomes = [
            labels.to_numpy() if target.kind == "regression" else labels.rank("dense").to_numpy().astype(int) - 1
        ]
    first = (training["patient_id"].rank("dense") % 2 == 0).to_numpy()
    binned = [*map(_bins, columns.numbers[rows].T), *columns.categories[rows].T]
    explain = _variance_explained if target.kind == "regression" else _balanced_accuracy
    scores = [max(explain(bins, outcome, first) for outcome in outcomes) for bins in binned]
    measure = "R²" if target.kind == "regression" else "balanced accuracy"
    result = f"the strongest is {columns.names[int(np.argmax(scores))]}, alone reaching {measure} {max(scores):.2f}"
    return Finding(check, result, max(scores) >= DECIDING)


def _bins(values: Array) -> Array:
    """Being missing is a bin of its own."""
    present = ~np.isnan(values)
    edges: Array = (
        np.quantile(values[present], np.linspace(0, 1, BINS), method="nearest") if present.any() else values[:0]
    )
    return np.where(present, 1 + np.searchsorted(edges, values) + np.searchsorted(edges, values, side="right"), 0)


def _balanced_accuracy(bins: Array, classes: Array, first: Array) -> float:
    """Each bin's class is learned from half of the patients, and tried on the others."""
    shape = bins.max() + 1, classes.max() + 1
    learn, test = (
        np.bincount((bins * shape[1] + classes)[half], minlength=np.prod(shape)).reshape(shape)
        for half in (first, ~first)
    )
    chosen, common = (learn / np.maximum(learn.sum(axis=0), 1)).argmax(axis=1), test.sum(axis=0) >= 5
    hits = np.bincount(chosen, test[np.arange(shape[0]), chosen], shape[1])
    return float((hits[common] / test.sum(axis=0)[common]).mean()) if common.sum() > 1 else 0.0


def _variance_explained(bins: Array, amounts: Array, first: Array) -> float:
    amounts, size = amounts - amounts[first].mean(), bins.max() + 1
    means = np.bincount(bins[first], amounts[first], size) / np.maximum(np.bincount(bins[first], minlength=size), 1)
    return float(1 - ((amounts - means[bins])[~first] ** 2).mean() / max(amounts[~first].var(), 1e-30))


def _named_labels(training: pl.DataFrame) -> Finding:
    check = "Inputs that name their own label"
    own = pl.col("label").cast(pl.String).str.split(LABEL_SEPARATOR)
    pairs = training.select(own.alias("own"), "named").explode("own").filter(pl.col("own") != "0", pl.col("own") != "")
    if not training["named"].list.len().sum() or pairs.is_empty():
        return Finding(check, "none found, or the labels have no names to look for", False)
    mentions = training["named"].explode().value_counts(name="mentions").rename({"named": "own"})
    by_label = pairs.group_by("own").agg(pl.len(), hits=pl.col("named").list.contains(pl.col("own")).sum())
    by_label = by_label.join(mentions, "own", "left").fill_null(0)
    elsewhere = (pl.col("mentions") - pl.col("hits")) / (training.height - pl.col("len")).clip(1)
    share, chance = (
        by_label.select(pl.col("hits").sum(), (elsewhere * pl.col("len")).sum()).to_numpy()[0] / pairs.height
    )
    result = f"{share:.1%} of the training samples' notes do; the same words are in {chance:.1%} of the other samples'"
    return Finding(check, result, bool(share >= NAMING_SHARE and share >= 3 * chance))
