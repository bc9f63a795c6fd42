"""Names, categories and classes are the same in any letter case."""

from collections.abc import Iterable

import polars as pl


def matched(words: pl.Series, known: Iterable[str]) -> pl.Series:
    """Each word as it is spelled among `known`, or null. An exact match comes before one in another case."""
    exact = {word: word for word in known}
    any_case = {word.casefold(): word for word in reversed(exact)}
    spellings = {word: exact.get(word, any_case.get(word.casefold())) for word in words.drop_nulls().unique()}
    return words.replace_strict(spellings, default=None, return_dtype=pl.String).cast(pl.String)


def respelled(words: pl.Series, known: Iterable[str]) -> pl.Series:
    """Like `matched`, but a word that is not known stays as it is."""
    distinct = words.drop_nulls().unique()
    spelled = matched(distinct, known).fill_null(distinct)
    return words if spelled.equals(distinct) else words.replace(distinct, spelled)


def usual_spellings(words: pl.Series) -> list[str]:
    """The commonest spelling of each word."""
    counts = words.drop_nulls().alias("word").value_counts().sort("count", "word", descending=[True, False])
    usual: dict[str, str] = {}
    for word in counts["word"]:
        usual.setdefault(word.casefold(), word)
    return list(usual.values())


def in_usual_spellings(words: pl.Series) -> pl.Series:
    usual = usual_spellings(words)
    return words if len(usual) == words.drop_nulls().n_unique() else matched(words, usual)
