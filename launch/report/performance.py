"""How well the model does: overall, by class, by time, by subgroup, and under a survey's weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from sklearn import metrics

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.launch.report import curves, figures
from chartfuse.launch.report.evidence import Evidence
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
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.predictions import score

MOST_CLASSES_DRAWN = 40


def performance(evidence: Evidence, found: dict[str, Any]) -> Section:
    scored = evidence.scored
    if is_small(scored) or evidence.metrics[evidence.split][evidence.headline] is None:
        return Section("Performance", [Text(f"There are under {MIN_PATIENTS} patients, or their labels do not vary.")])
    blocks: list[Block] = []
    if evidence.outcome.is_amount:
        blocks.append(curves.agreement(evidence))
    elif evidence.outcome.is_event and outcome_is_hidden(scored):
        reason = f"Under {MIN_PATIENTS} patients have the rarer outcome. Curves would give their number away."
        blocks += [Text(reason), *_classes(evidence)]
    else:
        blocks += [*curves.discrimination(evidence), *curves.calibration(evidence), *_classes(evidence)]
    if "by_time" in evidence.metrics:
        rows = [_scores(evidence, at, evidence.all_times.filter(at=at)) for at in evidence.recipe.task.at]
        blocks.append(_scores_table("by-time", "Scores by prediction time.", evidence, rows))
    if rows := [row for division in divisions(evidence.people) for row in _subgroups(evidence, division)]:
        caption = f"Scores by subgroup. Groups of under {MIN_PATIENTS} patients are suppressed. {WHY_WITHHELD}"
        blocks.append(_scores_table("subgroups", caption, evidence, rows))
    if weighted := found.get("survey_weighted"):
        rows = [
            [TITLES[name], with_interval(value, weighted["intervals"][name])]
            for name, value in weighted[evidence.split].items()
        ]
        caption = (
            "Scores under NEISS's survey weights, raised to undo any cap on classes. They stand for the nation's cases "
            "with a diagnosis marker. The 95% intervals resample cases, not hospitals, and so are too narrow."
        )
        blocks.append(Table("survey-weighted", caption, ["", "weighted score"], rows))
    return Section("Performance", [*blocks, *(curves.training(evidence) if evidence.log else ())])


def survey_weighted(evidence: Evidence) -> dict[str, Any]:
    scored = evidence.scored
    if scored["weight"].count() < scored.height or not scored["weight"].sum() or scored["label"].n_unique() < 2:
        return {}
    scores = score(scored, evidence.target, scored["weight"].to_numpy())
    resampled = bootstrap(scored, evidence.target, weighted=True)
    own = {name: scores[name] for name in evidence.scoring.metrics}
    return {"survey_weighted": {evidence.split: own, "intervals": {name: interval(resampled[name]) for name in own}}}


def _scores_table(name: str, caption: str, evidence: Evidence, rows: list[list[Any]]) -> Table:
    return Table(name, caption, ["", "samples", *(f"{TITLES[key]} (95%)" for key in _shown(evidence))], rows)


def _shown(evidence: Evidence) -> list[str]:
    return list(evidence.metrics[evidence.split])[1:3]


def _subgroups(evidence: Evidence, division: Division) -> list[list[Any]]:
    masked = masks(evidence.scored, division)
    return [_scores(evidence, name, evidence.scored.filter(test), masked.get(name)) for name, test in division.items()]


def _scores(evidence: Evidence, group: str, own: pl.DataFrame, mask: str | None = None) -> list[Any]:
    if is_small(own):
        return [group, SUPPRESSED, None, None]
    scores, resampled = score(own, evidence.target), bootstrap(own, evidence.target)
    return [group, mask or own.height, *(with_interval(scores[k], interval(resampled[k])) for k in _shown(evidence))]


def _classes(evidence: Evidence) -> Iterator[Block]:
    scored, target = evidence.scored, evidence.target
    names = ["no outcome", "outcome"] if evidence.outcome.is_event else list(map(evidence.class_name, target.classes))
    truth, picked = evidence.scoring.class_flags(scored)
    masked = _class_masks(scored, truth, exclusive=evidence.outcome.has_classes)
    common = [mask is None for mask in masked]
    counts = truth.T.astype(float) @ picked
    if evidence.outcome.has_classes:
        rows = [
            [name, *(map(int, row) if enough else [None] * len(row))]
            for name, row, enough in zip(names, counts, common, strict=True)
        ]
        caption = f"Confusion matrix{_threshold_words(evidence)}."
        yield Table("confusion", caption, ["true \\ predicted", *names], rows, shown=len(names) <= 6)
        if len(names) > 6:
            by_size = np.argsort(-truth.sum(axis=0) * common, kind="stable")
            drawn = np.sort(by_size[: min(sum(common), MOST_CLASSES_DRAWN)])
            shares = (counts / np.maximum(truth.sum(axis=0), 1)[:, None])[np.ix_(drawn, drawn)]
            if len(drawn):
                yield Figure(
                    "confusion",
                    "Confusion matrix of the commoner classes.",
                    figures.confusion(shares, [names[n] for n in drawn]),
                    True,
                )
    rows = []
    for name, own, chosen, mask in zip(names, truth.T, picked.T, masked, strict=True):
        scores = metrics.precision_recall_fscore_support(own, chosen, average="binary", zero_division=0)[:3]
        rows.append([name, mask, None, None, None] if mask else [name, int(own.sum()), *map(float, scores)])
    yield Table("classes", f"Scores by class. {WHY_WITHHELD}", ["class", "samples", "precision", "recall", "F1"], rows)


def _class_masks(scored: pl.DataFrame, truth: Array, exclusive: bool) -> list[str | None]:
    """What stands in place of each class's count, if anything. A label that is not `exclusive` divides by itself."""
    people = scored.select("patient_id").with_columns(pl.Series(str(place), own) for place, own in enumerate(truth.T))
    division = {name: pl.col(name) for name in people.columns[1:]}
    masked: dict[str, str] = {}
    for own in [division] if exclusive else [{name: test} for name, test in division.items()]:
        masked |= masks(people, own)
    return [masked.get(name) if people[name].any() else SUPPRESSED for name in division]


def _threshold_words(evidence: Evidence) -> str:
    if not evidence.outcome.is_event:
        return ""
    calibration = evidence.info.calibration
    words = f" at the threshold {calibration.thresholds[0]:.3f}"
    return f"{words}, which gave the best F1 on validation" if calibration.is_fitted else words
