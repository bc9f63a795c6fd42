"""Times that a table gives as amounts of time since an origin, such as the minutes since admission."""

from datetime import datetime, timedelta

import polars as pl

from chartfuse.data.corpora.emr.mapping import Offsets
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.times import TIME

ZERO = datetime(2000, 7, 1)
"""Where a store without dates puts the moment that its times count from."""
DAY = timedelta(days=1)
UNITS = {
    "ms": timedelta(milliseconds=1),
    "s": timedelta(seconds=1),
    "min": timedelta(minutes=1),
    "h": timedelta(hours=1),
    "d": DAY,
}
LONGEST = timedelta(days=150 * 365)
MICROSECOND = timedelta(microseconds=1)


def zeros(count: int) -> pl.Series:
    return pl.repeat(ZERO, count, dtype=TIME, eager=True)


def offset_times(cells: Cells, name: str, offsets: Offsets, origins: pl.Series) -> pl.Series:
    """Each row's origin plus its offset, or null if it lacks either."""
    unit = UNITS[offsets.unit]
    amounts = cells.numbers(name)
    problem = f"as an offset in {offsets.unit} it is over 150 years. Check the unit, or empty that cell"
    cells.refuse(name, amounts.abs() > LONGEST / unit, problem)
    return origins + (amounts * (unit / MICROSECOND)).round().cast(pl.Int64).cast(pl.Duration("us"))


def is_whole_day(cells: Cells, name: str, offsets: Offsets) -> pl.Series:
    """Day 3 is like a date without a time: it may mean any hour of that day."""
    if offsets.unit != "d" or cells.conventions.midnight == "time":
        return pl.repeat(False, cells.frame.height, eager=True)
    days = cells.numbers(name)
    return (days == days.floor()).fill_null(False)
