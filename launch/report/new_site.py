"""A model before and after it was recalibrated or fine-tuned, on local patients whom neither version has seen."""

from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.launch.report.estimates import signed
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Block, Section, Table, Text, with_interval
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.predictions import score
from chartfuse.launch.scoring.reliability import Tally, calibration_line

KEY = "before_and_after"
LINE_TITLES = {"calibration_intercept": "Calibration intercept", "calibration_slope": "Calibration slope"}


def before_and_after(evidence: Evidence) -> dict[str, Any]:
    """What `metrics.json` gains. Both versions get the same resamples, so the differences' intervals are paired."""
    if evidence.before_scored is None or evidence.metrics[evidence.split][evidence.headline] is None:
        return {}
    before, resampled_before = _estimates(evidence, evidence.before_scored)
    after, resampled_after = _estimates(evidence, evidence.scored)
    scores = {
        name: {
            "before": before[name],
            "after": after[name],
            "difference": None if None in (before[name], after[name]) else after[name] - before[name],
            "intervals": {
                "before": interval(resampled_before[name]),
                "after": interval(resampled_after[name]),
                "difference": interval(resampled_after[name] - resampled_before[name]),
            },
        }
        for name in resampled_after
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


def _estimates(evidence: Evidence, scored: pl.DataFrame) -> tuple[dict[str, Any], dict[str, Array]]:
    """Each score, and its value in each resample."""
    scores = score(scored, evidence.target)
    resampled = bootstrap(scored, evidence.target)
    if not evidence.scoring.has_confidence:
        return scores, resampled

    truth, probabilities = evidence.scoring.confidence(scored)
    patients = scored["patient_id"].gather(np.arange(scored.height).repeat(len(truth) // scored.height))
    scores |= {f"calibration_{name}": value for name, value in calibration_line(truth, probabilities).items()}
    tally = Tally.resampled(truth, probabilities, patients)
    return scores, resampled | {"calibration_intercept": tally.intercepts(), "calibration_slope": tally.slopes()}


def _row(name: str, scores: dict[str, Any]) -> list[str | None]:
    intervals = scores["intervals"]
    difference = None
    if scores["difference"] is not None:
        difference = signed({"difference": scores["difference"], "interval": intervals["difference"]})
    versions = [with_interval(scores[version], intervals[version]) for version in ("before", "after")]
    return [(TITLES | LINE_TITLES)[name], *versions, difference]
