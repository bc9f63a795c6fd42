"""Tables for users, as CSV or Parquet."""

import io
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.base.outputs import new_file


def write_table(table: pl.DataFrame, path: Path, header: bool = True) -> None:
    with new_file(path) as scratch:
        if path.suffix.lower() == ".parquet":
            write_parquet(table, scratch)
        else:
            _with_formulas_escaped(table).write_csv(scratch, include_header=header)


def write_parquet(table: pl.DataFrame, path: Path, **options: Any) -> None:
    """Polars itself would report a full disk as a fault in the file's format."""
    content = io.BytesIO()
    table.write_parquet(content, **options)
    path.write_bytes(content.getbuffer())


def _with_formulas_escaped(table: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet would run a cell that starts like a formula: `=A1` becomes `'=A1`, while `-2` stays."""
    text = pl.col(pl.String)
    formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
    return table.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep())
