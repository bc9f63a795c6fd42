"""A sweep's page: its candidates side by side."""

from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.launch.report import figures
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text, cell, with_interval, write_page
from chartfuse.launch.scoring.metrics import TITLES


def candidate_table(summary: pl.DataFrame, metric: str) -> Table:
    """Each candidate's settings, its validation score and all of its test scores, as mean ± standard deviation."""
    varied = summary.columns[1 : summary.columns.index("finished")]
    tested = [
        name.removeprefix("test_").removesuffix("_mean")
        for name in summary.columns
        if name.startswith("test_") and name.endswith("_mean")
    ]
    shown = [("validation", metric), *(("test", name) for name in tested if name in TITLES)]
    has_baseline = summary["above_baseline"].count() > 0

    header = ["candidate", *varied, "finished", *(f"{split} {TITLES.get(name, name)}" for split, name in shown)]
    if has_baseline:
        header.append("above the baseline (95%)")

    rows = []
    for candidate in summary.iter_rows(named=True):
        row = [
            candidate["candidate"],
            *(candidate[key] for key in varied),
            f"{candidate['finished']} of {candidate['trials']}",
            *(_mean_and_sd(candidate, split, name) for split, name in shown),
        ]
        if has_baseline:
            row.append(_against_baseline(candidate))
        rows.append(row)
    caption = "Mean and standard deviation over each candidate's seeds."
    return Table("candidates", caption, header, rows, words=1 + len(varied))


def write_comparison(path: Path, summary: pl.DataFrame, trials: pl.DataFrame, metric: str, best: int | None) -> None:
    if best is None:
        verdict = "No candidate has finished all of its trials."
    else:
        verdict = f"Candidate {best} has the best validation {TITLES.get(metric, metric)}."
    table = candidate_table(summary, metric)
    blocks: list[Block] = [
        Text(f"{verdict} Test scores play no part in the choice.", "verdict"),
        table,
        _candidate_figure(summary, table, metric),
    ]

    listed = trials.select("trial", "candidate", "state", "reason", f"validation_{metric}")
    trial_table = Table("trials", "Each trial's folder has its own report.", listed.columns, listed.rows(), words=4)
    write_page(path, f"Sweep {path.parent.name}", [Section("", blocks), Section("Trials", [trial_table])])


def _candidate_figure(summary: pl.DataFrame, table: Table, metric: str) -> Figure:
    labels = pl.Series([" ".join([f"{row[0]}:", *row[1 : table.words]]) for row in table.cells])
    scored = summary.select(
        labels, f"validation_{metric}_mean", pl.col(f"validation_{metric}_sd").fill_null(0)
    ).drop_nulls()
    means = dict(scored[:, :2].rows())
    deviations = scored[:, 2].to_list()
    svg = figures.bars(means, f"Validation {TITLES.get(metric, metric)}", deviations, dots=True)
    return Figure("candidates", "Each candidate's mean, and one standard deviation.", svg, wide=True)


def _mean_and_sd(candidate: dict[str, Any], split: str, metric: str) -> str:
    mean = candidate[f"{split}_{metric}_mean"]
    sd = candidate[f"{split}_{metric}_sd"]
    return cell(mean) if sd is None else f"{cell(mean)} ± {cell(sd)}"


def _against_baseline(candidate: dict[str, Any]) -> str:
    mean = candidate["above_baseline"]
    margin = candidate["margin"]
    return with_interval(mean, (mean - margin, mean + margin) if margin else None)
