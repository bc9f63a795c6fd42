"""Turns the rows of long and wide tables into events."""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.emr.descriptions import Descriptions
from chartfuse.data.corpora.emr.export import VARIABLE
from chartfuse.data.corpora.emr.mapping import EventsMapping
from chartfuse.data.corpora.emr.spelling import Names, name_key
from chartfuse.data.corpora.emr.units import in_one_unit
from chartfuse.data.corpora.emr.values import read_format_1_values, read_values
from chartfuse.data.record import Ledger
from chartfuse.data.tables.cells import BLANKS, Cells
from chartfuse.data.tables.writer import write_parquet

BLANK_RESULTS = "variables_with_blank_results"
NO_VALUE = "event rows without a value"


class Events:
    """A value in words, such as a culture's result, becomes a separate variable: `culture=positive` is 1.

    `-` is a result for a dipstick, but a missing value for lactate. So rows with such a blank wait on disk until it is
    known which variables are numeric. New data follows what was decided for the training data, in `ledger.reading`.
    """

    def __init__(self, ledger: Ledger, format_1: bool = False) -> None:
        self.descriptions = Descriptions()
        self._ledger = ledger
        self._format_1 = format_1
        self._names = Names()
        self._with_numbers: set[str] = set()
        self._with_words: set[str] = set()
        self._with_blanks: set[str] = set()
        self._waiting: list[Path] = []

    def from_long(
        self, rows: pl.DataFrame, cells: Cells, mapping: EventsMapping, what: str = "event rows"
    ) -> pl.DataFrame:
        names = cells.filled("name") if mapping.valueless is True else cells.names("name")
        if mapping.prefix:
            names = mapping.prefix + names
        if not self._format_1:
            names = self._names.of_all(names)
        if "description" in cells.headers:
            self.descriptions.add(names, cells.filled("description"))

        rows = rows.with_columns(name=names)
        if not mapping.valueless:
            return self._measurements(rows, cells, mapping)
        valueless = is_valueless(cells, mapping)
        codes = self._ledger.keep(rows.filter(valueless), pl.col("name").is_not_null(), f"{what} without a name")
        codes = codes.with_columns(value=pl.lit(None, pl.Float64))
        if valueless.all():
            return codes
        measured = self._measurements(rows.filter(~valueless), cells.over(cells.frame.filter(~valueless)), mapping)
        return pl.concat([codes, measured.select(codes.columns)])

    def _measurements(self, rows: pl.DataFrame, cells: Cells, mapping: EventsMapping) -> pl.DataFrame:
        codes = _listed(rows["name"], (mapping.prefix + name for name in mapping.categories))
        amounts = _listed(rows["name"], (mapping.prefix + name for name in mapping.amounts))
        units = {mapping.prefix + name: factors for name, factors in mapping.units.items()}
        events = rows.hstack(self._values(cells, "value", codes, amounts)).with_columns(unit=cells.filled("unit"))
        events = _with_marks(events, mapping)
        return self._valued(in_one_unit(events, cells, "value", units, self._ledger.units))

    def from_wide(
        self, rows: pl.DataFrame, cells: Cells, mapping: EventsMapping, variables: Iterable[str]
    ) -> pl.DataFrame:
        codes = set(map(name_key, mapping.categories))
        amounts = set(map(name_key, mapping.amounts))
        columns = []
        for variable in variables:
            column = VARIABLE + variable
            key = name_key(variable)
            name = unicodedata.normalize("NFKC", variable)
            if not self._format_1:
                name = self._names.of(name)
            values = self._values(cells, column, key in codes, key in amounts)
            events = rows.hstack(values).with_columns(name=pl.lit(name), unit=pl.lit(None, pl.String))
            events = _with_marks(events, mapping)
            if mapping.units and not self._format_1:
                events = in_one_unit(events, cells, column, mapping.units, self._ledger.units)
            columns.append(events.drop_nulls("word"))
        return self._valued(pl.concat(columns))

    def blank_results(self) -> Iterator[pl.DataFrame]:
        """The waiting rows whose blank is a result. In a variable that otherwise holds only numbers, it is missing."""
        only_amounts = self._with_numbers - self._with_words
        verdicts = sorted(map(name_key, self._with_blanks - only_amounts))
        results = set(self._ledger.reading.setdefault(BLANK_RESULTS, verdicts))
        names = [name for name in self._with_blanks if name_key(name) in results]
        for path in self._waiting:
            events = pl.read_parquet(path, glob=False)
            yield self._with_words_as_variables(self._ledger.keep(events, pl.col("name").is_in(names), NO_VALUE))

    def _values(self, cells: Cells, column: str, codes: pl.Series | bool, amounts: pl.Series | bool) -> pl.DataFrame:
        if self._format_1:
            return read_format_1_values(cells, column).with_columns(code=False)
        return read_values(cells, column, codes, amounts).with_columns(code=codes)

    def _valued(self, events: pl.DataFrame) -> pl.DataFrame:
        events = self._ledger.keep(events, pl.col("name").is_not_null(), "event rows without a name")
        events = self._ledger.keep(events, pl.col("word").is_not_null(), NO_VALUE)
        events = self._ledger.keep(events, ~pl.col("marked"), "event values that the mapping lists as missing")

        blank = pl.col("word").is_in(BLANKS) & ~pl.col("code")
        if (blanks := events.filter(blank)).height:
            self._waiting.append(self._ledger.scratch / f"blanks-{len(self._waiting)}.parquet")
            write_parquet(blanks, self._waiting[-1], compression="lz4")
            self._with_blanks.update(blanks["name"].unique())
            events = events.filter(~blank)

        is_number = events["number"].is_not_null()
        self._with_numbers.update(events["name"].filter(is_number).unique())
        self._with_words.update(events["name"].filter(~is_number).unique())
        return self._with_words_as_variables(events)

    def _with_words_as_variables(self, events: pl.DataFrame) -> pl.DataFrame:
        if worded := events["number"].null_count():
            self._ledger.noted["event values that are text, kept as variables named NAME=TEXT"] += worded
            name = pl.when(pl.col("number").is_null()).then(pl.col("name") + "=" + pl.col("word")).otherwise("name")
            events = events.with_columns(name=name)
        return events.with_columns(value=pl.col("number").fill_null(1))


def is_valueless(cells: Cells, mapping: EventsMapping) -> pl.Series:
    """The rows that the mapping says have no value. A measurement whose value is blank is not among them."""
    valueless = mapping.valueless
    rows = valueless if isinstance(valueless, bool) else _listed(cells.names("name"), valueless)
    return pl.repeat(rows, cells.frame.height, eager=True) if isinstance(rows, bool) else rows


def _with_marks(events: pl.DataFrame, mapping: EventsMapping) -> pl.DataFrame:
    """Adds whether each value is `marked` as missing. That is as it was written, before its unit is converted."""
    marked = pl.lit(False)
    for name, markers in mapping.missing.items():
        marked |= pl.col("number").is_in(markers) & _listed(events["name"], [mapping.prefix + name])
    return events.with_columns(marked=marked.fill_null(False))


def _listed(names: pl.Series, listed: Iterable[str]) -> pl.Series | bool:
    keys = set(map(name_key, listed))
    if not keys:
        return False
    return names.is_in([name for name in names.drop_nulls().unique() if name_key(name) in keys]).fill_null(False)
