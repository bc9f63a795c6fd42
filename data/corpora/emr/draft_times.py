"""Tells from a table's headers and first rows which of its times are offsets."""

import re
from functools import cached_property

import polars as pl

from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.reader import Table, fold

FILL_IN = "FILL IN"
UNITS = {
    "min": r"(?<![a-z])(minutes?|mins)(?![a-z])|(time|offset).?min$|分钟",
    "h": r"(?<![a-z])(hours?|hrs?)(?![a-z])|(time|offset).?h$|小时",
    "d": r"(?<![a-z])days?(?![a-z])|天数",
    "s": r"(?<![a-z])(seconds?|secs?)(?![a-z])",
}
ORIGINS = {"icu_entered": "icu", "admitted": "admi|入院"}
OFFSET = r"offset|(minute|min|hour|hr|day|second|sec)s?.?(since|from|after|to)|^(time.?)?(minute|hour|day|second)s?$"
ROLES = {"discharged": "disch|出院", "known": "entry|entered|revised|stored?|report|signed"}
"""What the header of an offset says, if it is not the time of a measurement."""
SMALLEST_SERIAL = 10_000
"""From here on, a number may be a spreadsheet's date."""


class SampledTable(Table):
    """Keeps its first block, since a text file's blocks can be read only once."""

    def first_cells(self, place: int) -> pl.Series:
        return self._first_block.filled(str(place))

    def first_names(self, place: int) -> pl.Series:
        return self._first_block.names(str(place))

    @cached_property
    def _first_block(self) -> Cells:
        folded = [fold(header) for header in self.header]
        return next(self.blocks({str(place): place for place, name in enumerate(folded) if folded.count(name) == 1}))


def find_offset_columns(table: SampledTable, has_items: bool) -> None:
    """Add to the table's `found` the columns whose headers say that they are offsets."""
    for place, header in enumerate(table.header):
        if place not in table.found.values() and re.search(OFFSET, header, re.IGNORECASE):
            role = _first_match(ROLES, header) or "time"
            if has_items or role == "discharged":
                table.found.setdefault(role, place)


def offsets_of(table: SampledTable, names: list[str], usual_origin: str) -> dict[str, object] | None:
    """The `offsets` of a table's columns of times, if any hold numbers that cannot be dates."""
    offset_names = []
    for name in (name for name in names if name in table.found):
        numbers = table.first_cells(table.found[name]).drop_nulls().cast(pl.Float64, strict=False)
        says_so = re.search(OFFSET, table.header[table.found[name]], re.IGNORECASE)
        if not numbers.has_nulls() and (says_so or (numbers < SMALLEST_SERIAL).any()):
            offset_names.append(name)
    if not offset_names:
        return None
    header = table.header[table.found[offset_names[0]]]
    return {
        "unit": _first_match(UNITS, header) or FILL_IN,
        "origin": _first_match(ORIGINS, header) or usual_origin,
        "columns": offset_names,
    }


def _first_match(patterns: dict[str, str], header: str) -> str | None:
    return next((key for key, pattern in patterns.items() if re.search(pattern, header, re.IGNORECASE)), None)
