"""What happens if a yes-or-no model alerts at a threshold."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from chartfuse.data.base.ragged import Array
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.scoring.calibration import LEAST_EVENTS, Calibration
from chartfuse.launch.scoring.predictions import headline_rows

Z = float(special.ndtri(0.975))
RATES = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "alerts_per_100_patients": "alerts per 100 patients",
}
"""The title of each key of an operating point."""


def with_sensitivities(calibration: Calibration, validation: pl.DataFrame, recipe: Recipe) -> Calibration:
    """Add the highest threshold that reaches each of `report.sensitivities` in these calibrated predictions.

    Each lies halfway between two samples, so that rounding moves neither across it and it reveals no patient's risk.
    """
    validation = headline_rows(validation, recipe.task)
    probabilities = validation["probability"].to_numpy()
    events_falling = np.sort(probabilities[validation["label"].to_numpy() == 1])[::-1]
    thresholds = {}
    if len(events_falling) >= LEAST_EVENTS:
        reached = np.arange(1, len(events_falling) + 1) / len(events_falling)
        for sensitivity in recipe.report.sensitivities:
            last_caught = events_falling[np.searchsorted(reached, sensitivity)]
            next_below = probabilities[probabilities < last_caught].max(initial=0)
            thresholds[sensitivity] = float(last_caught + next_below) / 2
    return calibration.model_copy(update={"sensitivity_thresholds": thresholds})


def operating_point(truth: Array, alerts: Array, patients: pl.Series) -> dict[str, Any]:
    """Each of `RATES`, and their `intervals`. The arguments have a value for each sample."""
    numbers = patients.rank("dense").to_numpy() - 1
    everyone = np.ones(len(truth), bool)
    estimates = {
        "sensitivity": _share(alerts, truth, numbers),
        "specificity": _share(~alerts, ~truth, numbers),
        "ppv": _share(truth, alerts, numbers),
        "npv": _share(~truth, ~alerts, numbers),
        "alerts_per_100_patients": _share(alerts, everyone, numbers, scale=100 * len(truth) / patients.n_unique()),
    }
    intervals = {name: ends for name, (_, ends) in estimates.items()}
    return {name: value for name, (value, _) in estimates.items()} | {"intervals": intervals}


def _share(holds: Array, among: Array, patients: Array, scale: float = 1) -> tuple[float | None, list[float] | None]:
    """A share and Wilson's interval, at the effective sample size that the patients' repeated samples leave.

    A bootstrap would give a sensitivity of 12 in 12 an interval without width.
    """
    if not among.any():
        return None, None
    hits = np.bincount(patients[among], holds[among])
    sizes = np.bincount(patients[among])
    samples = sizes.sum()
    share = hits.sum() / samples

    if share in (0, 1):  # nothing shows how alike a patient's samples are, so they count as one
        effective = float(np.count_nonzero(sizes))
    else:
        variance = ((hits - share * sizes) ** 2).sum() / samples**2
        independent_variance = share * (1 - share) / samples
        effective = samples / max(variance / independent_variance, 1)

    centre = share + Z**2 / (2 * effective)
    margin = Z * np.sqrt(share * (1 - share) / effective + Z**2 / (4 * effective**2))
    ends = np.array([centre - margin, centre + margin]) / (1 + Z**2 / effective)
    return float(scale * share), (scale * ends.clip(0, 1)).tolist()
