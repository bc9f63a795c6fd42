"""What a sweep leaves beside its trials: their results, a summary, a page and the best recipe."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.base.outputs import write_text
from chartfuse.data.tables.writer import write_table
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.report.comparison import candidate_table, write_comparison
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.sweeps.folder import SweepFolder, TrialResult

SCORES = pl.col("^(validation|test)_.*$")


@dataclass(frozen=True)
class Results:
    trials: pl.DataFrame
    summary: pl.DataFrame
    """A row for each candidate, with the mean and the sample standard deviation over its finished trials."""
    metric: str | None
    best: int | None
    """The candidate with the best mean validation score, of those whose trials have all finished."""


def write_results(sweep: SweepFolder) -> Results:
    """Tasks that end together both write, so each goes on until what it wrote is still true."""
    trial_results = sweep.trial_results()
    while True:
        results = _results(sweep, trial_results)
        _write_files(sweep, results, trial_results)
        latest = sweep.trial_results()
        if latest == trial_results:
            return results
        trial_results = latest


def _write_files(sweep: SweepFolder, results: Results, trial_results: list[TrialResult]) -> None:
    write_table(results.trials, sweep.path / "results.csv")
    write_table(results.summary, sweep.path / "summary.csv")

    if results.metric:
        table = candidate_table(results.summary, results.metric)
        lines = [table.header, ["---"] * len(table.header), *table.cells]
        write_text(sweep.path / "summary.md", "".join(f"| {' | '.join(line)} |\n" for line in lines))
        write_comparison(sweep.path / "report.html", results.summary, results.trials, results.metric, results.best)

    if results.best is not None:
        first = next(result.trial for result in trial_results if result.trial.candidate == results.best)
        best = load_recipe(first.folder / "config.yaml", [{"out": None}])
        write_text(sweep.path / "best.yaml", best.as_yaml())


def _results(sweep: SweepFolder, trial_results: list[TrialResult]) -> Results:
    trials = pl.DataFrame([_row(sweep, result) for result in trial_results], infer_schema_length=None)
    trials = trials.with_columns(pl.col("above_baseline", "margin").cast(pl.Float64))

    varied = [key for key in sweep.plan.search or sweep.plan.cells[0] if key in trials.columns]
    scores = SCORES.cast(pl.Float64)
    summary = trials.group_by("candidate", *varied, maintain_order=True).agg(
        (pl.col("state") == "finished").sum().alias("finished"),
        pl.len().alias("trials"),
        scores.mean().name.suffix("_mean"),
        scores.std().name.suffix("_sd"),
        pl.col("above_baseline").mean(),
    )
    margins = [_mean_margin(trials.filter(candidate=number), sweep.path) for number in summary["candidate"]]
    summary = summary.with_columns(margin=pl.Series(margins, dtype=pl.Float64))

    values = sweep.values(trial_results)
    best = max(values, key=values.__getitem__, default=None)
    return Results(trials, summary, sweep.metric(trial_results), best)


def _mean_margin(trials: pl.DataFrame, folder: Path) -> float | None:
    """The half-width of the mean difference's interval. A stay that several trials score is no new evidence."""
    errors = []
    for name, margin in trials.drop_nulls("margin").select("trial", "margin").rows():
        predictions = RunFolder(folder / name).predictions.read_bytes()
        stays = pl.read_parquet(predictions, columns=["id", "split"]).unique(maintain_order=True)
        scored = stays.filter(split="test" if "test" in stays["split"] else "validation")
        errors.append(scored.select("id", error=margin / pl.len().sqrt()))
    if not errors:
        return None
    by_stay = pl.concat(errors).group_by("id").sum().sort("id")
    return math.hypot(*by_stay["error"]) / len(errors)


def _row(sweep: SweepFolder, result: TrialResult) -> dict[str, Any]:
    trial = result.trial
    metrics = result.metrics or {}
    settings = (sweep.candidate(trial.candidate) or {}) | trial.repeat
    baseline = metrics.get("baseline", {})
    ends = baseline.get("interval")
    return {
        "trial": trial.folder.name,
        "candidate": trial.candidate,
        **{key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()},
        "state": result.state,
        "reason": result.reason,
        **{
            f"{split}_{name}": score
            for split in ("validation", "test")
            for name, score in metrics.get(split, {}).items()
        },
        "above_baseline": baseline.get("difference"),
        "margin": (ends[1] - ends[0]) / 2 if ends else None,
    }
