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


def score_splits(predictions: dict[str, pl.DataFrame], target: Target, task: TaskSettings) -> dict[str, Any]:
    """Each split's scores at the first prediction time, and under `by_time` those at each of several.

    An early warning's are of all its times together, and under `per_patient` it has those that count each patient once.
    """
    metrics: dict[str, Any]
    has_task_times = any(at in rows["at"] for at in task.at for rows in predictions.values())
    if len(task.at) > 1 and has_task_times:
        by_time = {
            at: {split: score(rows.filter(at=at), target) for split, rows in predictions.items()} for at in task.at
        }
        metrics = by_time[task.at[0]] | {"by_time": by_time}
        first_time = {split: rows.filter(at=task.at[0]) for split, rows in predictions.items()}
    else:
        first_time = predictions
        metrics = {split: score(rows, target) for split, rows in predictions.items()}
    if task.definition.warns:
        metrics |= {split: score(rows, target) for split, rows in predictions.items()}
        metrics["per_patient"] = per_patient(predictions, target)
    if by_horizon := target.by_horizon():
        metrics["horizon"] = next(name for name, moved in by_horizon.items() if moved == target)
        metrics["by_horizon"] = {
            name: {split: score(rows, moved, names=AT_A_HORIZON) for split, rows in first_time.items()}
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
