"""Tables for users, as CSV or Parquet."""

from pathlib import Path

import polars as pl

from chartfuse.data.outputs import new_file


def write_table(table: pl.DataFrame, path: Path, header: bool = True) -> None:
    with new_file(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            table.write_parquet(file)
        else:  # a spreadsheet would run a cell that starts like a formula
            text = pl.col(pl.String)
            formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
            table.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep()).write_csv(
                file, include_header=header
            )
