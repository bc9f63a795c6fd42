"""Reads a hospital's export of stays, events and notes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.emr.export import Export, mapped_blocks, spelling
from chartfuse.data.corpora.emr.mapping import EventsMapping, TableMapping
from chartfuse.data.corpora.timelines import Timelines, keep_whole_stays
from chartfuse.data.errors import InputError
from chartfuse.data.record import STAY, Ledger, note_text, same_id, static_column, static_value
from chartfuse.data.tables.cells import ROW, Cells, as_flags
from chartfuse.data.tables.reader import Table


def read_emr(paths: Sequence[Path], ledger: Ledger) -> Iterator[pl.DataFrame]:
    """Several exports may be pooled, if no stay is in two of them. Each is then a hospital, unless it names its own."""
    exports = [Export(path) for path in paths]
    each = [_stays(export, ledger) for export in exports]
    if len(exports) > 1:
        each = [own.with_columns(pl.col("site").fill_null(one.name)) for own, one in zip(each, exports, strict=True)]
    stays = pl.concat(each).with_row_index("place")
    if (twice := stays.filter(pl.col("key").is_duplicated())).height:
        raise InputError(f"Stay {twice['id'][0]} is in two of the exports. Give each export its own ids.")
    timelines, first = Timelines(stays, ledger), 0
    for export, own in zip(exports, each, strict=True):
        ledger.sources += dict.fromkeys(str(table.source) for table in (export.stays, *export.events, *export.notes))
        places, first = own.select("key").with_row_index("stay", first), first + own.height
        units: dict[str, str] = {}
        for table, events, variables in zip(export.events, export.mapping.events, export.variables, strict=True):
            wide = {f"variable:{name}": place for name, place in variables.items()}
            for rows, cells in _placed(table, events, places, "event rows", ledger, wide):
                found = _wide_events(rows, cells, list(wide)) if wide else _long_events(rows, cells, events, units)
                timelines.add("events", _valued(found, ledger))
        for table, notes in zip(export.notes, export.mapping.notes, strict=True):
            for rows, cells in _placed(table, notes, places, "notes", ledger):
                rows = rows.with_columns(note_text(cells.raw("text")), cells.names("kind").fill_null("note"))
                timelines.add("notes", ledger.keep(rows, pl.col("text").fill_null("") != "", "notes without text"))
    yield from timelines.stays()


def _stays(export: Export, ledger: Ledger) -> pl.DataFrame:
    mapping = export.mapping.stays
    blocks = list(mapped_blocks(export.stays, mapping))
    cells = blocks[0].over(pl.concat(block.frame for block in blocks))
    cells = cells.over(cells.frame.filter(pl.struct(pl.exclude(ROW)).is_first_distinct()))  # a wide table repeats them
    static, columns = [], []
    for name in mapping.static:
        numbers, words = _values(cells, name)
        numbers = (
            pl.Series([None], dtype=pl.Float64).new_from_index(0, len(words)) if name in mapping.categories else numbers
        )
        if numbers.count() > words.count() / 2 and numbers.count() < words.count():
            ledger.noted[f"text in the number column {name}, read as missing"] += words.count() - numbers.count()
        columns += [numbers.alias(f"number:{name}"), words.alias(f"word:{name}")]
        static.append(static_value(name, pl.nth(len(columns) - 2), pl.nth(len(columns) - 1)))
    codes = cells.words("diagnosis_codes").str.to_uppercase().str.extract_all(r"[^\s,;|、+]+")
    stays = pl.DataFrame([*columns, cells.ids("stay_id").alias("id")]).select(
        "id",
        key=same_id(pl.col("id")),
        patient_id=same_id(cells.ids("patient_id")),
        site=cells.ids("hospital"),
        unit=cells.ids("unit"),
        age=_values(cells, "age")[0],
        admitted=cells.times("admitted"),
        icu_entered=cells.times("icu_entered"),
        discharged=cells.times("discharged"),
        died=cells.flags("died", "Say what it means under `values: {died: ...}` in the mapping"),
        diagnoses=codes,
        static=static_column(static).cast(STAY["static"]),
    )
    first = stays.select(pl.struct(pl.exclude("id")).is_first_distinct()).to_series()
    conflicting = first & ~stays["key"].is_first_distinct() & stays["key"].is_not_null()
    remedy = "an earlier row of that stay differs from this one. Mend them, or take what changes out of `static`"
    cells.refuse("stay_id", conflicting, remedy)
    stays = keep_whole_stays(stays.filter(first), ledger).sort("key")
    if repeats := sum(block.frame.height for block in blocks) - int(first.sum()):
        ledger.noted["rows that repeat a stay"] += repeats
    return stays


def _placed(
    table: Table,
    mapping: TableMapping,
    places: pl.DataFrame,
    what: str,
    ledger: Ledger,
    wide: dict[str, int] | None = None,
) -> Iterator[tuple[pl.DataFrame, Cells]]:
    """Each block's rows that have a stay and a time: those two, and the rows' cells."""
    dates_only = None
    for cells in mapped_blocks(table, mapping, wide):
        if dates_only is None:  # databases and Excel write a column of dates as times at midnight
            times = cells.times("time").drop_nulls()
            dates_only = times.n_unique() > 1 and bool((times == times.dt.truncate("1d")).all())
        keyed = cells.frame.with_columns(key=same_id(cells.ids("stay_id")), known=cells.available("time", dates_only))
        rows = keyed.join(places, "key", "left", maintain_order="left")
        rows = ledger.keep(rows, pl.col("stay").is_not_null(), f"{what} of unknown stays")
        rows = ledger.keep(rows, pl.col("known").is_not_null(), f"{what} without a time")
        yield rows.select("stay", time="known"), cells.over(rows)


def _values(cells: Cells, name: str) -> tuple[pl.Series, pl.Series]:
    """A column as numbers, where it has them, and as words in one spelling. Yes and no are 1 and 0."""
    if name == "age":
        cells = cells.over(cells.frame.with_columns(cells.words(name).str.replace(r"(?i)\s*(岁|y|yrs?|years?)$", "")))
    words = cells.words(name)
    numbers = cells.numbers(name, strict=False)
    numbers = numbers.fill_null(as_flags(words).cast(pl.Float64)) if numbers.count() < words.count() else numbers
    return numbers, numbers.cast(pl.String).str.strip_suffix(".0").fill_null(words.str.to_lowercase())


def _wide_events(rows: pl.DataFrame, cells: Cells, columns: list[str]) -> pl.DataFrame:
    def events(column: str) -> pl.DataFrame:
        numbers, words = _values(cells, column)
        name = pl.lit(column.removeprefix("variable:")).str.normalize("NFKC")
        return rows.with_columns(name=name, value=numbers, word=words).drop_nulls("word")

    return pl.concat(map(events, columns))


def _long_events(rows: pl.DataFrame, cells: Cells, mapping: EventsMapping, units: dict[str, str]) -> pl.DataFrame:
    """`units` holds each variable's unit so far, over all of the export's tables."""
    numbers, words = _values(cells, "value")
    rows = rows.with_columns(name=cells.names("name"), value=numbers, word=words, unit=cells.words("unit"))
    stated = {spelling(name): {spelling(unit): by for unit, by in each.items()} for name, each in mapping.units.items()}
    conversions = []
    for name, unit in rows.drop_nulls(["name", "value"]).select("name", "unit").unique(maintain_order=True).iter_rows():
        known, written = stated.get(spelling(name)), spelling(unit or "")
        if known and written in known:
            conversions.append((name, unit, *[*known[written], 0][:2]))
        elif known or (written and units.setdefault(name, written) != written):
            problem = f"{name} has several units. Give each one's factor under `units: {{{name}: ...}}` in the mapping"
            cells.refuse("unit", (rows["name"] == name) & rows["unit"].eq_missing(unit), problem)
    schema = {"name": pl.String, "unit": pl.String, "factor": pl.Float64, "offset": pl.Float64}
    rows = rows.join(pl.DataFrame(conversions, schema, orient="row"), ["name", "unit"], "left", nulls_equal=True)
    return rows.with_columns(pl.col("value") * pl.col("factor").fill_null(1) + pl.col("offset").fill_null(0))


def _valued(events: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """A value in words, such as a culture's result, becomes a variable of its own: `culture=positive` is 1."""
    events = ledger.keep(events, pl.col("name").is_not_null(), "event rows without a name")
    events = ledger.keep(events, pl.col("word").is_not_null(), "event rows without a value")
    if worded := events["value"].null_count():
        ledger.noted["event values that are text, kept as variables named NAME=TEXT"] += worded
    name = pl.when(pl.col("value").is_null()).then(pl.col("name") + "=" + pl.col("word")).otherwise("name")
    return events.with_columns(name=name, value=pl.col("value").fill_null(1))
