"""Reads a hospital's export of stays, events and notes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.emr.events import Events
from chartfuse.data.corpora.emr.export import VARIABLE, Export
from chartfuse.data.corpora.emr.histories import Histories, numbered
from chartfuse.data.corpora.emr.items import Items
from chartfuse.data.corpora.emr.mapping import find_mapping
from chartfuse.data.corpora.emr.pooling import pool_stays, set_clock
from chartfuse.data.corpora.emr.spelling import Names
from chartfuse.data.corpora.emr.stays import TIMES, as_records, read_stays
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger, note_text
from chartfuse.data.tables.cells import composed


def read_emr(paths: Sequence[Path], ledger: Ledger, format_1: bool = False) -> Iterator[pl.DataFrame]:
    """Several exports may be pooled. `format_1` spells and times the inputs as a model of that format knows them."""
    exports = [Export(*find_mapping(path)) for path in paths]
    fields = Names()
    stays_by_export: list[pl.DataFrame] = []
    for export in exports:
        first_place = sum(stays.height for stays in stays_by_export)
        stays_by_export.append(numbered(read_stays(export, fields, ledger, format_1), first_place))
    set_clock(exports, ledger)
    on_clock = [
        export.on_clock(stays, TIMES, ledger.timezone) for export, stays in zip(exports, stays_by_export, strict=True)
    ]
    pooled = pool_stays(exports, on_clock, ledger)
    timelines = Timelines(as_records(pooled), ledger)
    histories = Histories(pooled, timelines, ledger)

    events = Events(ledger, format_1)
    kinds = Names()
    for export, stays in zip(exports, stays_by_export, strict=True):
        ledger.sources += dict.fromkeys(str(table.source) for table in (export.stays, *export.events, *export.notes))
        items = Items(export, stays, ledger, format_1)
        _add_events(items, events, histories)
        _add_notes(items, kinds, histories)

    for results in events.blank_results():
        histories.add("events", results)
    ledger.descriptions |= events.descriptions.commonest()
    yield from timelines.stays()


def _add_events(items: Items, events: Events, histories: Histories) -> None:
    export = items.export
    for table, mapping, variables in zip(export.events, export.mapping.events, export.variables, strict=True):
        columns = {VARIABLE + name: place for name, place in variables.items()}
        for rows, cells in items.placed(table, mapping, "event rows", columns):
            if variables:
                histories.add("events", events.from_wide(rows, cells, mapping, variables))
            else:
                histories.add("events", events.from_long(rows, cells, mapping))


def _add_notes(items: Items, kinds: Names, histories: Histories) -> None:
    export = items.export
    for table, mapping in zip(export.notes, export.mapping.notes, strict=True):
        for rows, cells in items.placed(table, mapping, "notes"):
            text = cells.raw("text")
            kind = cells.names("kind").fill_null("note")
            if not items.format_1:
                text = composed(text)
                kind = kinds.of_all(kind)
            rows = rows.with_columns(note_text(text), kind)
            histories.add("notes", items.ledger.keep(rows, pl.col("text").fill_null("") != "", "notes without text"))
