"""A survival model's part of the report. No point or count stands for fewer than `MIN_PATIENTS` patients."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib.ticker import MaxNLocator

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.survival import longest_follow_up
from chartfuse.data.tasks.target import Hazards, Target, in_words
from chartfuse.launch.report import figures
from chartfuse.launch.report.curves import DIAGONAL, SQUARE
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import SUPPRESSED, is_small
from chartfuse.launch.report.page import Block, Figure, Table, Text, with_interval
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.kaplan_meier import calibration_slope, kaplan_meier
from chartfuse.launch.scoring.metrics import AT_A_HORIZON, TITLES
from chartfuse.launch.scoring.outcomes import survival_column
from chartfuse.launch.scoring.predictions import score

LEAST_GROUP = 2 * MIN_PATIENTS
MOST_CALIBRATION_GROUPS = 10
EVENTS_IN_A_GROUP = 10
"""On average, so that a group's observed risk is not mostly noise."""
RISK_GROUPS = {1: ["all"], 2: ["lower risk", "higher risk"], 3: ["low risk", "middle risk", "high risk"]}
COLOURS = (figures.BLUE, figures.GREY, figures.ORANGE)
CURVE_POINTS = 40
CALIBRATION = "Calibration of the risk of the event by"


def survival_blocks(evidence: Evidence) -> Iterator[Block]:
    hazards = evidence.target.hazards
    assert hazards
    scored = evidence.scored
    yield _by_horizon(scored, evidence.target, hazards)
    if is_small(scored.filter(label=1)):
        yield Text(f"Under {MIN_PATIENTS} patients have the event. Curves would give their number away.")
        return

    groups = _by_risk(scored, max(RISK_GROUPS))
    named = dict(zip(RISK_GROUPS[len(groups)], groups, strict=True))
    yield from _curves(named, hazards)
    stages = {"uncalibrated": scored}
    if evidence.is_calibrated:
        stages = {"after calibration": scored, "before calibration": evidence.uncalibrated}
    yield calibration_figure(stages, hazards)
    yield _calibration_table(stages, hazards)
    yield _risk_groups(named, hazards)


def curve_times(group: pl.DataFrame, grid: Array) -> Array:
    """Those of the grid at which enough patients are still followed, and enough have left since the one before."""
    longest = longest_follow_up(group)
    times = []
    left_before = 0
    for time in grid:
        left = int((longest <= time).sum())
        if left - left_before >= MIN_PATIENTS and (longest >= time).sum() >= MIN_PATIENTS:
            times.append(time)
            left_before = left
    return np.array(times)


def _by_risk(scored: pl.DataFrame, most: int) -> list[pl.DataFrame]:
    """Groups of about equal size, the lowest risks first. Equal risks share a group."""
    for count in range(min(most, scored["patient_id"].n_unique() // LEAST_GROUP), 1, -1):
        places = ((scored["risk"].rank() - 1) * count // scored.height).alias("group")
        groups = scored.with_columns(places).sort("group").partition_by("group")
        if not any(map(is_small, groups)):
            return groups
    return [scored]


def _by_horizon(scored: pl.DataFrame, target: Target, hazards: Hazards) -> Table:
    rows = []
    for name, moved in target.by_horizon().items():
        scores = score(scored, moved, names=AT_A_HORIZON)
        resampled = bootstrap(scored, moved, names=AT_A_HORIZON)
        rows.append([name, *(with_interval(scores[metric], interval(resampled[metric])) for metric in AT_A_HORIZON)])
    caption = "Scores of the event by each horizon, weighted by the inverse chance of being uncensored."
    header = [f"horizon ({hazards.unit})", *(f"{TITLES[metric]} (95%)" for metric in AT_A_HORIZON)]
    return Table("by-horizon", caption, header, rows)


def _curves(groups: Mapping[str, pl.DataFrame], hazards: Hazards) -> Iterator[Block]:
    reach = max(group["followed"].to_numpy().max() for group in groups.values())
    grid = np.union1d(MaxNLocator(CURVE_POINTS, steps=[1, 2, 5, 10]).tick_values(0, reach)[1:], hazards.horizons)
    rows: list[list[Any]] = []
    with figures.drawing(svg := io.StringIO(), fitted=False) as figure:
        axes = figure.add_axes(figures.LINE_AXES)
        for (name, group), colour in zip(groups.items(), COLOURS, strict=False):
            times = curve_times(group, grid)
            estimates = kaplan_meier(group, times)
            rows += [[name, f"{time:g}", *point] for time, point in zip(times, estimates.tolist(), strict=True)]

            survival, low, high = np.vstack([np.ones(3), estimates]).T
            axes.plot([0, *times], survival, color=colour, marker="o", markersize=3, label=name)
            axes.fill_between([0, *times], low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel=figures.short(hazards.unit, 60), ylabel="Free of the event", xlim=(0, None), ylim=(0, 1.01))
        axes.legend()
    caption = (
        f"Kaplan-Meier curves by predicted risk, with 95% bands. At each point at least {MIN_PATIENTS} patients are "
        "still followed, and as many have left since the point before."
    )
    yield Figure("kaplan-meier", caption, svg.getvalue())
    yield Table("kaplan-meier", caption, ["group", "time", "survival", "low", "high"], rows, shown=False)


def calibration_figure(models: Mapping[str, pl.DataFrame], hazards: Hazards) -> Figure:
    curves: dict[str, figures.Line] = {}
    for name, scored in models.items():
        most = int(np.clip(scored.filter(label=1).height // EVENTS_IN_A_GROUP, 3, MOST_CALIBRATION_GROUPS))
        predicted, observed = np.transpose([_risks(group, hazards) for group in _by_risk(scored, most)])
        curves[name] = predicted, observed
    svg = figures.lines(curves, "Predicted", "Observed (Kaplan-Meier)", {"ideal": DIAGONAL}, "o", **SQUARE)
    return Figure("calibration", f"{CALIBRATION} {hazards.horizon_in_words}, in groups of equal size.", svg)


def _calibration_table(stages: Mapping[str, pl.DataFrame], hazards: Hazards) -> Table:
    horizon = hazards.horizons[0]
    rows = []
    for name, scored in stages.items():
        slope = calibration_slope(scored, scored[survival_column(horizon)].to_numpy(), horizon)
        rows.append([name, slope, *_risks(scored, hazards)])
    caption = f"{CALIBRATION} {hazards.horizon_in_words}. An ideal slope is 1."
    return Table("calibration", caption, ["", "slope", "mean predicted", "observed"], rows)


def _risks(samples: pl.DataFrame, hazards: Hazards) -> tuple[float, float]:
    """Predicted and observed, by the first horizon."""
    observed = kaplan_meier(samples, np.array(hazards.horizons[:1]))[0, 0]
    return float(samples["risk"].to_numpy().mean()), 1 - float(observed)


def _risk_groups(groups: Mapping[str, pl.DataFrame], hazards: Hazards) -> Table:
    horizons = np.sort(hazards.horizons)
    rows = []
    for name, group in groups.items():
        for horizon, (observed, *ends) in zip(horizons, kaplan_meier(group, horizons).tolist(), strict=True):
            predicted = float(group[survival_column(horizon)].to_numpy().mean())
            estimate = with_interval(observed, ends if np.isfinite(ends).all() else None)
            is_few = is_small(group.filter(pl.col("followed") >= horizon))
            rows.append([name, in_words(horizon), group.height, predicted, SUPPRESSED if is_few else estimate])
    caption = "Survival by risk group. Kaplan-Meier's intervals count each sample as a patient."
    header = ["group", f"horizon ({hazards.unit})", "samples", "predicted", "observed (95%)"]
    return Table("risk-groups", caption, header, rows, words=2)
