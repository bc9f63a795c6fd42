"""The operating points of a yes-or-no model: at its own threshold, the user's, and those for stated sensitivities."""

from typing import Any

from chartfuse.data.base.ragged import Array
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Table, with_interval
from chartfuse.launch.scoring.operating_points import RATES, operating_point


def operating_points(evidence: Evidence) -> dict[str, Any]:
    """What `metrics.json` gains."""
    scored = evidence.scored
    if not evidence.outcome.is_event or scored["label"].n_unique() < 2:
        return {}
    truth = scored["label"].to_numpy() == 1
    probabilities = scored["probability"].to_numpy()
    calibration = evidence.info.calibration

    def point(rule: str, threshold: float, alerts: Array) -> dict[str, Any]:
        return {"rule": rule, "threshold": threshold} | operating_point(truth, alerts, scored["patient_id"])

    own_rule = "best F1 on validation" if calibration.is_fitted else "the default"
    points = [point(own_rule, calibration.thresholds[0], scored["prediction"].to_numpy() == 1)]
    for sensitivity, threshold in calibration.sensitivity_thresholds.items():
        points.append(point(f"sensitivity of {sensitivity:g} on validation", threshold, probabilities >= threshold))
    for threshold in evidence.recipe.report.thresholds:
        points.append(point("stated", threshold, probabilities >= threshold))
    return {"operating_points": {evidence.split: points}}


def operating_point_table(evidence: Evidence, added_metrics: dict[str, Any]) -> Table:
    points = added_metrics["operating_points"][evidence.split]
    rows = [[point["rule"], point["threshold"], *(_rate(point, name) for name in RATES)] for point in points]
    caption = "Operating points, with 95% intervals. A sample alerts if its probability reaches the threshold."
    if len(points) <= len(evidence.recipe.report.thresholds) + 1 and evidence.recipe.report.sensitivities:
        caption += " The model has no threshold for report.sensitivities, which takes 3 events in validation."
    return Table("operating-points", caption, ["chosen as", "threshold", *RATES.values()], rows)


def _rate(point: dict[str, Any], name: str) -> str:
    decimals = 1 if name == "alerts_per_100_patients" else 2
    return with_interval(point[name], point["intervals"][name], decimals)
