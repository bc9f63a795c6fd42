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
    tested = [name[5:-5] for name in summary.columns if name.startswith("test_") and name.endswith("_mean")]
    shown = [("validation", metric), *(("test", name) for name in tested if name in TITLES)]

    def spread(row: dict[str, object], split: str, name: str) -> str:
        mean, sd = row[f"{split}_{name}_mean"], row[f"{split}_{name}_sd"]
        return cell(mean) + f" ± {cell(sd)}" * (sd is not None)

    def against_baseline(row: dict[str, Any]) -> list[str]:
        mean, margin = row["above_baseline"], row["margin"]
        return [with_interval(mean, margin and (mean - margin, mean + margin))] * compared

    compared = bool(summary["above_baseline"].count())
    rows = [
        [
            row["candidate"],
            *(row[key] for key in varied),
            f"{row['finished']} of {row['trials']}",
            *(spread(row, *pair) for pair in shown),
            *against_baseline(row),
        ]
        for row in summary.iter_rows(named=True)
    ]
    header = ["candidate", *varied, "finished", *(f"{split} {TITLES.get(name, name)}" for split, name in shown)]
    header += ["above the baseline (95%)"] * compared
    return Table(
        "candidates", "Mean and standard deviation over each candidate's seeds.", header, rows, 1 + len(varied)
    )


def write_comparison(path: Path, summary: pl.DataFrame, trials: pl.DataFrame, metric: str, best: int | None) -> None:
    table, name = candidate_table(summary, metric), TITLES.get(metric, metric)
    verdict = (
        "No candidate has finished all of its trials."
        if best is None
        else f"Candidate {best} has the best validation {name}."
    )
    blocks: list[Block] = [Text(f"{verdict} Test scores play no part in the choice.", "verdict"), table]
    labels = pl.Series([" ".join([f"{row[0]}:", *row[1 : table.words]]) for row in table.cells])
    scored = summary.select(
        labels, f"validation_{metric}_mean", pl.col(f"validation_{metric}_sd").fill_null(0)
    ).drop_nulls()
    svg = figures.bars(dict(scored[:, :2].rows()), f"Validation {name}", scored[:, 2].to_list(), dots=True)
    blocks.append(Figure("candidates", "Each candidate's mean, and one standard deviation.", svg, wide=True))
    listed = trials.select("trial", "candidate", "state", "reason", f"validation_{metric}")
    every = Table("trials", "Each trial's folder has its own report.", listed.columns, listed.rows(), 4)
    write_page(path, f"Sweep {path.parent.name}", [Section("", blocks), Section("Trials", [every])])
