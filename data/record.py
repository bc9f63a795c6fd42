"""The one record form. A row is a stay; a NEISS case is a stay with one note."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.tables.times import TIME

# A static value's `time` is when it became known. Without one, it is known from the start.
STATIC = pl.Struct({"name": pl.String, "number": pl.Float64, "category": pl.String, "time": TIME})
# An event or a note has two times. `time`, when it was measured or written, places it in the series.
# `known`, when it became known, is what the cut-off tests. It is `time` unless the reader gives a later one.
EVENT = pl.Struct({"time": TIME, "name": pl.String, "value": pl.Float32, "known": TIME})
NOTE = pl.Struct({"time": TIME, "kind": pl.String, "text": pl.String, "known": TIME})
TIMED = {"events": EVENT, "notes": NOTE}
ITEMS = {"static": STATIC, **TIMED}

INPUTS: dict[str, pl.DataType] = {name: pl.List(form) for name, form in ITEMS.items()}
STAY: dict[str, Any] = {
    "id": pl.String,
    "patient_id": pl.String,
    "site": pl.String,
    "weight": pl.Float64,
    "split": pl.String,  # where the corpus has its own
    "born": TIME,  # where the age at the cut-off is an input
    "age": pl.Float64,  # at admission; like `unit`, it selects cohorts and is no input
    "unit": pl.String,
    "admitted": TIME,
    "icu_entered": TIME,
    "discharged": TIME,
    "died": pl.Boolean,
    "diagnoses": pl.List(pl.String),
    "unscorable": pl.String,  # why the stay may be predicted, but neither trained on nor scored
    **INPUTS,
}
LABEL = "label"
"""A further column, of text, that only the rows of a table have."""
DATE_OF_DEATH = "date_of_death"
DISPOSITION = "disposition"
FURTHER: dict[str, Any] = {
    LABEL: pl.String,
    "followed": pl.Float64,  # beside a survival time's label: the time to the event, or to the end of follow-up
    "icd_versions": pl.List(pl.UInt8),  # 9 or 10 for each of `diagnoses`, where a corpus mixes them
    "earliest_year": pl.Int32,  # where dates are shifted: the real year of admission lies between these two
    "latest_year": pl.Int32,
    DATE_OF_DEATH: TIME,  # the patient's, also after discharge; like `died`, it is an outcome and no input
    DISPOSITION: pl.String,  # how an emergency visit ended, which is an outcome too
}
"""Columns that a store has only if its reader gives them."""

Wording = dict[str, dict[str, str]]
"""For each coded static field, the words for its codes."""


@dataclass
class Ledger:
    """What a reader has to tell besides the stays."""

    scratch: Path
    sources: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)
    """Things that were kept, and that a user should know of."""
    wording: Wording = field(default_factory=dict)
    generated: bool = False
    timezone: str | None = None
    """The zone of the store's clock, if the files or their mapping state one."""
    zoned: bool = False
    """The times came with offsets from UTC, and no zone was named. The clock is then UTC, and local time is unknown."""
    undated: bool = False
    """The files have only offsets, so the store's dates and hours of the day are nominal."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each variable or static field that states one, as its values are stored."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """Words for a variable or a static field whose name is a code."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The reader's settings, so that new data can be read in the same way."""

    def keep(self, rows: pl.DataFrame, wanted: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
        """The `wanted` rows; the others are counted under `reason`."""
        kept = rows.filter(wanted)
        if kept.height < rows.height:
            self.dropped[reason] += rows.height - kept.height
        return kept


def same_id[Texts: (pl.Series, pl.Expr)](ids: Texts) -> Texts:
    """Ids in the form in which tables are joined: a spreadsheet drops leading zeros from some files and not others."""
    return ids.str.replace(r"^0+(\d+)$", "$1")


def note_text[Texts: (pl.Series, pl.Expr)](text: Texts) -> Texts:
    """A note without the differences that saving it brings."""
    return text.str.replace_all(r"\r\n?", "\n").str.replace_all(r"[\xa0\x00]", " ").str.strip_chars()


def static_value(
    name: str, number: pl.Expr | None = None, category: pl.Expr | None = None, time: pl.Expr | None = None
) -> pl.Expr:
    fields = []
    for struct_field, value in zip(STATIC.fields, (pl.lit(name), number, category, time), strict=True):
        if value is None:
            value = pl.lit(None)
        fields.append(value.cast(struct_field.dtype).alias(struct_field.name))
    return pl.struct(fields)


def static_column(values: Sequence[pl.Expr]) -> pl.Expr:
    """Each stay's `static_value`s, less those that are missing."""
    present = pl.element().struct["number"].is_not_null() | pl.element().struct["category"].is_not_null()
    return pl.concat_list(values).list.filter(present) if values else pl.lit(None)


def both_times(time: pl.Expr, known: pl.Expr) -> dict[str, pl.Expr]:
    """Either time stands in for the other, and nothing is known before it is measured."""
    return {"time": pl.coalesce(time, known), "known": pl.max_horizontal(time, known)}


def as_stays(frame: pl.DataFrame) -> pl.DataFrame:
    """Complete a reader's columns to the record form."""
    _check_columns(frame)
    columns = []
    for name, dtype in STAY.items():
        column = frame[name] if name in frame.columns else pl.repeat(None, frame.height, eager=True).alias(name)
        if name in ITEMS:
            column = _with_fields(column, ITEMS[name])
        column = column.cast(dtype)
        if isinstance(dtype, pl.List):
            column = column.fill_null([])
        if name in TIMED:
            column = _timeline(column)
        columns.append(column)
    for name, dtype in FURTHER.items():
        if name in frame.columns:
            column = frame[name].cast(dtype)
            columns.append(column.fill_null([]) if isinstance(dtype, pl.List) else column)
    return pl.DataFrame(columns)


def _check_columns(frame: pl.DataFrame) -> None:
    """Refuse unknown columns, since a misspelt one would be dropped silently. A duplicate of `id` is harmless."""
    has_ids = {"id", "patient_id"} <= set(frame.columns)
    for name in frame.columns:
        if name in STAY or name in FURTHER or (has_ids and frame[name].equals(frame["id"])):
            continue
        raise InputError(
            f"The reader yields a column {name}, which is not one of a stay's. {nearest(name, STAY)} "
            f'If the reader only worked with it, end with .drop("{name}").'
        )


def _with_fields(items: pl.Series, form: pl.Struct) -> pl.Series:
    """Lists of items, with null for the fields that they lack."""
    given = getattr(items.dtype, "inner", None)
    if not isinstance(given, pl.Struct) or given == form:
        return items

    present = given.to_schema()
    wanted = form.to_schema()
    if stray := next((name for name in present if name not in wanted), None):
        raise InputError(f"The reader gives its {items.name} an unknown field {stray}. {nearest(stray, wanted)}")
    fields = {name: pl.element().struct[name] if name in present else pl.lit(None) for name in wanted}
    return items.list.eval(pl.struct(value.cast(wanted[name]).alias(name) for name, value in fields.items()))


def _timeline(items: pl.Series) -> pl.Series:
    """Lists of events or notes, with both `time` and `known` filled in, and sorted by `time`."""
    times = both_times(pl.field("time"), pl.field("known"))
    items = items.list.eval(pl.element().struct.with_fields(**times))

    time = pl.element().struct["time"]
    rows = items.list.eval(time).to_frame("time").with_row_index("stay").explode("time")
    before_previous = pl.col("time") < pl.col("time").shift()
    same_stay = pl.col("stay").diff() == 0
    if rows.select((before_previous & same_stay).any()).item():
        return items.list.eval(pl.element().sort_by(time, maintain_order=True))
    return items
