"""The words that an export gives for its codes."""

from collections import Counter, defaultdict

import polars as pl


class Descriptions:
    """A code that is described in several ways gets the commonest, and of equals the first in the alphabet."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, names: pl.Series, descriptions: pl.Series) -> None:
        pairs = pl.DataFrame({"name": names, "description": descriptions}).drop_nulls()
        for name, description, count in pairs.group_by("name", "description").len().iter_rows():
            self._counts[name][description] += count

    def commonest(self) -> dict[str, str]:
        return {name: max(sorted(counts), key=counts.__getitem__) for name, counts in self._counts.items()}
