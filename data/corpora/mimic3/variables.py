"""The editable table that says which of MIMIC-III's items make which variable."""

from pathlib import Path
from typing import Self

import polars as pl
from pydantic import model_validator

from chartfuse.data.documents import OneOrTwo, Settings, Several

SHIPPED_VARIABLES = Path(__file__).with_name("variables.yaml")


class Variable(Settings):
    unit: str = ""
    chart: Several[int] = []  # noqa: RUF012
    lab: Several[int] = []  # noqa: RUF012
    output: Several[int] = []  # noqa: RUF012
    convert: dict[int, OneOrTwo] = {}  # noqa: RUF012
    percent_above: float | None = None
    words: dict[str, float] = {}  # noqa: RUF012
    range: tuple[float, float]

    @model_validator(mode="after")
    def _converts_its_own_items(self) -> Self:
        if stray := self.convert.keys() - {*self.chart, *self.lab, *self.output}:
            raise ValueError(f"convert names item {min(stray)}, which is not among its chart, lab or output items")
        return self


class Variables(Settings):
    variables: dict[str, Variable]
    medications: dict[str, Several[str]] = {}  # noqa: RUF012
    ignored_drugs: Several[str] = []  # noqa: RUF012

    def items(self, table: str) -> pl.DataFrame:
        """A row for each item of the `chart`, `lab` or `output` table."""
        rows = [
            (str(item), name, *[*variable.convert.get(item, [1]), 0][:2], variable.percent_above, *variable.range)
            for name, variable in self.variables.items()
            for item in getattr(variable, table)
        ]
        numbers = dict.fromkeys(("factor", "offset", "percent_above", "low", "high"), pl.Float64)
        return pl.DataFrame(rows, {"itemid": pl.String, "name": pl.String, **numbers}, orient="row")

    def worded(self, name: pl.Expr, text: pl.Expr) -> pl.Expr:
        """The number that a text value stands for."""
        choices = [
            pl.when((name == variable) & text.str.to_lowercase().str.starts_with(word.lower())).then(number)
            for variable, settings in self.variables.items()
            for word, number in settings.words.items()
        ]
        return pl.coalesce(*choices, pl.lit(None, pl.Float64))

    def classes(self, drug: str) -> list[str]:
        name = drug.lower()
        if any(word.lower() in name for word in self.ignored_drugs):
            return []
        return [kind for kind, words in self.medications.items() if any(word.lower() in name for word in words)]
