"""Reads an export's table of stays."""

from datetime import timedelta

import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.emr.export import Export, mapped_blocks
from chartfuse.data.corpora.emr.mapping import StaysMapping
from chartfuse.data.corpora.emr.offsets import offset_times, zeros
from chartfuse.data.corpora.emr.spelling import Names
from chartfuse.data.corpora.emr.values import read_format_1_values, read_values, with_canonical_numbers
from chartfuse.data.corpora.timelines import keep_whole_stays
from chartfuse.data.record import STAY, Ledger, same_id, static_column, static_value
from chartfuse.data.tables.cells import BLANKS, ROW, Cells

TIMES = StaysMapping.TIMES
ORIGIN = "origin:"
"""What comes before the name of a time that offsets may count from. Such columns are no part of the record."""
LONGEST_STAY = timedelta(days=20 * 365)
"""A discharge that is further off, such as 2050-12-31, stands for "not yet"."""
MEANING = "Say what it means under `values: {died: ...}` in the mapping"


def read_stays(export: Export, fields: Names, ledger: Ledger, format_1: bool = False) -> pl.DataFrame:
    """The stays by their `key`, on the export's own clock."""
    mapping = export.mapping.stays
    blocks = list(mapped_blocks(export.stays, mapping))
    cells = blocks[0].over(pl.concat(block.frame for block in blocks))
    row_count = cells.frame.height
    cells = cells.over(cells.frame.filter(pl.struct(pl.exclude(ROW)).is_first_distinct()))  # a wide table repeats them
    if "age" in cells.headers:
        ages = cells.words("age").str.replace(r"(?i)(\d)\s*(岁|y|yrs?|years?)$", "$1")
        cells = cells.over(cells.frame.with_columns(ages))

    static = []
    for name in mapping.static:
        values = _static_values(cells, name, export, format_1)
        _note_unusable(name, values, ledger)
        static.append(static_value(fields.of(name), pl.lit(values["number"]), pl.lit(values["word"])))

    stays = _times(cells, mapping, ledger).with_columns(
        id=cells.ids("stay_id"),
        key=same_id(cells.ids("stay_id")),
        patient_id=(export.mapping.patient_prefix or "") + same_id(cells.ids("patient_id")),
        site=cells.ids("hospital"),
        unit=cells.ids("unit"),
        age=cells.numbers("age", strict=False),
        died=cells.flags("died", MEANING if cells.conventions.mapped else "Mend or empty that cell"),
        date_of_death=cells.times("date_of_death"),
        diagnoses=cells.filled("diagnosis_codes").str.to_uppercase().str.extract_all(r"[^\s,;|、+]+"),
        static=static_column(static).cast(STAY["static"]),
    )

    first = _first_rows(stays, cells)
    if repeats := row_count - int(first.sum()):
        ledger.noted["rows that repeat a stay"] += repeats
    _note_dates(cells.over(cells.frame.filter(first)), mapping, ledger)
    return keep_whole_stays(stays.filter(first), ledger, dated=not mapping.offsets_of("discharged")).sort("key")


def as_records(stays: pl.DataFrame) -> pl.DataFrame:
    """Without the columns that only place other tables' rows."""
    return stays.drop("key", "stay", "patient", f"^{ORIGIN}.*$")


def _static_values(cells: Cells, name: str, export: Export, format_1: bool) -> pl.DataFrame:
    is_code = name in export.mapping.stays.categories
    is_amount = not is_code and name in ("age", *export.mapping.stays.amounts)
    if format_1:
        values = read_format_1_values(cells, name)
        return values.with_columns(number=pl.lit(None, pl.Float64)) if is_code else values
    values = read_values(cells, name, is_code, is_amount)
    return with_canonical_numbers(values) if is_amount else values


def _note_unusable(name: str, values: pl.DataFrame, ledger: Ledger) -> None:
    """Counts the values of a static column that no model can use: text among numbers, and rare categories."""
    values = values.filter(~pl.col("word").is_in(BLANKS))
    words = values.filter(pl.col("number").is_null())["word"]
    numerals = values["word"].filter(values["number"].is_not_null()).str.contains(r"\d").sum()
    if numerals > values.height / 2:
        if len(words):
            ledger.noted[f"text in the number column {name}, read as missing"] += len(words)
        return

    counts = words.unique_counts()
    rare = int(counts.filter(counts < MIN_PATIENTS).sum())
    if len(counts) > 2 * MIN_PATIENTS and rare > len(words) / 2:
        ledger.noted[f"values of {name} too rare to be categories: prose belongs in a table of notes"] += rare


def _times(cells: Cells, mapping: StaysMapping, ledger: Ledger) -> pl.DataFrame:
    cells.show_date_order([name for name in mapping.times if not mapping.offsets_of(name)])
    columns: dict[str, pl.Series] = {}
    if mapping.zero:
        columns[mapping.zero] = zeros(cells.frame.height)
    for name in mapping.times_in_order:
        if offsets := mapping.offsets_of(name):
            columns[name] = offset_times(cells, name, offsets, columns[offsets.origin])
        else:
            columns[name] = cells.times(name)

    not_yet = pl.col("discharged") - pl.col("admitted") > LONGEST_STAY
    times = pl.DataFrame(columns).with_columns(discharged=pl.when(not_yet).then(None).otherwise("discharged"))
    for name in mapping.times:
        unread = "placeholders or offsets without an origin" if mapping.offsets_of(name) else "placeholder dates"
        if count := cells.filled(name).count() - times[name].count():
            ledger.noted[f"{unread} in the column {name}, read as missing"] += count
    return times.select(*TIMES, pl.all().name.prefix(ORIGIN))


def _first_rows(stays: pl.DataFrame, cells: Cells) -> pl.Series:
    """Where each stay first appears. Its other rows must say the same, though they may spell a number otherwise."""
    field = pl.element().struct
    meaning = pl.col("static").list.eval(
        pl.struct(field["name"], pl.coalesce(field["number"].cast(pl.String), field["category"]))
    )
    first = stays.select(pl.struct(pl.exclude("id", "static"), meaning).is_first_distinct()).to_series()
    conflicting = first & ~stays["key"].is_first_distinct() & stays["key"].is_not_null()
    remedy = "an earlier row of that stay differs from this one. Mend them, or take what changes out of `static`"
    cells.refuse("stay_id", conflicting, remedy)
    return first


def _note_dates(cells: Cells, mapping: StaysMapping, ledger: Ledger) -> None:
    for name, what in (("admitted", "admissions"), ("icu_entered", "ICU entries")):
        if not mapping.offsets_of(name) and (count := int(cells.has_only_date(name).sum())):
            ledger.noted[f"{what} with only a date, whose hours count from its midnight"] += count
