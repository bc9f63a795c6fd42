"""What was decided of a table, for the user to check."""

from rich import box
from rich.console import Console
from rich.table import Table

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.console import say
from chartfuse.data.corpora.table.layout import Layout

WIDTH = 120


def say_layout(layout: Layout, sources: list[str], rows: int, unlabelled: int) -> None:
    """The `sources` end with those of the layout's joins."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("column", "read as", "why", "to change it"):
        table.add_column(heading, overflow="fold")
    label = layout.label
    table.add_row(label.name, f"label, {label.kind}", label.why, label.change)
    if label.followed:
        table.add_row(label.followed, "follow-up", "the time to the event or to censoring; no input", "--followed")
    for column in layout.columns:
        table.add_row(column.name, column.role, column.why, column.change)

    console = Console(markup=False, highlight=False, emoji=False, width=WIDTH, color_system=None)
    with console.capture() as drawn:
        console.print(table)
    stacked = len(sources) - len(layout.joins)
    lines = [f"Read {rows:,} rows of {', '.join(sources[:stacked])}."]
    for source, join in zip(sources[stacked:], layout.joins, strict=True):
        spread = f", with a column for each {join.long.kind}" if join.long else ""
        lines.append(f"Joined {source} by {join.by}{spread}.")
    lines += ["", *map(str.rstrip, drawn.get().splitlines()), ""]
    lines.append("--ignore leaves out any input. Leave out all that is not known when the prediction is made.")
    if unlabelled:
        lines.append(f"{unlabelled:,} rows have no label, and are neither trained on nor scored.")
    if not layout.having("patient"):
        lines.append("Each row counts as a patient. If a person has several rows, name their column with --patient.")
    if not layout.having("site", "time"):
        lines.append("Patients are split at random. --site or --time gives a harder test.")
    say("\n".join(lines))
    tell(layout.cautions)
