"""Reads tables into stays. In training it decides their layout, and new data is read by the model's."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.deciding import decide_layout
from chartfuse.data.corpora.table.files import key
from chartfuse.data.corpora.table.gathering import new_tables, training_tables
from chartfuse.data.corpora.table.inherited import inherited
from chartfuse.data.corpora.table.keys import read_keys
from chartfuse.data.corpora.table.label import read_truth
from chartfuse.data.corpora.table.layout import INPUTS, ColumnOptions, Layout
from chartfuse.data.corpora.table.rows import Rows, RowStore
from chartfuse.data.corpora.table.summary import say_layout
from chartfuse.data.corpora.table.values import notes, static_values
from chartfuse.data.record import Ledger
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tasks.survival import read_follow_up

ROWS_AT_ONCE = 50_000
NO_LABEL = "no label"


def read_table(
    sources: Sequence[Path | Frame],
    ledger: Ledger,
    columns: Mapping[str, str] | None = None,
    first: Layout | None = None,
    **options: Any,
) -> Iterator[pl.DataFrame]:
    """`options` are `ColumnOptions`. `columns` gives new data's header for a column of the model's.

    `first` is the layout of a model that will be fine-tuned on these rows.
    """
    if ledger.reading:
        rows = _read_new_rows(sources, Layout.model_validate(ledger.reading), ledger, columns or {})
    elif columns:
        raise InputError("--map is for new data. To train, name the table's own headers.")
    elif "label" not in options:
        raise InputError("Name the column to predict with --label.")
    else:
        rows = _read_training_rows(sources, ColumnOptions.parse(options, "The column options"), ledger, first)
    return rows.as_stays(ROWS_AT_ONCE)


def held_rows(frame: Frame, layout: Layout, columns: Mapping[str, str] | None) -> RowStore:
    """New data for a loaded model, read without the disk."""
    ledger = Ledger(Path(), reading={"label": layout.label.model_dump()})
    return RowStore(_read_new_rows([frame], layout, ledger, columns or {}), ledger)


def _read_new_rows(sources: Sequence[Path | Frame], layout: Layout, ledger: Ledger, columns: Mapping[str, str]) -> Rows:
    """Every row is kept, in its order."""
    return _rows(new_tables(sources, layout, columns, ledger), layout, ledger, training=False)


def _read_training_rows(
    sources: Sequence[Path | Frame], options: ColumnOptions, ledger: Ledger, first: Layout | None
) -> Rows:
    conventions = Conventions()
    tables, joins = training_tables(sources, options, conventions, ledger)
    layout = decide_layout(tables, options).model_copy(update={"joins": joins})
    if first:
        layout = inherited(layout, first)
    for cells in tables:
        if absent := [column.name for column in layout.having(*INPUTS) if key(column.name) not in cells.headers]:
            ledger.noted[f"rows of {cells.source}, which lacks {listed(absent)}"] += cells.frame.height

    rows = _rows(tables, layout, ledger, training=True)
    orders = set(conventions.shown_orders.values())
    if len(orders) == 1 and len(order := orders.pop()) == 1:
        layout = layout.model_copy(update={"date_order": order[0]})
    ledger.reading = layout.model_dump(mode="json")
    say_layout(layout, ledger.sources, rows.stays.height, rows.stays["label"].null_count())
    return rows


def _rows(tables: Sequence[Cells], layout: Layout, ledger: Ledger, training: bool) -> Rows:
    static = []
    texts = []
    truths = []
    start = 0
    for cells in tables:
        static.append(_from_row(start, static_values(cells, layout, ledger)))
        texts.append(_from_row(start, notes(cells, layout)))
        truths.append(read_truth(cells, layout.label, strict=training))
        if not training and (followed := layout.label.followed):
            unread = cells.filled(key(followed)).count() - read_follow_up(cells, key(followed), strict=False).count()
            ledger.noted += {f"rows whose {followed} is negative or no number, and so have no label": unread}
        start += cells.frame.height

    stays = read_keys(tables, layout, ledger, training).hstack(pl.concat(truths))
    if training:
        no_patient = pl.col("patient_id").is_null()
        no_label = f"{NO_LABEL}, or no follow-up" if layout.label.followed else NO_LABEL
        why = pl.when(pl.col("label").is_null()).then(pl.lit(no_label)).when(no_patient).then(pl.lit("no patient"))
        stays = stays.with_columns(pl.col("patient_id").fill_null("row " + pl.col("id")), unscorable=why)
    return Rows(stays, pl.concat(static), pl.concat(texts))


def _from_row(start: int, items: pl.DataFrame) -> pl.DataFrame:
    return items.with_columns(pl.col("row") + start) if start else items
