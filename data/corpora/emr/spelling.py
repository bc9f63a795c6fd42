"""When two spellings mean one name, unit or value."""

import re
import unicodedata

import polars as pl


def name_key(name: str) -> str:
    """One name in any case or width, with spaces or with underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).lower()).strip()


def value_key(word: str) -> str:
    """A value without the differences of case, width, spacing and a full stop, for looking it up in the mapping."""
    return "".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".0").removesuffix(".")


def unit_key(unit: str) -> str:
    """`µmol/l` is `umol/L`."""
    return value_key(unit).replace("μ", "u")


class Names:
    """Spells each name as it was first met, over all of a store's tables."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def of(self, name: str) -> str:
        return self._first.setdefault(name_key(name).removesuffix("."), name)

    def of_all(self, names: pl.Series) -> pl.Series:
        shortest_first = sorted(names.drop_nulls().unique(), key=lambda name: (len(name), name.swapcase()))
        spellings = {name: self.of(name) for name in shortest_first}
        respelled = {name: first for name, first in spellings.items() if name != first}
        return names.replace(respelled) if respelled else names
