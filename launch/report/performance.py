"""How well the model does: overall, by class, by time, by subgroup, and under a survey's weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from sklearn import metrics

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.launch.report import curves, figures
from chartfuse.launch.report.estimates import against_baseline
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.folds import fold_scores
from chartfuse.launch.report.groups import (
    SUPPRESSED,
    WHY_WITHHELD,
    Division,
    divisions,
    is_small,
    masks,
    outcome_is_hidden,
)
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text, with_interval
from chartfuse.launch.report.survival import survival_blocks
from chartfuse.launch.report.thresholds import operating_point_table
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.predictions import score

MOST_CLASSES_DRAWN = 40


def performance(evidence: Evidence, estimates: dict[str, Any]) -> Section:
    scored = evidence.scored
    if is_small(scored) or evidence.metrics[evidence.split][evidence.headline] is None:
        return Section("Performance", [Text(f"There are under {MIN_PATIENTS} patients, or their labels do not vary.")])

    blocks: list[Block] = [*against_baseline(evidence, estimates), *fold_scores(evidence)]
    if evidence.outcome.is_timed:
        blocks += survival_blocks(evidence)
    elif evidence.outcome.is_amount:
        blocks.append(curves.agreement({"model": scored}))
    elif evidence.outcome.is_event and outcome_is_hidden(scored):
        reason = f"Under {MIN_PATIENTS} patients have the rarer outcome. Curves would give their number away."
        blocks += [Text(reason), *_classes(evidence)]
    else:
        blocks += curves.discrimination(evidence)
        blocks += curves.calibration(evidence, estimates["calibration"][evidence.split])
        if "operating_points" in estimates:
            blocks.append(operating_point_table(evidence, estimates))
        blocks += _classes(evidence)

    if "by_time" in evidence.metrics:
        rows = [_scores(evidence, at, evidence.all_times.filter(at=at)) for at in evidence.recipe.task.at]
        blocks.append(_scores_table("by-time", "Scores by prediction time.", evidence, rows))
    if rows := [row for division in divisions(evidence.people) for row in _subgroups(evidence, division)]:
        caption = f"Scores by subgroup. Groups of under {MIN_PATIENTS} patients are suppressed. {WHY_WITHHELD}"
        blocks.append(_scores_table("subgroups", caption, evidence, rows))
    if weighted := estimates.get("survey_weighted"):
        blocks.append(_survey_weighted_table(weighted, evidence.split))
    if evidence.log:
        blocks += curves.training(evidence)
    return Section("Performance", blocks)


def calibration_metrics(evidence: Evidence) -> dict[str, Any]:
    if not evidence.scoring.has_confidence or evidence.metrics[evidence.split][evidence.headline] is None:
        return {}
    return {"calibration": {evidence.split: curves.calibration_estimate(evidence.scoring, evidence.scored)}}


def survey_weighted(evidence: Evidence) -> dict[str, Any]:
    scored = evidence.scored
    if scored["weight"].count() < scored.height or not scored["weight"].sum() or scored["label"].n_unique() < 2:
        return {}
    scores = score(scored, evidence.target, scored["weight"].to_numpy())
    resampled = bootstrap(scored, evidence.target, weighted=True)
    reported = {name: scores[name] for name in evidence.scoring.metrics}
    intervals = {name: interval(resampled[name]) for name in reported}
    return {"survey_weighted": {evidence.split: reported, "intervals": intervals}}


def _survey_weighted_table(weighted: dict[str, Any], split: str) -> Table:
    rows = [
        [TITLES[name], with_interval(value, weighted["intervals"][name])] for name, value in weighted[split].items()
    ]
    caption = (
        "Scores under NEISS's survey weights, raised to undo any cap on classes. They stand for the nation's cases "
        "like the cohort's. The 95% intervals resample cases, not hospitals, and so are too narrow."
    )
    return Table("survey-weighted", caption, ["", "weighted score"], rows)


def _scores_table(name: str, caption: str, evidence: Evidence, rows: list[list[Any]]) -> Table:
    return Table(name, caption, ["", "samples", *(f"{TITLES[key]} (95%)" for key in evidence.scoring.compared)], rows)


def _subgroups(evidence: Evidence, division: Division) -> list[list[Any]]:
    masked = masks(evidence.scored, division)
    return [_scores(evidence, name, evidence.scored.filter(test), masked.get(name)) for name, test in division.items()]


def _scores(evidence: Evidence, group: str, scored: pl.DataFrame, mask: str | None = None) -> list[Any]:
    if is_small(scored):
        return [group, SUPPRESSED, None, None]
    scores = score(scored, evidence.target)
    resampled = bootstrap(scored, evidence.target, names=evidence.scoring.compared)
    cells = [with_interval(scores[name], interval(resampled[name])) for name in evidence.scoring.compared]
    return [group, mask or scored.height, *cells]


def _classes(evidence: Evidence) -> Iterator[Block]:
    if evidence.outcome.is_event:
        names = ["no outcome", "outcome"]
    else:
        names = [evidence.class_name(label) for label in evidence.target.classes]
    truth, predicted = evidence.scoring.class_flags(evidence.scored)
    masked = _class_masks(evidence.scored, truth, exclusive=evidence.outcome.has_classes)
    if evidence.outcome.has_classes:
        yield from _confusion(evidence, names, truth, predicted, masked)
    yield _class_scores(names, truth, predicted, masked)


def _confusion(
    evidence: Evidence, names: list[str], truth: Array, predicted: Array, masked: list[str | None]
) -> Iterator[Block]:
    is_common = [mask is None for mask in masked]
    counts = truth.T.astype(float) @ predicted
    rows = [
        [name, *(map(int, row) if common else [None] * len(row))]
        for name, row, common in zip(names, counts, is_common, strict=True)
    ]
    caption = f"Confusion matrix{_threshold_words(evidence)}."
    fits_a_table = len(names) <= 6
    yield Table("confusion", caption, ["true \\ predicted", *names], rows, shown=fits_a_table)
    if fits_a_table:
        return

    class_sizes = truth.sum(axis=0)
    by_size = np.argsort(-class_sizes * is_common, kind="stable")
    drawn = np.sort(by_size[: min(sum(is_common), MOST_CLASSES_DRAWN)])
    if len(drawn):
        shares = counts / np.maximum(class_sizes, 1)[:, None]
        svg = figures.confusion(shares[np.ix_(drawn, drawn)], [names[place] for place in drawn])
        yield Figure("confusion", "Confusion matrix of the commoner classes.", svg, wide=True)


def _class_scores(names: list[str], truth: Array, predicted: Array, masked: list[str | None]) -> Table:
    rows: list[list[Any]] = []
    for name, is_true, is_predicted, mask in zip(names, truth.T, predicted.T, masked, strict=True):
        if mask:
            rows.append([name, mask, None, None, None])
            continue
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            is_true, is_predicted, average="binary", zero_division=0
        )
        rows.append([name, int(is_true.sum()), float(precision), float(recall), float(f1)])
    return Table("classes", f"Scores by class. {WHY_WITHHELD}", ["class", "samples", "precision", "recall", "F1"], rows)


def _class_masks(scored: pl.DataFrame, truth: Array, exclusive: bool) -> list[str | None]:
    """What stands in place of each class's count, if anything.

    Classes that are `exclusive` add up to the total, so they are masked together. Other labels are masked one by one.
    """
    columns = [pl.Series(str(place), flags) for place, flags in enumerate(truth.T)]
    people = scored.select("patient_id").with_columns(columns)
    division = {name: pl.col(name) for name in people.columns[1:]}
    masked: dict[str, str] = {}
    if exclusive:
        masked = masks(people, division)
    else:
        for name, test in division.items():
            masked |= masks(people, {name: test})
    return [masked.get(name) if people[name].any() else SUPPRESSED for name in division]


def _threshold_words(evidence: Evidence) -> str:
    if not evidence.outcome.is_event:
        return ""
    if evidence.folds:
        return " at each fold's own threshold"
    calibration = evidence.info.calibration
    words = f" at the threshold {calibration.thresholds[0]:.3f}"
    return f"{words}, which gave the best F1 on validation" if calibration.is_fitted else words
