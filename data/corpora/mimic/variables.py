"""The editable table that says which of MIMIC's items make which variable."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

import polars as pl
from pydantic import AfterValidator, model_validator

from chartfuse.data.base.documents import OneOrTwo, Settings, Several
from chartfuse.data.base.durations import seconds

SHIPPED_VARIABLES = Path(__file__).with_name("variables.yaml")
FORMAT_1_VARIABLES = Path(__file__).with_name("format_1.yaml")
ITEM = {
    "itemid": pl.String(),
    "name": pl.String(),
    "rank": pl.UInt16(),
    "may_be_copy": pl.Boolean(),
    "has_words": pl.Boolean(),
    **dict.fromkeys(("factor", "offset", "other_factor", "other_offset"), pl.Float64()),
    **dict.fromkeys(("percent_above", "low", "high"), pl.Float64()),
}


def _duration(text: str) -> str:
    seconds(text)
    return text


class Delays(Settings):
    lab: Annotated[str, AfterValidator(_duration)] = "2h"
    report: Annotated[str, AfterValidator(_duration)] = "12h"

    def of(self, kind: str) -> timedelta:
        return timedelta(seconds=seconds(getattr(self, kind)))


class Variable(Settings):
    unit: str = ""
    chart: Several[int] = []  # noqa: RUF012
    lab: Several[int] = []  # noqa: RUF012
    output: Several[int] = []  # noqa: RUF012
    convert: dict[int, OneOrTwo] = {}  # noqa: RUF012
    either_unit: Several[int] = []  # noqa: RUF012
    separate: Several[int] = []  # noqa: RUF012
    tolerance: float = 0.001
    percent_above: float | None = None
    words: dict[str, float | None] = {}  # noqa: RUF012
    range: tuple[float, float]

    @property
    def items(self) -> list[int]:
        """Of two copies that became known at once, the one that is earlier here is kept."""
        return [*self.lab, *self.chart, *self.output]

    def conversion(self, item: int) -> tuple[float, float]:
        factor, *offset = self.convert.get(item, [1.0])
        return factor, offset[0] if offset else 0.0

    def other_conversion(self, item: int) -> tuple[float | None, float | None]:
        if item not in self.either_unit:
            return None, None
        (other,) = set(map(self.conversion, self.items)) - {self.conversion(item)}
        return other

    def may_be_copy(self, item: int) -> bool:
        return bool((self.chart and self.lab) or self.convert) and item not in self.separate

    @model_validator(mode="after")
    def _names_its_own_items(self) -> Self:
        for key in ("convert", "either_unit", "separate"):
            if stray := {*getattr(self, key)} - {*self.items}:
                raise ValueError(f"{key} names item {min(stray)}, which is not among its chart, lab or output items")
        if self.either_unit and len(set(map(self.conversion, self.items))) != 2:
            raise ValueError("either_unit needs items in exactly two units, by `convert`")
        return self


class Variables(Settings):
    delays: Delays = Delays()
    variables: dict[str, Variable]
    medications: dict[str, Several[str]] = {}  # noqa: RUF012
    ignored_drugs: Several[str] = []  # noqa: RUF012

    def items(self, table: str) -> pl.DataFrame:
        """A row for each item of the `chart`, `lab` or `output` table."""
        rows = [
            (
                str(item),
                name,
                variable.items.index(item),
                variable.may_be_copy(item),
                bool(variable.words),
                *variable.conversion(item),
                *variable.other_conversion(item),
                variable.percent_above,
                *variable.range,
            )
            for name, variable in self.variables.items()
            for item in dict.fromkeys(getattr(variable, table))
        ]
        return pl.DataFrame(rows, ITEM, orient="row")

    def worded(self, name: pl.Expr, text: pl.Expr, number: pl.Expr) -> pl.Expr:
        """The number that a text value stands for, or else the row's `number`."""
        for variable, settings in self.variables.items():
            for word, meaning in reversed(settings.words.items()):
                fits = (name == variable) & text.str.starts_with(word.lower())
                number = pl.when(fits).then(pl.lit(meaning, pl.Float64)).otherwise(number)
        return number

    def classes(self, drug: str) -> list[str]:
        name = drug.lower()
        if any(word.lower() in name for word in self.ignored_drugs):
            return []
        return [kind for kind, words in self.medications.items() if any(word.lower() in name for word in words)]
