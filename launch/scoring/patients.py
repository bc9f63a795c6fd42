"""An early warning's scores by patient. Scores by prediction weigh a long stay many times, and a ward counts people.

Shapes are in the names: P patients and R weightings.
"""

from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.intervals import interval, resamples
from chartfuse.launch.scoring.metrics import compute_metrics
from chartfuse.launch.scoring.outcomes import scoring_of

RANKING = ("auroc", "auprc")
TITLES = {
    "auroc": "AUROC of each patient's highest risk",
    "auprc": "AUPRC of each patient's highest risk",
    "alerted": "Share of the patients who were alerted",
    "caught": "Share of those with the event who were alerted in time",
    "falsely_alerted": "Share of those without the event who were alerted",
    "ppv": "Share of those alerted whose alert came true in time",
    "alerts": "Alerts for each patient who was alerted",
    "lead_hours": "Median hours from the first alert in time to the event",
}


def per_patient(predictions: dict[str, pl.DataFrame], target: Target) -> dict[str, Any]:
    """Each split's scores, and under `intervals` their 95% intervals."""
    scores: dict[str, Any] = {}
    intervals = {}
    for split, rows in predictions.items():
        patients = by_patient(rows)
        plain = _scores(patients, target, np.ones((patients.height, 1)))
        if patients["lead_hours"].count() < MIN_PATIENTS:  # the median of so few is one patient's value
            plain["lead_hours"] = np.array([np.nan])
        known = {name: float(value) for name, (value,) in plain.items() if np.isfinite(value)}
        scores[split] = {"n": patients.height} | dict.fromkeys(TITLES) | known

        blocks = [_scores(patients, target, counts_PR) for counts_PR in resamples(np.ones(patients.height, int))]
        intervals[split] = {name: interval(np.concatenate([block[name] for block in blocks])) for name in known}
    return scores | {"intervals": intervals}


def highest_risks(predictions: pl.DataFrame, **further: pl.Expr) -> pl.DataFrame:
    """A row for each patient, who has the event if any prediction's window does."""
    patients = predictions.group_by("patient_id").agg(pl.max("label", "probability", "prediction"), **further)
    return patients.sort("patient_id")


def by_patient(predictions: pl.DataFrame) -> pl.DataFrame:
    """An alert is a `prediction` of 1, and is in time if the event fell within its window."""
    is_alert = pl.col("prediction") == 1
    return highest_risks(predictions, alerts=is_alert.sum(), lead_hours=pl.col("hours_to_event").filter(is_alert).max())


def _scores(patients: pl.DataFrame, target: Target, weights_PR: Array) -> dict[str, Array]:
    def total(values: pl.Series) -> Array:
        return np.asarray(values.cast(pl.Float64).to_numpy() @ weights_PR)

    has_event = patients["label"] == 1
    is_alerted = patients["alerts"] > 0
    caught = total(patients["lead_hours"].is_not_null())
    alerted = total(is_alerted)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            **compute_metrics(RANKING, scoring_of(target).answers(patients), weights_PR),
            "alerted": alerted / patients.height,
            "caught": caught / total(has_event),
            "falsely_alerted": total(is_alerted & ~has_event) / total(~has_event),
            "ppv": caught / alerted,
            "alerts": total(patients["alerts"]) / alerted,
            "lead_hours": _median(patients["lead_hours"].to_numpy(), weights_PR),
        }


def _median(values_P: Array, counts_PR: Array) -> Array:
    """Of the values that are not NaN, each taken so many times."""
    order = np.argsort(values_P)[: np.isfinite(values_P).sum()]
    if not len(order):
        return np.full(counts_PR.shape[1], np.nan)
    running = counts_PR[order].cumsum(axis=0)
    lower = (2 * running >= running[-1]).argmax(axis=0)
    upper = (2 * running > running[-1]).argmax(axis=0)
    return np.asarray(np.where(running[-1] > 0, (values_P[order[lower]] + values_P[order[upper]]) / 2, np.nan))
