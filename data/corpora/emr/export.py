"""An export's tables, opened as its mapping says."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from chartfuse.data.console import progress
from chartfuse.data.corpora.emr.mapping import EventsMapping, Span, StaysMapping, TableMapping, find_mapping
from chartfuse.data.errors import InputError, nearest
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.reader import ANY_ENCODING, Source, Table, fold


class Export:
    """Opens every table at once, so that a missing file or column is reported before any long work."""

    def __init__(self, path: Path) -> None:
        self.mapping, self._folder = find_mapping(path)
        mapping, self.name = self.mapping, self._folder.resolve().name
        self._conventions = Conventions(
            mapping.date_order, None, mapping.decimal, tuple(mapping.missing), mapping.timezone
        )
        self.stays = self._open(mapping.stays, mapping.stays.REQUIRED + tuple(mapping.stays.static))
        self.events = [self._open(one, one.REQUIRED[: 2 if one.variables else None]) for one in mapping.events]
        self.notes = [self._open(one, one.REQUIRED) for one in mapping.notes]
        self._refuse_outcomes(self.stays, [self.stays.found[name] for name in mapping.stays.static], "static")
        self.variables = [self._variables(table, one) for table, one in zip(self.events, mapping.events, strict=True)]

    def _open(self, mapping: TableMapping, required: tuple[str, ...]) -> Table:
        encoding = mapping.encoding or self.mapping.encoding
        source = Source(
            self._folder / mapping.file, mapping.sheet, [encoding] if encoding else ANY_ENCODING, self._conventions
        )
        table = Table(source, {name: [mapping.columns.get(name, name)] for name in mapping.names})
        # An export of current patients has no outcomes yet, and can still be read with the same mapping.
        excused = () if table.found.keys() & set(StaysMapping.OUTCOMES) else StaysMapping.OUTCOMES
        named = [name for name in mapping.columns if name not in excused]
        table.require([*dict.fromkeys([*required, *named])], "Name the right header under `columns` in the mapping.")
        return table

    def _variables(self, table: Table, mapping: EventsMapping) -> dict[str, int]:
        """A wide table's variables, with their columns' places. Those in a list are spelled as they are there."""
        places = {fold(header): place for place, header in enumerate(table.header)}
        span = mapping.variables
        named = [span.first, span.last] if isinstance(span, Span) else span or []
        if absent := next((name for name in named if fold(name) not in places), None):
            raise InputError(f"{table.source} has no column {absent}. {nearest(absent, table.header)}")
        found = [places[fold(name)] for name in named]
        found = list(range(min(found), max(found) + 1)) if isinstance(span, Span) else found
        self._refuse_outcomes(table, found, "variables")
        names = [_variable_name(table.header[place]) for place in found] if isinstance(span, Span) else named
        return {name: place for name, place in zip(names, found, strict=True) if name}

    def _refuse_outcomes(self, table: Table, places: list[int], key: str) -> None:
        outcomes = {fold(self.mapping.stays.columns.get(name, name)): name for name in StaysMapping.OUTCOMES}
        for header in (table.header[place] for place in places):
            if fold(header) in outcomes:
                raise InputError(
                    f"The mapping lists {header} under `{key}`, but it is the outcome `{outcomes[fold(header)]}`: "
                    "as an input it would decide the label. Take it out."
                )


def _variable_name(header: str) -> str:
    """One name for a header in any case or width, with spaces or with underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", header).lower()).strip()


def spelling(word: str) -> str:
    """A value or unit without the differences of case, width and spacing."""
    return "".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".0")


def mapped_blocks(table: Table, mapping: TableMapping, others: Mapping[str, int] | None = None) -> Iterator[Cells]:
    """A table's blocks, filled down and with the mapping's replacements made."""
    above: dict[str, str | None] = {}
    with progress(table.source.path.name, None, " rows", unit_scale=True) as bar:
        for cells in table.blocks(others):
            for name in mapping.fill_down:
                filled = cells.names(name).fill_null(strategy="forward")
                filled = filled.fill_null(above[name]) if above.get(name) else filled
                above[name] = filled[-1] if len(filled) else above.get(name)
                cells = cells.over(cells.frame.with_columns(filled))
            for name, replacements in mapping.values.items():
                folded = {spelling(old): new for old, new in replacements.items()}
                words = cells.raw(name)
                known = {word: folded[key] for word in words.unique().drop_nulls() if (key := spelling(word)) in folded}
                cells = cells.over(cells.frame.with_columns(words.replace(known) if known else words))
            yield cells
            bar.update(cells.frame.height)
