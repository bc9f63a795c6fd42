"""Reads a cell that may hold an amount, a code or a word."""

import polars as pl

from chartfuse.data.tables.amounts import LARGEST
from chartfuse.data.tables.cells import TOO_LARGE, Cells, as_flags


def read_values(cells: Cells, column: str, codes: pl.Series | bool, amounts: pl.Series | bool) -> pl.DataFrame:
    """Each cell's `word`, which keeps its spelling in lower case, and its `number` if it is one. Yes is 1 and no is 0.

    `codes` and `amounts` mark the cells that the mapping says are so. A code is never a number, and among amounts
    `None` and `-` are missing.
    """
    values = _as_written(cells, column, codes, amounts)
    if not values["word"].str.ends_with(".").any():
        return values
    return values.with_columns(pl.col("word").str.replace(r"(\p{L}{2})\.$", "$1"))  # `positive.` is `positive`


def _as_written(cells: Cells, column: str, codes: pl.Series | bool, amounts: pl.Series | bool) -> pl.DataFrame:
    stated = pl.DataFrame([cells.words(column).alias("word")]).with_columns(code=codes, amount=amounts)
    words = stated["word"].set(stated["code"], None)
    uncoded = cells.over(cells.frame.with_columns(words.alias(column)))
    numbers = uncoded.numbers(column, strict=False)

    padded = words.str.contains(r"^0\d") & numbers.is_not_null() & ~stated["amount"]
    remedy = "List its name under `categories` in the mapping, or under `amounts`"
    cells.refuse(column, padded, f"with a zero in front, it may be a code and not an amount. {remedy}")
    if numbers.count() == stated["word"].count():
        return stated.select(pl.col("word").str.to_lowercase(), number=numbers)

    floats = words.cast(pl.Float64, strict=False)
    cells.refuse(column, (floats.abs() > LARGEST) & words.str.contains(r"\d"), TOO_LARGE)
    marked = cells.marks_missing(floats.fill_null(words.str.replace(",", ".").cast(pl.Float64, strict=False)))
    missing = marked | (stated["amount"] & uncoded.filled(column).is_null())
    words_kept = stated["word"].set(missing & numbers.is_null(), None).str.to_lowercase()
    return pl.DataFrame({"word": words_kept, "number": numbers.fill_null(as_flags(words).cast(pl.Float64))})


def read_format_1_values(cells: Cells, column: str) -> pl.DataFrame:
    """As the models of format 1 were given them: `None` and `-` are missing, and a code is spelled as its number."""
    return with_canonical_numbers(_as_written(cells, column, codes=False, amounts=True))


def with_canonical_numbers(values: pl.DataFrame) -> pl.DataFrame:
    """Respells the `word` of each number from its value, so that `5.0` and `05` are both `5`."""
    return values.with_columns(word=pl.col("number").cast(pl.String).str.strip_suffix(".0").fill_null(pl.col("word")))
