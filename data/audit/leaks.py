"""Looks for the ways in which a label, or a held-out patient, can leak into training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse, stats

from chartfuse.data.audit.survey import Survey
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.columns import Columns
from chartfuse.data.features.series import STAY_SUMMARIES
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.tasks.definitions import Task
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target

BINS = 32
AUDITED_SAMPLES = 20_000
DECIDING = 0.93
REPEATED_SHARE = 0.02
NAMING_SHARE = 0.3
TELLING_MEASUREMENTS = 20
TELLING_RATIO = 30
"""A word tells a label if it is this many times as common with the label as without."""
BY_CHANCE = 0.001


@dataclass(frozen=True)
class Finding:
    check: str
    result: str
    alarm: bool


def audit(samples: pl.DataFrame, columns: Columns, survey: Survey, spec: FeatureSpec, task: Task) -> list[Finding]:
    """Labels are read in the training split alone."""
    samples = samples.select("patient_id", "split", "label").hstack(survey.people).hstack(survey.mentions)
    samples = samples.with_row_index("sample")
    training = samples.filter(split="train")
    return [
        _shared_patients(samples, columns),
        _identical_notes(samples, survey.notes),
        _deciding_feature(training, columns, _column_names(spec), spec.target),
        _stated_labels(training, survey.words, spec.target, task),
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


def _deciding_feature(training: pl.DataFrame, columns: Columns, names: list[str], target: Target) -> Finding:
    check = "A feature that nearly decides the label"
    training = training.gather_every(training.height // AUDITED_SAMPLES + 1)
    rows, labels = training["sample"].to_numpy(), training["label"]
    if not names or len(rows) < 4 * MIN_PATIENTS:
        return Finding(check, "not checked: there are no tabular inputs, or too few samples", False)
    outcome = OUTCOMES[target.kind]
    audited = outcome.audited(labels, target)
    first = (training["patient_id"].rank("dense") % 2 == 0).to_numpy()
    binned = [*map(_bins, columns.numbers[rows].T), *columns.categories[rows].T]
    explain = _variance_explained if outcome.is_amount else _balanced_accuracy
    scores = [max(explain(bins, truth, first) for truth in audited) for bins in binned]
    measure = "R²" if outcome.is_amount else "balanced accuracy"
    result = f"the strongest is {names[int(np.argmax(scores))]}, alone reaching {measure} {max(scores):.2f}"
    return Finding(check, result, max(scores) >= DECIDING)


def _column_names(spec: FeatureSpec) -> list[str]:
    """Of `Columns.from_arrays`: its numbers, and then its categories."""
    variables = spec.series.variables if spec.series else ()
    summaries = [f"{variable} ({summary})" for variable in variables for summary in STAY_SUMMARIES]
    if not spec.needs.static_fields:
        return summaries
    return [*spec.static.numbers, *summaries, *spec.static.categories]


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


def _stated_labels(training: pl.DataFrame, words: Any, target: Target, task: Task) -> Finding:
    check = "Inputs that name their own label"
    if words is None:
        return Finding(check, "not checked: the model reads no notes", False)
    # A diagnosis is meant to be read from its words, so one that has telling words of its own is no leak.
    each_counts = not task.labels_are_diagnoses
    is_amount = OUTCOMES[target.kind].is_amount
    if is_amount:
        share, chance = _stated_amounts(training)
    else:
        share, chance = _named_labels(training, each_counts)
    result = f"{share:.1%} of the training samples' notes do; the same words are in {chance:.1%} of the other samples'"
    if _stands_out(share, chance):
        return Finding(check, result, True)
    if not is_amount and (told := _told_by_words(training, words, each_counts)):
        return Finding(
            check, f"{told:.1%} of a label's training samples have words that others almost never have", True
        )
    return Finding(check, result, False)


def _stands_out(share: float, chance: float) -> bool:
    return (share >= NAMING_SHARE and share >= 3 * chance) or (share >= DECIDING and share - chance >= NAMING_SHARE)


def _own_labels(training: pl.DataFrame) -> pl.DataFrame:
    """A row for each `sample` and label that is its `own`."""
    own = pl.col("label").cast(pl.String).str.split(LABEL_SEPARATOR)
    return training.select("sample", "named", own=own).explode("own").filter(pl.col("own") != "")


def _named_labels(training: pl.DataFrame, each_counts: bool) -> tuple[float, float]:
    """The share of samples whose notes name their label, and of the other samples that name it.

    They are over all labels or, with `each_counts`, of the one that stands out most.
    """
    mentions = training["named"].explode().value_counts(name="mentions").rename({"named": "own"})
    by_label = (
        _own_labels(training).group_by("own").agg(pl.len(), hits=pl.col("named").list.contains(pl.col("own")).sum())
    )
    by_label = by_label.join(mentions, "own", "left").fill_null(0).sort("own")
    elsewhere = (pl.col("mentions") - pl.col("hits")) / (training.height - pl.col("len")).clip(1)
    by_label = by_label.with_columns(share=pl.col("hits") / pl.col("len"), chance=elsewhere)
    if each_counts:
        by_label = by_label.filter(pl.col("mentions") > 0)
        common = by_label.filter(pl.col("hits") >= MIN_PATIENTS // 2).select("share", "chance").rows()
        if standing_out := [pair for pair in common if _stands_out(*pair)]:
            return max(standing_out)
    if by_label.is_empty():
        return 0, 0
    share, chance = np.average(by_label.select("share", "chance"), axis=0, weights=by_label["len"])
    return (float(share), float(chance)) if by_label["hits"].sum() >= MIN_PATIENTS // 2 else (0, 0)


def _stated_amounts(training: pl.DataFrame) -> tuple[float, float]:
    """The share of samples whose notes have their label, perhaps rounded, and that share with the labels shuffled."""

    def share(labels: pl.Series) -> float:
        numbers = training.select("sample", "amounts", label=labels.abs()).explode("amounts")
        label, number = pl.col("label"), pl.col("amounts")
        is_label = pl.any_horizontal((label.round(places) - number).abs() < 1e-9 for places in (0, 1, 2, 3, 9))
        return numbers.filter(is_label)["sample"].n_unique() / training.height

    shuffled = np.random.default_rng(0).permutation(training.height)
    return share(training["label"]), share(training["label"].gather(shuffled))


def _told_by_words(training: pl.DataFrame, words: Any, each_counts: bool) -> float:
    """The share of a label's samples that its telling words give away, or 0 if that is too small to be a leak.

    The words are chosen on half of the patients, and tried on the others.
    """
    training = training.gather_every(training.height // AUDITED_SAMPLES + 1)
    present = sparse.csr_matrix(words[training["sample"].to_numpy()] > 0, dtype=np.float32)
    first = np.random.default_rng(0).random(training.height + 1)[training["patient_id"].rank("dense")] < 0.5
    learn, test = present[first], present[~first]
    everywhere = learn.getnnz(axis=0)
    hits, sizes = [], []
    for (_,), own in _own_labels(training).group_by("own"):
        has_label = training["sample"].is_in(own["sample"].implode()).to_numpy()
        positives, negatives = has_label[first].sum(), (~has_label[first]).sum()
        within = learn[has_label[first]].getnnz(axis=0)
        is_common = within >= max(3, positives / 10)
        telling = is_common & (within * negatives >= TELLING_RATIO * (everywhere - within) * positives)
        # Of many such words, a few would be common enough by chance, and flag the other labels' samples.
        telling &= within >= within[telling].max(initial=0) / 2
        flagged, truth = test @ telling.astype(np.float32) > 0, has_label[~first]
        found, false = int((flagged & truth).sum()), int((flagged & ~truth).sum())
        is_specific = found * (~truth).sum() >= TELLING_RATIO * false * truth.sum()
        is_sure = stats.hypergeom.sf(found - 1, len(truth), truth.sum(), flagged.sum()) < BY_CHANCE
        hits.append(found if is_specific and is_sure else 0)
        sizes.append(max(int(truth.sum()), 1))
    if not sizes:
        return 0
    share = float(max(np.divide(hits, sizes)) if each_counts else sum(hits) / sum(sizes))
    return share if share >= (NAMING_SHARE if each_counts else DECIDING) else 0
