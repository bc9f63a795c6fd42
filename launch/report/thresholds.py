"""The operating points of a yes-or-no model: at its own threshold, the user's, and those for stated sensitivities."""

from typing import Any

import numpy as np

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
    calibrations = [fit.info.calibration for fit in evidence.fits]

    def point(rule: str, thresholds: list[float], alerts: Array) -> dict[str, Any]:
        return _rule(rule, thresholds) | operating_point(truth, alerts, scored["patient_id"])

    own_rule = "best F1 on validation" if evidence.is_calibrated else "the default"
    own_thresholds = [calibration.thresholds[0] for calibration in calibrations]
    points = [point(own_rule, own_thresholds, scored["prediction"].to_numpy() == 1)]
    fit_of_sample = scored["fold"].to_numpy() - 1 if evidence.folds else 0
    for sensitivity in calibrations[0].sensitivity_thresholds:
        if all(sensitivity in calibration.sensitivity_thresholds for calibration in calibrations):
            thresholds = [calibration.sensitivity_thresholds[sensitivity] for calibration in calibrations]
            alerts = probabilities >= np.take(thresholds, fit_of_sample)
            points.append(point(f"sensitivity of {sensitivity:g} on validation", thresholds, alerts))
    for threshold in evidence.recipe.report.thresholds:
        points.append(point("stated", [threshold], probabilities >= threshold))
    return {"operating_points": {evidence.split: points}}


def _rule(rule: str, thresholds: list[float]) -> dict[str, Any]:
    """Each fold has its own threshold, since any other was chosen on some of its patients."""
    if len(thresholds) > 1:
        return {"rule": rule, "threshold": None, "fold_thresholds": thresholds}
    return {"rule": rule, "threshold": thresholds[0]}


def operating_point_table(evidence: Evidence, added_metrics: dict[str, Any]) -> Table:
    points = added_metrics["operating_points"][evidence.split]
    rows = [[point["rule"], _threshold(point), *(_rate(point, name) for name in RATES)] for point in points]
    caption = "Operating points, with 95% intervals. A sample alerts if its probability reaches the threshold."
    if evidence.folds:
        caption += " Each fold chose its own thresholds, whose range is given."
    if len(points) <= len(evidence.recipe.report.thresholds) + 1 and evidence.recipe.report.sensitivities:
        caption += " The model has no threshold for report.sensitivities, which takes 3 events in validation."
    return Table("operating-points", caption, ["chosen as", "threshold", *RATES.values()], rows)


def _threshold(point: dict[str, Any]) -> Any:
    if thresholds := point.get("fold_thresholds"):
        return f"{min(thresholds):.3f} to {max(thresholds):.3f}"
    return point["threshold"]


def _rate(point: dict[str, Any], name: str) -> str:
    decimals = 1 if name == "alerts_per_100_patients" else 2
    return with_interval(point[name], point["intervals"][name], decimals)
