"""Counts a value once where the tables hold it several times: a lab result's chart copies, and calculated twins."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.mimic.variables import Variables
from chartfuse.data.record import Ledger
from chartfuse.data.tables.writer import write_parquet

STAYS_AT_ONCE = 4_000
FIRST_METAVISION_ITEM = 220_000
METAVISION_LAG = timedelta(hours=1)
"""In MIMIC-III, about half of MetaVision's copies are charted exactly this long after their lab result."""


class Copies:
    """Holds the rows that may repeat each other, on disk, until every table has been read."""

    def __init__(self, variables: Variables, ledger: Ledger, some_are_late: bool) -> None:
        self._some_are_late = some_are_late
        self._tolerances = {name: variable.tolerance for name, variable in variables.variables.items()}
        self._ledger = ledger
        self._files: list[Path] = []

    def hold(self, rows: pl.DataFrame, from_lab: bool) -> pl.DataFrame:
        """Takes the rows that may be copies, and returns the others."""
        held = rows.filter("may_be_copy").select(
            *("stay", "name", "time", "known", "value", "rank"),
            from_lab=pl.lit(from_lab),
            metavision=pl.col("itemid").cast(pl.Int64) >= FIRST_METAVISION_ITEM,
        )
        if held.height:
            path = self._ledger.scratch / f"copies-{len(self._files)}.parquet"
            self._files.append(path)
            write_parquet(held.sort("stay"), path, compression="lz4", row_group_size=20_000)
        return rows.filter(~pl.col("may_be_copy"))

    def originals(self, stays: int) -> Iterator[pl.DataFrame]:
        """Of equal values, the one that was known first: what is recorded later never changes an earlier input."""
        if not self._files:
            return
        for first in range(0, stays, STAYS_AT_ONCE):
            part = pl.col("stay").is_between(first, first + STAYS_AT_ONCE, closed="left")
            rows = pl.scan_parquet(self._files, glob=False).filter(part).collect()
            if self._some_are_late:
                rows = _at_the_labs_time(rows)
            tolerance = pl.col("name").replace_strict(self._tolerances, return_dtype=pl.Float64)
            same_moment = pl.all_horizontal(pl.col(key) == pl.col(key).shift() for key in ("stay", "name", "time"))
            repeats = (same_moment & (pl.col("value").diff() <= tolerance)).fill_null(False)
            rows = rows.sort("stay", "name", "time", "value").with_columns(reading=(~repeats).cum_sum())
            rows = rows.sort("reading", "known", "rank", "value")
            yield self._ledger.keep(
                rows, pl.col("reading").is_first_distinct(), "copies and calculated twins of a value"
            )


def _at_the_labs_time(rows: pl.DataFrame) -> pl.DataFrame:
    """Moves MetaVision's late copies back to the time of their specimen."""
    keys = ["stay", "name", "time", "value"]
    results = rows.filter("from_lab").select(keys).unique()
    rows = rows.join(results.with_columns(on_time=True), keys, "left")
    rows = rows.join(results.with_columns(pl.col("time") + METAVISION_LAG, late=True), keys, "left")
    late = pl.col("metavision") & pl.col("late") & pl.col("on_time").is_null()
    return rows.with_columns(time=pl.when(late).then(pl.col("time") - METAVISION_LAG).otherwise("time"))
