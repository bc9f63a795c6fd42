"""Tables that are already in memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from chartfuse.data.base.errors import InputError


@dataclass(frozen=True)
class Frame:
    header: list[str]
    columns: Sequence[pl.Series]
    is_sparse: bool = False
    """It was given as dicts, which may leave out what is missing."""

    def __str__(self) -> str:
        return "The table"

    @classmethod
    def of(cls, table: Any) -> Frame | None:
        """A pandas or Polars frame, a `Dataset`, an Arrow table, a dict, or a list of dicts. None for paths."""
        if isinstance(table, str | os.PathLike):
            return None
        if isinstance(table, Mapping):
            if any(hasattr(value, "with_format") for value in table.values()):
                raise InputError(f"This holds several data sets ({', '.join(table)}). Give one of them.")
            if table and all(isinstance(value, list | tuple) for value in table.values()):
                return cls._of_columns(table)
            table = [table]
        if isinstance(table, Sequence):
            if not (table and all(isinstance(row, Mapping) for row in table)):
                return None
            names = dict.fromkeys(name for row in table for name in row)
            return cls._of_columns({name: [row.get(name) for row in table] for name in names}, is_sparse=True)
        if hasattr(table, "iloc"):
            return cls._of_pandas(table)
        if hasattr(table, "with_format"):
            table = table.with_format("arrow")[:]
        if isinstance(table, pl.LazyFrame):
            table = table.collect()
        if not hasattr(table, "__arrow_c_stream__"):
            raise InputError(f"A {type(table).__name__} is no table. Give a path, a data frame, a Dataset or a dict.")
        frame = pl.DataFrame(table)
        return cls(frame.columns, frame.get_columns())

    @classmethod
    def _of_columns(cls, columns: Mapping[Any, Sequence[Any]], is_sparse: bool = False) -> Frame:
        if len({len(values) for values in columns.values()}) > 1:
            raise InputError("The table's columns differ in length.")
        texts = [pl.Series(values=list(map(_as_text, values)), dtype=pl.String) for values in columns.values()]
        return cls(list(map(str, columns)), texts, is_sparse)

    @classmethod
    def _of_pandas(cls, table: Any) -> Frame:
        """By way of text, since one of its columns may mix numbers and words. A named index is a column."""
        if table.ndim == 1:
            return cls._of_columns({name: [value] for name, value in table.items()})
        if named := [name for name in table.index.names if name is not None and name not in table.columns]:
            table = table.reset_index(named)
        cells = table.to_numpy(object, na_value=None).T
        texts = [pl.Series(values=list(map(_as_text, column)), dtype=pl.String) for column in cells]
        return cls(list(map(str, table.columns)), texts)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    if hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0:
        value = value.tolist()
    return ";".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
