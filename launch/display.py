"""What the commands print."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from chartfuse.data.console import is_first_rank
from chartfuse.data.documents import dump_yaml


def show(text: str) -> None:
    if is_first_rank():
        print(text)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    rows = list(rows)
    for place, name in enumerate(header):
        words = any(isinstance(row[place], str) for row in rows)
        table.add_column(name, justify="left" if words else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if is_first_rank():
        Console(markup=False, highlight=False, emoji=False).print(table, "")


def show_scores(metrics: Mapping[str, Any]) -> None:
    rows = {
        f"{split} at {at}" if at else split: scores[split]
        for at, scores in metrics.get("by_time", {"": metrics}).items()
        for split in ("validation", "test", "external")
        if split in scores
    }
    show_table(["", *next(iter(rows.values()))], ([name, *scores.values()] for name, scores in rows.items()))
    if "caution" in metrics:
        show(metrics["caution"])


def show_counts(**groups: Mapping[str, int]) -> None:
    rows = [(f"{group}: {why}", count) for group, counts in groups.items() for why, count in counts.items() if count]
    show_table(["", "count"], rows)


def show_inspection(found: Mapping[str, Any]) -> None:
    if "id" in found:
        show(dump_yaml(found))
        return
    show_counts(dropped=found["dropped"], store={"stays": found["stays"]}, excluded=found["excluded"])
    rows = {"samples": found["samples"], "patients": found["patients"]}
    rows |= {f"{name} {found['class_names'].get(name, '')}": counts for name, counts in found["classes"].items()}
    show_table(["", *found["samples"]], ([name, *counts.values()] for name, counts in rows.items()))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)
