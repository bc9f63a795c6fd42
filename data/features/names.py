"""Which variables or codes a model reads, and the number of each."""

from collections.abc import Iterable

import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.spellings import matched, usual_spellings


def holders_of(events: pl.DataFrame) -> pl.DataFrame:
    """A row for each `name` and `patient_id` that has it. Categoricals keep millions of them small."""
    return events.select("name", "patient_id").unique().cast(pl.Categorical)


def commonest(holders: pl.DataFrame, most: int, any_case: bool) -> list[str]:
    """The names that most patients have, in alphabetical order. Each needs `MIN_PATIENTS`."""
    holders = holders.unique()
    names = holders["name"].cast(pl.String)
    if any_case:
        names = holders.with_columns(matched(names, usual_spellings(names))).unique()["name"]
    counts = names.value_counts().filter(pl.col("count") >= MIN_PATIENTS)
    return sorted(counts.sort("count", "name", descending=[True, False])["name"].head(most))


def numbered(events: pl.DataFrame, known: Iterable[str], any_case: bool) -> pl.DataFrame:
    """The events whose names are `known`, each with its name's `number` among them."""
    numbers: dict[str, int | None] = {name: number for number, name in enumerate(known)}
    if any_case:
        spellings = events["name"].unique()
        numbers = dict(zip(spellings, map(numbers.get, matched(spellings, numbers)), strict=True))
    number = pl.col("name").replace_strict(numbers, default=None, return_dtype=pl.Int32)
    return events.with_columns(number=number).drop_nulls("number")
