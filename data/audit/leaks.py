"""Looks for the ways in which a label, or a held-out patient, can leak into training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse, stats

from chartfuse.data.audit.survey import Survey
from chartfuse.data.base.association import association_strengths, balanced_accuracy, quantile_bins, variance_explained
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.cohort_columns import CohortColumns
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.summaries import STAY_SUMMARIES
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.target import LABEL_SEPARATOR, Target
from chartfuse.data.tasks.task import Task

AUDITED_SAMPLES = 20_000
AUDITED_CODES = 100
DECIDING = 0.93
REPEATED_SHARE = 0.02
NAMING_SHARE = 0.3
TELLING_MEASUREMENTS = 20
TELLING_SAMPLES = 3
TELLING_RATIO = 30
"""A word tells a label if it is this many times as common with the label as without."""
SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class Finding:
    check: str
    result: str
    alarm: bool


def audit(
    samples: pl.DataFrame, columns: CohortColumns, survey: Survey, spec: FeatureSpec, task: Task
) -> list[Finding]:
    """Labels are read in the training split alone."""
    samples = samples.select("patient_id", "split", "label").hstack(survey.people).hstack(survey.mentions)
    samples = samples.with_row_index("sample")
    training = samples.filter(split="train")
    return [
        _shared_patients(samples, columns),
        _identical_notes(samples, survey.notes),
        _deciding_feature(training, columns, spec),
        _stated_labels(training, survey.words, spec.target, task),
    ]


def _shared_patients(samples: pl.DataFrame, columns: CohortColumns) -> Finding:
    """A patient who has two ids shows as two samples with all the same measurements."""
    in_several = pl.col("split").n_unique() > 1
    by_id = samples.filter(in_several.over("patient_id"))["patient_id"].n_unique()
    telling = samples.filter(pl.col("measurements") >= TELLING_MEASUREMENTS)
    twins = 0
    if columns.spec.sizes.numbers + columns.spec.sizes.stay_summaries >= TELLING_MEASUREMENTS:
        blocks = columns.blocks(telling["sample"].to_numpy())
        records = pl.Series([hash(row.tobytes()) for block in blocks for row in block.numbers], dtype=pl.Int64)
        twins = telling.with_columns(record=records).filter(in_several.over("record"))["record"].n_unique()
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


def _deciding_feature(training: pl.DataFrame, cohort: CohortColumns, spec: FeatureSpec) -> Finding:
    check = "A feature that nearly decides the label"
    training = training.gather_every(training.height // AUDITED_SAMPLES + 1)
    rows = training["sample"].to_numpy()
    names = _column_names(spec)
    if not (names or spec.codes) or len(rows) < 4 * MIN_PATIENTS:
        return Finding(check, "not checked: there are no tabular inputs, or too few samples", False)

    columns = cohort[rows]
    outcome = OUTCOMES[spec.target.kind]
    audited = outcome.audited(training["label"], spec.target)
    in_first_half = (training["patient_id"].rank("dense") % 2 == 0).to_numpy()
    binned = [*map(quantile_bins, columns.numbers.T), *columns.categories.T]
    if spec.codes:
        recorded = columns.code_counts[:, : len(spec.codes)].sign().tocsc()
        truths = audited if outcome.is_amount else [truth[:, None] == np.unique(truth) for truth in audited]
        for code in np.argsort(-association_strengths(recorded, np.column_stack(truths)))[:AUDITED_CODES]:
            names.append(f"the code {spec.codes[code]}")
            binned.append(recorded[:, code].toarray()[:, 0].astype(np.int64))
    metric = variance_explained if outcome.is_amount else balanced_accuracy
    scores = [max(metric(bins, truth, in_first_half) for truth in audited) for bins in binned]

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


def _stated_labels(training: pl.DataFrame, words: Any, target: Target, task: Task) -> Finding:
    check = "Inputs that name their own label"
    if words is None:
        return Finding(check, "not checked: the model reads no notes", False)

    # A diagnosis is meant to be read from its words, so one that has telling words of its own is no leak.
    per_label = not task.labels_are_diagnoses
    is_amount = OUTCOMES[target.kind].is_amount
    if is_amount:
        share, base_rate = _stated_amounts(training)
    else:
        share, base_rate = _named_labels(training, per_label)
    result = (
        f"{share:.1%} of the training samples' notes do; the same words are in {base_rate:.1%} of the other samples'"
    )
    if _stands_out(share, base_rate):
        return Finding(check, result, True)

    if not is_amount and (told := _told_by_words(training, words, per_label)):
        result = f"{told:.1%} of a label's training samples have words that others almost never have"
        return Finding(check, result, True)
    return Finding(check, result, False)


def _stands_out(share: float, base_rate: float) -> bool:
    is_enriched = share >= NAMING_SHARE and share >= 3 * base_rate
    is_deciding = share >= DECIDING and share - base_rate >= NAMING_SHARE
    return is_enriched or is_deciding


def _label_rows(training: pl.DataFrame) -> pl.DataFrame:
    """A row for each `sample` and `label` that it has: `aki;sepsis` gives two."""
    labels = pl.col("label").cast(pl.String).str.split(LABEL_SEPARATOR)
    return training.select("sample", "named", label=labels).explode("label").filter(pl.col("label") != "")


def _named_labels(training: pl.DataFrame, per_label: bool) -> tuple[float, float]:
    """The share of samples whose notes name their label, and of the other samples that name it.

    They are over all labels or, with `per_label`, of the one that stands out most.
    """
    mentions = training["named"].explode().value_counts(name="mentions").rename({"named": "label"})
    names_its_label = pl.col("named").list.contains(pl.col("label"))
    by_label = _label_rows(training).group_by("label").agg(pl.len(), hits=names_its_label.sum())
    by_label = by_label.join(mentions, "label", "left").fill_null(0).sort("label")
    elsewhere = (pl.col("mentions") - pl.col("hits")) / (training.height - pl.col("len")).clip(1)
    by_label = by_label.with_columns(share=pl.col("hits") / pl.col("len"), base_rate=elsewhere)

    if per_label:
        by_label = by_label.filter(pl.col("mentions") > 0)
        common = by_label.filter(pl.col("hits") >= MIN_PATIENTS // 2).select("share", "base_rate").rows()
        if standing_out := [pair for pair in common if _stands_out(*pair)]:
            return max(standing_out)
    if by_label.is_empty():
        return 0, 0
    share, base_rate = np.average(by_label.select("share", "base_rate"), axis=0, weights=by_label["len"])
    return (float(share), float(base_rate)) if by_label["hits"].sum() >= MIN_PATIENTS // 2 else (0, 0)


def _stated_amounts(training: pl.DataFrame) -> tuple[float, float]:
    """The share of samples whose notes have their label, perhaps rounded, and that share with the labels shuffled."""

    def share(labels: pl.Series) -> float:
        numbers = training.select("sample", "amounts", label=labels.abs()).explode("amounts")
        label = pl.col("label")
        number = pl.col("amounts")
        is_label = pl.any_horizontal((label.round(places) - number).abs() < 1e-9 for places in (0, 1, 2, 3, 9))
        return numbers.filter(is_label)["sample"].n_unique() / training.height

    shuffled = np.random.default_rng(0).permutation(training.height)
    return share(training["label"]), share(training["label"].gather(shuffled))


def _told_by_words(training: pl.DataFrame, words: Any, per_label: bool) -> float:
    """The share of a label's samples that its telling words give away, or 0 if that is too small to be a leak.

    The words are chosen on half of the patients, and tried on the others.
    """
    training = training.gather_every(training.height // AUDITED_SAMPLES + 1)
    present = sparse.csr_matrix(words[training["sample"].to_numpy()] > 0, dtype=np.float32)
    present = present[:, present.getnnz(axis=0) >= TELLING_SAMPLES]
    in_first_half = np.random.default_rng(0).random(training.height + 1)[training["patient_id"].rank("dense")] < 0.5
    train = present[in_first_half]
    test = present[~in_first_half]
    frequencies = train.getnnz(axis=0)

    hits = []
    sizes = []
    for _, rows in _label_rows(training).group_by("label"):
        has_label = training["sample"].is_in(rows["sample"].implode()).to_numpy()
        telling = _telling_words(train, frequencies, has_label[in_first_half])
        flagged = test @ telling.astype(np.float32) > 0
        truth = has_label[~in_first_half]
        hits.append(_significant_hits(flagged, truth))
        sizes.append(max(int(truth.sum()), 1))
    if not sizes:
        return 0

    share = float(max(np.divide(hits, sizes)) if per_label else sum(hits) / sum(sizes))
    threshold = NAMING_SHARE if per_label else DECIDING
    return share if share >= threshold else 0


def _telling_words(present: Any, frequencies: Array, has_label: Array) -> Array:
    """Which words tell the label. `frequencies` counts the samples that each word is `present` in."""
    positives = has_label.sum()
    negatives = (~has_label).sum()
    with_label = present[has_label].getnnz(axis=0)
    without_label = frequencies - with_label

    is_common = with_label >= max(TELLING_SAMPLES, positives / 10)
    telling: Array = is_common & (with_label * negatives >= TELLING_RATIO * without_label * positives)
    # Of many such words, a few would be common enough by chance, and flag the other labels' samples.
    telling &= with_label >= with_label[telling].max(initial=0) / 2
    return telling


def _significant_hits(flagged: Array, truth: Array) -> int:
    """The true positives, or 0 unless the flags are specific and pass Fisher's exact test."""
    true_positives = int((flagged & truth).sum())
    false_positives = int((flagged & ~truth).sum())
    is_specific = true_positives * (~truth).sum() >= TELLING_RATIO * false_positives * truth.sum()
    p_value = stats.hypergeom.sf(true_positives - 1, len(truth), truth.sum(), flagged.sum())
    return true_positives if is_specific and p_value < SIGNIFICANCE else 0
