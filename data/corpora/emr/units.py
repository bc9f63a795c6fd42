"""Holds each variable to one unit, over all of a store's tables."""

from collections.abc import Mapping, Sequence

import polars as pl

from chartfuse.data.corpora.emr.spelling import name_key, unit_key
from chartfuse.data.tables.amounts import LARGEST
from chartfuse.data.tables.cells import TOO_LARGE, Cells

Factors = Mapping[str, Sequence[float]]
"""For each unit of a variable, its factor and perhaps an offset."""

_CONVERSION = {"name": pl.String, "unit": pl.String, "factor": pl.Float64, "offset": pl.Float64}


def in_one_unit(
    events: pl.DataFrame, cells: Cells, column: str, stated: Mapping[str, Factors], stored: dict[str, str]
) -> pl.DataFrame:
    """The events with their `number` converted as `stated`. `stored` has the units so far, and is added to."""
    factors_of = {name_key(name): factors for name, factors in stated.items()}
    measured = events.drop_nulls(["name", "number"]).select("name", "unit")
    conversions = []
    for name, unit in measured.unique(maintain_order=True).iter_rows():
        unit_after = unit
        usable = True
        if factors := factors_of.get(name_key(name)):
            conversion = _conversion(factors, unit)
            usable = conversion is not None
            conversions.append((name, unit, *(conversion or (1, 0))))
            unit_after = _base_unit(factors)
        if usable and unit_after:
            usable = unit_key(stored.setdefault(name, unit_after)) == unit_key(unit_after)
        if not usable:
            rows = (events["name"] == name) & events["unit"].eq_missing(unit) & events["number"].is_not_null()
            _refuse_unit(cells, column, rows, name, stored.get(name))
    if not conversions:
        return events

    table = pl.DataFrame(conversions, _CONVERSION, orient="row")
    events = events.join(table, ["name", "unit"], "left", nulls_equal=True, maintain_order="left")
    events = events.with_columns(pl.col("number") * pl.col("factor").fill_null(1) + pl.col("offset").fill_null(0))
    cells.refuse(column, events["number"].abs() > LARGEST, TOO_LARGE)
    return events.drop("factor", "offset")


def _base_unit(factors: Factors) -> str | None:
    """The unit that the others are converted to: the one with factor 1 and no offset."""
    return next((unit for unit in factors if unit and _conversion(factors, unit) == (1, 0)), None)


def _conversion(factors: Factors, unit: str | None) -> tuple[float, float] | None:
    """A row without a unit is in the only one that the mapping lists, if it lists only one."""
    for listed, (factor, *offset) in factors.items():
        if unit_key(listed) == unit_key(unit or "") or (unit is None and len(factors) == 1):
            return factor, offset[0] if offset else 0
    return None


def _refuse_unit(cells: Cells, column: str, rows: pl.Series, name: str, earlier: str | None) -> None:
    problem = f"the variable {cells.quote(name)} has several units"
    if earlier:
        problem += f", and is in {cells.quote(earlier)} so far"
    remedy = "Give each one's factor under `units: {NAME: {UNIT: 1, OTHER: FACTOR}}` in the mapping"
    cells.refuse("unit" if "unit" in cells.headers else column, rows, f"{problem}. {remedy}")
