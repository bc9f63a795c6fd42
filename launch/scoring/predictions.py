"""From a model's outputs to its table of predictions, and from that to its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.outcomes import truth_columns
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.metrics import AT_A_HORIZON, compute_metrics
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.patients import per_patient

ALL_TIMES = "all times"
RETROSPECTIVE = "Retrospective: the inputs run to discharge, so these scores are not those of a forecast."


def prediction_table(samples: pl.DataFrame, outputs: Array, target: Target, calibration: Calibration) -> pl.DataFrame:
    scoring = scoring_of(target)
    columns = scoring.columns(scoring.values(outputs, calibration), calibration)
    known = [name for name in ("split", *truth_columns(samples)) if name in samples.columns and samples[name].count()]
    if "hours_to_event" in samples.columns and samples["label"].count():
        known += ["patient_id", "hours_to_event"]
    return samples.select("id", "at").with_columns(**columns).hstack([samples[name] for name in known])


def pooled(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Each fold's rows in turn, with their `fold`, in the columns that all of them have."""
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    numbered = [table.select(shared).with_columns(fold=fold) for fold, table in enumerate(tables, 1)]
    return pl.concat(numbered, how="vertical_relaxed")


def score(
    predictions: pl.DataFrame, target: Target, weights: Array | None = None, names: tuple[str, ...] | None = None
) -> dict[str, Any]:
    """Scores are null where all labels are the same."""
    scoring = scoring_of(target)
    names = names or scoring.metrics
    scores: dict[str, Any] = {"n": predictions.height} | dict.fromkeys(names)
    if not scoring.outcome.varies(predictions):
        return scores
    weights = np.ones(predictions.height) if weights is None else weights
    for name, (value,) in compute_metrics(names, scoring.answers(predictions), weights[:, None]).items():
        if np.isfinite(value):
            scores[name] = float(value)
    return scores


def headline_rows(predictions: pl.DataFrame, task: TaskSettings) -> pl.DataFrame:
    """Those that the plain scores are of: the first time's or, for an early warning or a label table's times, all."""
    if task.definition.warns or not predictions["at"].is_in(task.at).any():
        return predictions
    return predictions.filter(at=task.at[0])


def score_splits(predictions: dict[str, pl.DataFrame], target: Target, task: TaskSettings) -> dict[str, Any]:
    """Each split's plain scores. Of several times, `scored_at` says which those are of, and `by_time` has each.

    An early warning has under `per_patient` the scores that count each patient once.
    """
    headline = {split: headline_rows(rows, task) for split, rows in predictions.items()}
    metrics: dict[str, Any] = {split: score(rows, target) for split, rows in headline.items()}
    if len(task.at) > 1 and any(rows["at"].is_in(task.at).any() for rows in predictions.values()):
        metrics["scored_at"] = task.at[0]
        metrics["by_time"] = {
            at: {split: score(rows.filter(at=at), target) for split, rows in predictions.items()} for at in task.at
        }
    if task.definition.warns:
        metrics["scored_at"] = ALL_TIMES
        metrics["per_patient"] = per_patient(predictions, target)
    if by_horizon := target.by_horizon():
        metrics["horizon"] = next(name for name, moved in by_horizon.items() if moved == target)
        metrics["by_horizon"] = {
            name: {split: score(rows, moved, names=AT_A_HORIZON) for split, rows in headline.items()}
            for name, moved in by_horizon.items()
        }
    if task.retrospective:
        metrics |= {"retrospective": True, "caution": RETROSPECTIVE}
    return metrics


def score_cautions(predictions: dict[str, pl.DataFrame], metrics: dict[str, Any], target: Target) -> list[str]:
    """Of the splits in `predictions`, whose scores are in `metrics`."""
    scoring = scoring_of(target)
    cautions = [metrics["caution"]] if "caution" in metrics else []
    for split, rows in predictions.items():
        if metrics[split][scoring.headline] is None:
            cautions.append(f"The {split} samples all have one label, so they have no scores.")
        if split == "external":
            names = scoring.outcome.names(rows["label"])
            if unknown := int((~names.is_in([*target.classes, ""])).sum()):
                fate = scoring.unknown_class_fate
                cautions.append(f"{unknown:,} labels are of classes that the model does not have, and {fate}.")
    return cautions
