"""The scores' intervals, and the paired differences from the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.target import Target
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.page import Table
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.metrics import LOWER_IS_BETTER, TITLES
from chartfuse.launch.scoring.predictions import score


@dataclass(frozen=True)
class Estimate:
    scores: dict[str, Any]
    resampled: dict[str, Array]

    @classmethod
    def of(cls, predictions: pl.DataFrame, target: Target, names: tuple[str, ...]) -> Self:
        scores = score(predictions, target, names=names)
        return cls({name: scores[name] for name in names}, bootstrap(predictions, target, names=names))

    def above(self, baseline: Self) -> dict[str, Any]:
        """The paired difference in each score that both have."""
        return {
            name: {
                "difference": self.scores[name] - baseline_score,
                "interval": interval(self.resampled[name] - baseline.resampled[name]),
            }
            for name, baseline_score in baseline.scores.items()
            if baseline_score is not None and self.scores.get(name) is not None
        }


def estimates(evidence: Evidence) -> dict[str, Any]:
    """What `metrics.json` gains: the intervals, and the comparisons with the baseline."""
    split = evidence.split
    headline = evidence.headline
    if evidence.metrics[split][headline] is None:
        return {"intervals": {split: {}}}

    model = Estimate.of(evidence.scored, evidence.target, evidence.scoring.metrics)
    intervals = {name: interval(values) for name, values in model.resampled.items()}
    added_metrics: dict[str, Any] = {"intervals": {split: intervals}}
    if evidence.baseline is None or evidence.baseline_scored is None:
        return added_metrics

    baseline = Estimate.of(evidence.baseline_scored, evidence.target, evidence.scoring.compared)
    differences = model.above(baseline)
    added_metrics["baseline"] = {
        "model": evidence.baseline[0],
        "score": headline,
        split: baseline.scores[headline],
        **differences[headline],
        "scores": baseline.scores,
        "differences": differences,
    }
    if evidence.network_scored is not None:
        network = Estimate.of(evidence.network_scored, evidence.target, evidence.scoring.compared)
        added_metrics["network"] = {"scores": network.scores, "differences": network.above(baseline)}
    return added_metrics


def against_baseline(evidence: Evidence, added_metrics: dict[str, Any]) -> Iterator[Table]:
    if not (baseline := added_metrics.get("baseline")):
        return
    models = {"the model": (evidence.metrics[evidence.split], baseline["differences"])}
    if network := added_metrics.get("network"):
        models["its network alone"] = network["scores"], network["differences"]
    models["the baseline"] = baseline["scores"], {}

    names = evidence.scoring.compared
    rows = []
    for model, (scores, differences) in models.items():
        above = [signed(differences[name]) if name in differences else None for name in names]
        rows.append([model, *(scores[name] for name in names), *above])
    header = ["", *(TITLES[name] for name in names), *(f"difference in {TITLES[name]} (95%)" for name in names)]
    yield Table("baseline", f"Against the baseline, {baseline['model']}. The intervals are paired.", header, rows)


def verb_for(metric: str, difference_interval: list[float]) -> str:
    low, high = difference_interval
    if low <= 0 <= high:
        return "is not clearly different from"
    return "beats" if (high < 0) == (metric in LOWER_IS_BETTER) else "is worse than"


def signed(compared: dict[str, Any]) -> str:
    """As `+0.012 (-0.003 to +0.027)`."""
    difference = f"{compared['difference']:+.3f}"
    if not compared["interval"]:
        return difference
    low, high = compared["interval"]
    return f"{difference} ({low:+.3f} to {high:+.3f})"
