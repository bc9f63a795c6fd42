"""Names, categories and classes are the same in any letter case."""

from collections.abc import Callable, Iterable

import polars as pl

from chartfuse.data.base.lookups import distinct, looked_up


def speller(known: Iterable[str]) -> Callable[[str], str | None]:
    """Gives a word as it is spelled among `known`, or None. An exact match comes before one in another case."""
    exact = {word: word for word in known}
    any_case = {word.casefold(): word for word in reversed(exact)}
    return lambda word: exact.get(word, any_case.get(word.casefold()))


def matched(words: pl.Series, known: Iterable[str]) -> pl.Series:
    """Each word as it is spelled among `known`, or null."""
    spell = speller(known)
    return looked_up(words, {word: spell(word) for word in distinct(words)}, None, pl.String)


def respelled(words: pl.Series, known: Iterable[str]) -> pl.Series:
    """Like `matched`, but a word that is not known stays as it is."""
    spell = speller(known)
    changes = {word: spelled for word in distinct(words) if (spelled := spell(word)) not in (None, word)}
    return words.replace(changes) if changes else words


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
