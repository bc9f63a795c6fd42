"""A score's numbers: which of them mean unscored, and whether they are probabilities."""

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.tables.cells import as_flags
from chartfuse.launch.comparing.score_file import ScoreFile
from chartfuse.launch.comparing.score_spec import ScoreSpec

NINES = (9, 99, 999, 9999, 99999)
GAP = 0.6
"""One of the `NINES` stands apart from a scale that ends below this share of it."""


def read_numbers(file: ScoreFile) -> pl.Series:
    """Yes is 1 and no is 0. A likely marker is refused, unless it evidently is one, as -1 among probabilities."""
    words = file.cells.filled(file.column)
    if (flags := as_flags(words)).count() == words.count():
        return flags.cast(pl.Float64)
    numbers = file.cells.numbers(file.column)
    if file.spec.missing or (marker := _likely_marker(numbers)) is None:
        return numbers

    others = numbers.set((numbers == marker).fill_null(False), None)
    if _look_like_probabilities(others):
        return others
    raise InputError(
        f"{file.spec}: {(numbers == marker).sum():,} rows hold {marker:g}, which stands apart from the other values. "
        f"Add :missing={marker:g} if it means unscored, or :missing=none if it is a score."
    )


def are_probabilities(numbers: pl.Series, spec: ScoreSpec) -> bool:
    if spec.probability and not numbers.is_between(0, 1).all():
        raise InputError(f"{spec} has values outside 0 to 1, so it is no probability. Drop :probability.")
    return _look_like_probabilities(numbers) if spec.probability is None else spec.probability


def _look_like_probabilities(numbers: pl.Series) -> bool:
    return numbers.is_between(0, 1).all() and numbers.is_between(0, 1, closed="none").any()


def _likely_marker(numbers: pl.Series) -> float | None:
    """A whole number that alone is below 0, or nines that lie far beyond either end of the rest."""
    distinct: list[float] = numbers.drop_nulls().unique().sort().to_list()
    if len(distinct) < 3:
        return None
    lowest, next_lowest, *_ = distinct
    *_, next_highest, highest = distinct
    is_only_negative = lowest < 0 <= next_lowest and lowest.is_integer()
    if is_only_negative or (-lowest in NINES and next_lowest > GAP * lowest):
        return lowest
    if highest in NINES and next_highest < GAP * highest:
        return highest
    return None
