"""Gives each row of events or notes its stay and its two times."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from chartfuse.data.corpora.emr.export import Export, mapped_blocks
from chartfuse.data.corpora.emr.mapping import TableMapping
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.reader import Table
from chartfuse.data.tables.times import is_midnight, later


@dataclass(frozen=True)
class Items:
    export: Export
    places: pl.DataFrame
    """Each stay's `key`, and its place in the store as `stay`."""
    ledger: Ledger
    format_1: bool

    def placed(
        self, table: Table, mapping: TableMapping, what: str, others: Mapping[str, int] | None = None
    ) -> Iterator[tuple[pl.DataFrame, Cells]]:
        """For each block, the `stay`, `time` and `known` of the rows that have them, and those rows' cells."""
        conventions = table.source.conventions
        conventions.zoned = self.export.zoned
        dates_only = None
        for cells in mapped_blocks(table, mapping, others):
            if self.format_1 and dates_only is None:
                conventions.midnight = "time"
                dates_only = _has_only_midnights(cells)
            measured, known = _both_times(cells, bool(dates_only))
            if self.format_1:
                measured = known

            rows = cells.frame.with_columns(_key=same_id(cells.ids("stay_id")), _time=measured, _known=known)
            rows = rows.join(self.places, left_on="_key", right_on="key", how="left", maintain_order="left")
            rows = self.ledger.keep(rows, pl.col("stay").is_not_null(), f"{what} of unknown stays")
            rows = self.ledger.keep(rows, pl.col("_time").is_not_null(), f"{what} without a time")
            rows = self.ledger.keep(rows, pl.col("_known").is_not_null(), f"{what} not yet known")

            cells = cells.over(rows)
            if dated := _count_dated(cells):
                self.ledger.noted[f"{what} with only a date or at 00:00, known from the next midnight"] += dated
            placed = rows.select("stay", time="_time", known="_known")
            yield self.export.on_clock(placed, ("time", "known"), self.ledger.timezone), cells


def _both_times(cells: Cells, dates_only: bool) -> tuple[pl.Series, pl.Series]:
    """When each row was measured, and when it became known. Where the table has both, the second must be filled."""
    if "known" not in cells.headers:
        return cells.times("time"), cells.available("time", dates_only)
    cells.show_date_order(("time", "known"))
    measured = cells.times("time")
    known = cells.available("known")
    return measured.fill_null(known), later(known, measured)


def _count_dated(cells: Cells) -> int:
    if not cells.conventions.zoned:  # on a local clock, only what is now at midnight can have been moved
        cells = cells.over(cells.frame.filter(is_midnight(cells.frame["_known"])))
    return int(cells.has_only_date("known" if "known" in cells.headers else "time").sum())


def _has_only_midnights(cells: Cells) -> bool:
    """Format 1 read 00:00 as a date without a time only if this held for a table's first block."""
    times = cells.times("time").drop_nulls()
    return times.n_unique() > 1 and is_midnight(times).all()
