"""Look-ups in a column. A Polars query has a fixed cost, which dwarfs the work on the few values of one patient."""

from collections.abc import Mapping
from typing import Any

import polars as pl

FEW = 200


def distinct(values: pl.Series) -> list[Any]:
    """Without null, in no particular order."""
    if len(values) > FEW:
        values = values.unique()
    return [value for value in dict.fromkeys(values.to_list()) if value is not None]


def looked_up(keys: pl.Series, table: Mapping[Any, Any], default: Any, dtype: type[pl.DataType]) -> pl.Series:
    if len(keys) > FEW and table:
        return keys.replace_strict(table, default=default, return_dtype=dtype).cast(dtype)
    return pl.Series(keys.name, [table.get(key, default) for key in keys.to_list()], dtype)
