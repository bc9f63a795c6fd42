"""What the commands print."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from chartfuse.data.base.console import is_first_rank

if TYPE_CHECKING:
    from chartfuse.launch.cluster.queue import Submission


LOG_WIDTH = 160


def show(text: str) -> None:
    if is_first_rank():
        print(text)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    rows = list(rows)
    for place, name in enumerate(header):
        holds_text = any(isinstance(row[place], str) for row in rows)
        table.add_column(name, justify="left" if holds_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if is_first_rank():
        width = None if sys.stdout.isatty() else LOG_WIDTH
        Console(markup=False, highlight=False, emoji=False, width=width).print(table, "")


def show_scores(metrics: Mapping[str, Any]) -> None:
    rows = {}
    per_patient = metrics.get("per_patient", {})
    by_time = {metrics["scored_at"]: metrics} if per_patient else metrics.get("by_time", {"": metrics})
    for at, splits in by_time.items():
        for split in ("validation", "test", "external"):
            if split in splits:
                label = f"{split} at {at}" if at else split
                rows[label] = splits[split]

    names = next(iter(rows.values()))
    if "perplexity" in names:  # too many to stand side by side
        show_table(["", *rows], ([name, *(scores[name] for scores in rows.values())] for name in names))
    else:
        show_table(["", *names], ([name, *scores.values()] for name, scores in rows.items()))
    if per_patient:
        by_split = {split: scores for split, scores in per_patient.items() if split != "intervals"}
        names = next(iter(by_split.values()))
        show_table(["by patient", *names], ([split, *scores.values()] for split, scores in by_split.items()))

    if horizon := metrics.get("horizon"):
        show(f"The horizon is {horizon}, in the unit of the follow-up.")
    if folds := metrics.get("cross_validation"):
        show(f"Cross-validated in {len(folds['folds'])} folds by {folds['by']}: each score pools the folds.")
    if change := metrics.get("before_and_after"):
        _show_change(change)
    if (baseline := metrics.get("baseline")) and baseline["interval"]:
        _show_against_baseline(metrics, baseline)


def _show_against_baseline(metrics: Mapping[str, Any], baseline: Mapping[str, Any]) -> None:
    score = baseline["score"]
    ((split, intervals),) = metrics["intervals"].items()
    estimate = _with_ends(metrics[split][score], intervals[score], ".3f", "95% interval: ")
    difference = _with_ends(baseline["difference"], baseline["interval"], "+.3f")
    show(f"The {split} {score} is {estimate}.")
    show(f"On the same inputs, {baseline['model']} has {baseline[split]:.3f}. The difference is {difference}.")


def _with_ends(value: float, ends: Sequence[float] | None, form: str, title: str = "") -> str:
    return f"{value:{form}} ({title}{ends[0]:{form}} to {ends[1]:{form}})" if ends else f"{value:{form}}"


def _show_change(change: Mapping[str, Any]) -> None:
    forms = {"before": ".3f", "after": ".3f", "difference": "+.3f"}
    rows = [
        [name, *(_with_ends(scores[key], scores["intervals"][key], form) for key, form in forms.items())]
        for name, scores in change["scores"].items()
    ]
    show(f"The first run and this one, on {change['n']:,} local {change['split']} samples (95% intervals, paired):")
    show_table(["", *forms], rows)


def show_counts(**groups: Mapping[str, int]) -> None:
    rows = [(f"{group}: {why}", count) for group, counts in groups.items() for why, count in counts.items() if count]
    show_table(["", "count"], rows)


def show_submission(submission: Submission) -> None:
    for script, job in zip_longest(submission.scripts, submission.jobs):
        show(f"Queued job {job}: {script.path}" if job else f"# ---- {script.path}\n{script.text}")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)
