"""A model before and after it was recalibrated or fine-tuned, on local patients whom neither version has seen."""

from typing import Any

import polars as pl

from chartfuse.launch.report.curves import confidence
from chartfuse.launch.report.estimates import Estimate, signed
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Section, Table, Text, with_interval
from chartfuse.launch.scoring.intervals import interval
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.reliability import Tally, calibration_line

KEY = "before_and_after"
LINE_TITLES = {"calibration_intercept": "Calibration intercept", "calibration_slope": "Calibration slope"}


def before_and_after(evidence: Evidence) -> dict[str, Any]:
    """What `metrics.json` gains. Both versions get the same resamples, so the differences' intervals are paired."""
    if evidence.before_scored is None or evidence.metrics[evidence.split][evidence.headline] is None:
        return {}
    before = _estimate(evidence, evidence.before_scored)
    after = _estimate(evidence, evidence.scored)
    scores = {
        name: {
            "before": before.scores[name],
            "after": after.scores[name],
            "difference": change["difference"],
            "intervals": {
                "before": interval(before.resampled[name]),
                "after": interval(after.resampled[name]),
                "difference": change["interval"],
            },
        }
        for name, change in after.above(before).items()
    }
    return {KEY: {"split": evidence.split, "n": evidence.scored.height, "scores": scores}}


def new_site(evidence: Evidence, added_metrics: dict[str, Any]) -> Section:
    if not (change := added_metrics.get(KEY)) or not (origin := evidence.info.origin):
        return Section("Before and after")
    rows = [_row(name, scores) for name, scores in change["scores"].items()]
    caption = (
        f"The first run's model, and the {origin.how} one, on the {change['n']:,} {evidence.split} samples. "
        "The 95% intervals of the differences are paired."
    )
    blocks: list[Block] = [Table("before-and-after", caption, ["", "before", "after", "difference"], rows)]
    if LINE_TITLES.keys() <= change["scores"].keys():
        blocks.append(
            Text("The intercept is ideally 0, and above 0 the risks are too low. The slope is ideally 1.", "aside")
        )
    if origin.how == "recalibrated":
        blocks.append(Text("Here validation means the local patients on whom the model was calibrated.", "aside"))
    return Section("Before and after", blocks)


def _estimate(evidence: Evidence, scored: pl.DataFrame) -> Estimate:
    """The outcome's own scores, and those of its calibration."""
    names = evidence.scoring.metrics
    if evidence.outcome.is_timed:
        names += ("horizon_ratio",)
    estimate = Estimate.of(scored, evidence.target, names)
    if not evidence.scoring.has_confidence:
        return estimate

    truth, probabilities, patients = confidence(evidence.scoring, scored)
    line = {f"calibration_{name}": value for name, value in calibration_line(truth, probabilities).items()}
    tally = Tally.resampled(truth, probabilities, patients)
    resampled = {"calibration_intercept": tally.intercepts(), "calibration_slope": tally.slopes()}
    return Estimate(estimate.scores | line, estimate.resampled | resampled)


def _row(name: str, scores: dict[str, Any]) -> list[str]:
    intervals = scores["intervals"]
    difference = signed({"difference": scores["difference"], "interval": intervals["difference"]})
    versions = [with_interval(scores[version], intervals[version]) for version in ("before", "after")]
    return [(TITLES | LINE_TITLES)[name], *versions, difference]
