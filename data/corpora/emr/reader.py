"""Reads a hospital's export of stays, events and notes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.emr.events import Events
from chartfuse.data.corpora.emr.export import VARIABLE, Export
from chartfuse.data.corpora.emr.items import Items
from chartfuse.data.corpora.emr.pooling import pool_stays, set_clock
from chartfuse.data.corpora.emr.spelling import Names
from chartfuse.data.corpora.emr.stays import TIMES, read_stays
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger, note_text
from chartfuse.data.tables.cells import composed


def read_emr(paths: Sequence[Path], ledger: Ledger, format_1: bool = False) -> Iterator[pl.DataFrame]:
    """Several exports may be pooled. `format_1` spells and times the inputs as a model of that format knows them."""
    exports = [Export(path) for path in paths]
    fields = Names()
    stays_by_export = [read_stays(export, fields, ledger, format_1) for export in exports]
    set_clock(exports, ledger)
    stays_by_export = [
        export.on_clock(stays, TIMES, ledger.timezone) for export, stays in zip(exports, stays_by_export, strict=True)
    ]
    timelines = Timelines(pool_stays(exports, stays_by_export, ledger).drop("key"), ledger)

    events = Events(ledger, format_1)
    kinds = Names()
    first_place = 0
    for export, stays in zip(exports, stays_by_export, strict=True):
        ledger.sources += dict.fromkeys(str(table.source) for table in (export.stays, *export.events, *export.notes))
        items = Items(export, stays.select("key").with_row_index("stay", first_place), ledger, format_1)
        first_place += stays.height
        _add_events(items, events, timelines)
        _add_notes(items, kinds, timelines)

    for results in events.blank_results():
        timelines.add("events", results)
    yield from timelines.stays()


def _add_events(items: Items, events: Events, timelines: Timelines) -> None:
    export = items.export
    for table, mapping, variables in zip(export.events, export.mapping.events, export.variables, strict=True):
        columns = {VARIABLE + name: place for name, place in variables.items()}
        for rows, cells in items.placed(table, mapping, "event rows", columns):
            if variables:
                timelines.add("events", events.from_wide(rows, cells, mapping, variables))
            else:
                timelines.add("events", events.from_long(rows, cells, mapping))


def _add_notes(items: Items, kinds: Names, timelines: Timelines) -> None:
    export = items.export
    for table, mapping in zip(export.notes, export.mapping.notes, strict=True):
        for rows, cells in items.placed(table, mapping, "notes"):
            text = cells.raw("text")
            kind = cells.names("kind").fill_null("note")
            if not items.format_1:
                text = composed(text)
                kind = kinds.of_all(kind)
            rows = rows.with_columns(note_text(text), kind)
            timelines.add("notes", items.ledger.keep(rows, pl.col("text").fill_null("") != "", "notes without text"))
