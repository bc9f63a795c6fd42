"""A table's inputs, as static values and notes.

The columns of one role are stacked and read as one, so that a single row takes no longer than a single column.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from chartfuse.data.base.lookups import looked_up
from chartfuse.data.corpora.table.files import key
from chartfuse.data.corpora.table.guessing import without_unit
from chartfuse.data.corpora.table.layout import Column, Layout
from chartfuse.data.record import Ledger, note_text
from chartfuse.data.tables.amounts import LARGEST
from chartfuse.data.tables.cells import MISSING, TOO_LARGE, Cells, as_flags, composed


def as_categories(words: pl.Series) -> pl.Series:
    """In lower case, and with `3.0` as `3`: pandas writes whole numbers so once one is missing."""
    return words.str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$|(\p{L}{2})\.$", "$1$2")


def static_values(cells: Cells, layout: Layout, ledger: Ledger) -> pl.DataFrame:
    """The `name`, and the `number` or `category`, of each `row`'s values."""
    height = cells.frame.height
    amounts = layout.having("amount")
    categories = layout.having("category")
    flags = layout.having("yes or no")

    numbers = _amounts(cells, amounts, ledger)
    words = as_categories(_stacked_words(cells, [*categories, *flags]))
    if flags:
        answers = words[len(categories) * height :]
        spelled = looked_up(as_flags(answers), {True: "yes", False: "no"}, None, pl.String)
        words = pl.concat([words[: len(categories) * height], spelled.fill_null(answers)])

    values = _places([*amounts, *categories, *flags], height, "name").hstack(
        [
            pl.concat([numbers, _nulls(len(words), pl.Float64)]).alias("number"),
            pl.concat([_nulls(len(numbers), pl.String), words]).alias("category"),
        ]
    )
    return values.filter(values["number"].is_not_null() | values["category"].is_not_null())


def notes(cells: Cells, layout: Layout) -> pl.DataFrame:
    """The `kind` and `text` of each `row`'s notes. Where there are several kinds, each text opens with its own."""
    columns = layout.having("text")
    texts = note_text(composed(_stacked(cells, columns)))
    is_written = ~texts.str.head(12).str.to_lowercase().is_in(MISSING)
    written = _places(columns, cells.frame.height, "kind").hstack([texts.alias("text")]).filter(is_written)
    if len(columns) == 1:
        return written
    return written.with_columns(text=pl.col("kind") + ": " + pl.col("text"))


def _places(columns: Sequence[Column], height: int, name: str) -> pl.DataFrame:
    """The row and the column of each stacked cell."""
    names = pl.Series(name, dtype=pl.String)
    for column in columns:
        names.append(pl.Series([column.name]).new_from_index(0, height))
    rows = pl.Series("row", np.tile(np.arange(height, dtype=np.uint32), len(columns)))
    return pl.DataFrame([rows, names.rechunk()])


def _nulls(count: int, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(values=[None], dtype=dtype).new_from_index(0, count)


def _stacked(cells: Cells, columns: Sequence[Column]) -> pl.Series:
    stack = pl.Series(dtype=pl.String)
    for column in columns:
        stack.append(cells.raw(key(column.name)))
    return stack.rechunk()


def _stacked_words(cells: Cells, columns: Sequence[Column]) -> pl.Series:
    stack = _stacked(cells, columns)
    return cells.over(stack.to_frame("stack")).words("stack") if columns else stack


def _amounts(cells: Cells, columns: Sequence[Column], ledger: Ledger) -> pl.Series:
    """Plain numbers are read at once. A column with any other spelling shows its own decimal mark."""
    height = cells.frame.height
    stack = _stacked(cells, columns)
    numbers = stack.cast(pl.Float64, strict=False)
    is_plain = (numbers.abs() <= LARGEST).fill_null(False) | (stack.fill_null("") == "")
    plain_columns = is_plain.to_numpy().reshape(len(columns), height).all(axis=1) & (not cells.any_semicolons)
    if plain_columns.all():
        return numbers
    parts = [
        numbers.slice(place * height, height) if plain_columns[place] else _spelled_amounts(cells, column, ledger)
        for place, column in enumerate(columns)
    ]
    return pl.concat(parts)


def _spelled_amounts(cells: Cells, column: Column, ledger: Ledger) -> pl.Series:
    name = key(column.name)
    words = without_unit(cells.filled(name), column.unit)
    cells.refuse(name, (words.cast(pl.Float64, strict=False).abs() > LARGEST) & words.str.contains(r"\d"), TOO_LARGE)
    numbers = cells.over(cells.frame.with_columns(words)).numbers(name, strict=False)
    if unread := words.count() - numbers.count():
        ledger.noted[f"text in the number column {column.name}, read as missing"] += unread
    return numbers
