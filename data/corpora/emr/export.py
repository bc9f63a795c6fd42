"""An export's tables, opened as its mapping says."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.corpora.emr.mapping import (
    EventsMapping,
    ExportMapping,
    ItemsMapping,
    Span,
    StaysMapping,
    TableMapping,
)
from chartfuse.data.corpora.emr.spelling import name_key, value_key
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.reader import ANY_ENCODING, Source, Table, fold
from chartfuse.data.tables.zones import between_zones

VARIABLE = "variable:"
"""What comes before a wide table's variable, in the name of its column."""
RENAME = "Name the right header under `columns` in the mapping."
OTHER_REMEDIES = {
    "admitted": "If the export has no dates, set `zero` and `offsets`.",
    "stay_id": "If the rows belong to patients and not to stays, set `history: true`.",
    "time": "If all rows are from one time of their stay, name it under `at`.",
    "value": "If the events have none, set `valueless: true`.",
}
"""For a table that lacks one of these columns."""


class Export:
    """Opens every table at once, so that a missing file or column is reported before any long work.

    A published database has a mapping that its user cannot edit. Its `remedy` is then the advice for a missing column.
    """

    def __init__(self, mapping: ExportMapping, folder: Path, remedy: str | None = None) -> None:
        self.mapping = mapping
        self._folder = folder
        self._remedy = remedy
        self.folder = self._folder.resolve()
        self.stays = self._open_stays(self.mapping.stays)
        self.events = [self._open_events(events) for events in self.mapping.events]
        self.notes = [self._open(notes) for notes in self.mapping.notes]
        for table, notes in zip(self.notes, self.mapping.notes, strict=True):
            self._require_items(table, notes)
        self.variables = [
            self._variables(table, events) for table, events in zip(self.events, self.mapping.events, strict=True)
        ]

    @property
    def zoned(self) -> bool:
        """Once the stays are read: whether their times have offsets from UTC, with no zone named."""
        return bool(self.stays.source.conventions.zoned)

    @property
    def undated(self) -> bool:
        return self.mapping.stays.zero is not None

    def on_clock(self, rows: pl.DataFrame, columns: Sequence[str], timezone: str | None) -> pl.DataFrame:
        """Times of this export, on the clock of the store that it is pooled into."""
        export_zone = self.mapping.timezone
        if export_zone is None or timezone is None:
            return rows
        return rows.with_columns(between_zones(rows[name], export_zone, timezone) for name in columns)

    def _open(self, mapping: TableMapping, variables: Sequence[str] = ()) -> Table:
        export = self.mapping
        conventions = Conventions(
            date_order=mapping.date_order or export.date_order,
            decimal=mapping.decimal or export.decimal,
            missing=tuple(export.missing),
            timezone=export.timezone,
            midnight=mapping.midnight or export.midnight or "date",
            mapped=self._remedy is None,
        )
        encoding = mapping.encoding or export.encoding
        encodings = [encoding] if encoding else ANY_ENCODING
        source = Source(self._folder / mapping.file, mapping.sheet, encodings, conventions)
        columns = {name: [mapping.columns.get(name, name)] for name in mapping.names}
        return Table(source, columns | {VARIABLE + name: [name] for name in variables})

    def _open_stays(self, mapping: StaysMapping) -> Table:
        table = self._open(mapping)
        # An export of current patients has no outcomes yet, and can still be read with the same mapping.
        excused = () if table.found.keys() & set(mapping.OUTCOMES) else mapping.OUTCOMES
        named = [name for name in mapping.columns if name not in excused]
        required = [name for name in mapping.REQUIRED if name != mapping.zero]
        origins = [name for name in self._origins() if name != mapping.zero and name not in excused]
        self._require(table, [*dict.fromkeys([*required, *mapping.static, *named, *origins])])
        self._refuse_dates(table, mapping)
        self._refuse_outcomes(table, [table.found[name] for name in mapping.static], "static")
        return table

    def _open_events(self, mapping: EventsMapping) -> Table:
        span = mapping.variables
        variables = [span.first, span.last] if isinstance(span, Span) else span or []
        table = self._open(mapping, variables)

        absent = [name for name in variables if VARIABLE + name not in table.found]
        if absent and table.found.keys() >= set(mapping.needed):
            raise InputError(f"{table.source} has no column {absent[0]}. {nearest(absent[0], table.header)}")
        self._require_items(table, mapping, [VARIABLE + name for name in variables])
        return table

    def _origins(self) -> Iterator[str]:
        """The stays' times that any table counts from."""
        yield from (offsets.origin for offsets in self.mapping.stays.offsets)
        for table in (*self.mapping.events, *self.mapping.notes):
            yield from table.counted_from

    def _require_items(self, table: Table, mapping: ItemsMapping, variables: Sequence[str] = ()) -> None:
        needed = [*mapping.needed, *variables]
        if mapping.history and "stay_id" not in table.found:
            needed = [*dict.fromkeys(["patient_id", *needed])]
            if of_stay := next((name for name in mapping.counted_from if name in StaysMapping.TIMES), None):
                raise InputError(
                    f"{table.source} has no column stay_id, so its times cannot count from {of_stay}: a patient may "
                    "have several stays. Map its stay_id, or count from a time that all of a patient's stays share."
                )
        self._require(table, needed)
        self._refuse_dates(table, mapping)

    def _require(self, table: Table, names: Sequence[str]) -> None:
        others = [OTHER_REMEDIES[name] for name in names if name in OTHER_REMEDIES and name not in table.found]
        table.require(names, self._remedy or " ".join([RENAME, *others[:1]]))

    def _refuse_dates(self, table: Table, mapping: TableMapping) -> None:
        dated = [name for name in mapping.times if name in table.found and not mapping.offsets_of(name)]
        if self.undated and dated:
            raise InputError(
                f"{table.source} has times in the column {table.header[table.found[dated[0]]]}, and `zero` says that "
                "the export has no dates. Give their unit and origin under that table's `offsets` in the mapping."
            )

    def _variables(self, table: Table, mapping: EventsMapping) -> dict[str, int]:
        """A wide table's variables, with their columns' places. Those in a list are spelled as they are there."""
        span = mapping.variables
        if isinstance(span, Span):
            first, last = sorted(table.found[VARIABLE + name] for name in (span.first, span.last))
            keys = {table.found.get(name) for name in ("stay_id", "patient_id", "time", "known")}
            places = (place for place in range(first, last + 1) if place not in keys and table.header[place])
            variables = {name_key(table.header[place]): place for place in places}
        else:
            variables = {name: table.found[VARIABLE + name] for name in span or []}
        self._refuse_outcomes(table, list(variables.values()), "variables")
        return variables

    def _refuse_outcomes(self, table: Table, places: list[int], key: str) -> None:
        outcomes = {fold(self.mapping.stays.columns.get(name, name)): name for name in StaysMapping.OUTCOMES}
        for header in (table.header[place] for place in places):
            if fold(header) in outcomes:
                raise InputError(
                    f"The mapping lists {header} under `{key}`, but it is the outcome `{outcomes[fold(header)]}`: "
                    "as an input it would decide the label. Take it out."
                )


def mapped_blocks(table: Table, mapping: TableMapping, others: Mapping[str, int] | None = None) -> Iterator[Cells]:
    """A table's blocks, filled down and with the mapping's replacements made."""
    above: dict[str, str | None] = {}
    with progress(table.source.path.name, None, " rows", unit_scale=True) as bar:
        for cells in table.blocks(others):
            for name in mapping.fill_down:
                filled = cells.names(name).fill_null(strategy="forward")
                if above.get(name):
                    filled = filled.fill_null(above[name])
                above[name] = filled[-1] if len(filled) else above.get(name)
                cells = cells.over(cells.frame.with_columns(filled))
            for name, replacements in mapping.values.items():
                cells = cells.over(cells.frame.with_columns(_replaced(cells.raw(name), replacements)))
            yield cells
            bar.update(cells.frame.height)


def _replaced(words: pl.Series, replacements: Mapping[str, str | None]) -> pl.Series:
    """An exact spelling wins over a loose match, so that the mapping can tell `Mg` from `MG`."""
    loosely = {value_key(old): new for old, new in replacements.items()}
    matches = {
        word: replacements.get(word.strip(), loosely[value_key(word)])
        for word in words.unique().drop_nulls()
        if value_key(word) in loosely
    }
    return words.replace(matches) if matches else words
