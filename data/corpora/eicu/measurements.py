"""Turns eICU's measurements into MIMIC's variables, in their units."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from chartfuse.data.base.documents import Settings
from chartfuse.data.corpora.emr.export import VARIABLE
from chartfuse.data.corpora.emr.spelling import name_key
from chartfuse.data.corpora.mimic.variables import Variable
from chartfuse.data.record import Ledger
from chartfuse.data.tables.cells import Cells

ITEMS = Path(__file__).with_name("items.yaml")
_VALUE = pl.col("value")
CONVERSIONS = {
    "temperature": pl.when(_VALUE > 70).then((_VALUE - 32) / 1.8).otherwise(_VALUE),  # some monitors send Fahrenheit
    "days_before_unit": -_VALUE / (24 * 60),
}


class ItemTable(Settings):
    columns: dict[str, dict[str, str]]
    names: dict[str, dict[str, str]]
    missing: dict[str, float]
    variables: dict[str, Variable]


@dataclass(frozen=True)
class Measurements:
    items: ItemTable
    variables: dict[str, Variable]
    ledger: Ledger

    def of(self, table: str, rows: pl.DataFrame, cells: Cells) -> pl.DataFrame:
        """The events in a block of placed `rows`."""
        read = self._wide if table in self.items.columns else self._long
        events = [self._in_unit(table, variable, values) for variable, values in read(table, rows, cells)]
        return pl.concat(events) if events else rows.clear().with_columns(name=pl.lit(""), value=0.0)

    def _wide(self, table: str, rows: pl.DataFrame, cells: Cells) -> Iterator[tuple[str, pl.DataFrame]]:
        has_value = pl.repeat(False, rows.height, eager=True)
        for column, variable in self.items.columns[table].items():
            numbers = cells.numbers(VARIABLE + column)
            if table in self.items.missing:
                numbers = numbers.replace(self.items.missing[table], None)
            has_value |= numbers.is_not_null()
            yield variable, rows.with_columns(value=numbers).drop_nulls("value")
        self.ledger.keep(rows, has_value, f"{table} rows with none of the variables")

    def _long(self, table: str, rows: pl.DataFrame, cells: Cells) -> Iterator[tuple[str, pl.DataFrame]]:
        variable_of = {name_key(name): variable for name, variable in self.items.names[table].items()}
        names = cells.names("name")
        meanings = {name: variable_of.get(name_key(name)) for name in names.drop_nulls().unique()}
        variables = names.replace_strict(meanings, default=None, return_dtype=pl.String)
        wanted = variables.is_not_null()
        rows = self.ledger.keep(rows.with_columns(variable=variables), wanted, f"{table} rows of other items")

        cells = cells.over(cells.frame.filter(wanted).with_columns(pl.col("value").str.strip_chars_end("% ")))
        rows = rows.with_columns(value=cells.numbers("value", strict=False))
        rows = self.ledger.keep(rows, _VALUE.is_not_null(), f"{table} rows without a number")
        for (variable,), values in rows.partition_by("variable", as_dict=True, include_key=False).items():
            yield str(variable), values

    def _in_unit(self, table: str, name: str, rows: pl.DataFrame) -> pl.DataFrame:
        variable = self.variables[name]
        value = CONVERSIONS.get(name, _VALUE)
        if variable.percent_above is not None:
            value = pl.when(value > variable.percent_above).then(value / 100).otherwise(value)
        rows = rows.with_columns(name=pl.lit(name), value=value)
        rows = self.ledger.keep(rows, _VALUE.is_between(*variable.range), f"{table} values outside the plausible range")
        if variable.unit and rows.height:
            self.ledger.units[name] = variable.unit
        return rows
