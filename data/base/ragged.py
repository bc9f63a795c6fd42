"""Rows of different lengths in two flat arrays, which can be saved and mapped into memory. Rows may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
VALUES_PER_GROUP = 500_000


def group_starts(sizes: Array, most: float) -> Array:
    """Where to cut a sequence into groups that pass the size `most` by no more than their first member's."""
    return np.flatnonzero(np.diff(np.cumsum(sizes) // most)) + 1


@dataclass(frozen=True)
class Ragged:
    values: Array
    lengths: Array
    starts: Array

    @classmethod
    def of(cls, values: Array, lengths: Array) -> Self:
        return cls(values, lengths, np.cumsum(lengths, dtype=np.int64) - lengths)

    @classmethod
    def from_rows(cls, rows: Sequence[Array | Sequence[int]]) -> Self:
        lengths = np.array([len(row) for row in rows], np.int64)
        return cls.of(np.concatenate([np.zeros(0), *rows], dtype=np.int32, casting="unsafe"), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> Array:
        return self.values[self.starts[row] : self.starts[row] + self.lengths[row]]

    def take(self, rows: Array) -> Self:
        return self.of(np.asarray(self.values[self.places(rows)]), np.asarray(self.lengths[rows], np.int64))

    def places(self, rows: Array) -> Array:
        """Where these rows' values are, one row after another."""
        lengths = np.asarray(self.lengths[rows], np.int64)
        new_starts = np.cumsum(lengths) - lengths
        return np.asarray(np.repeat(self.starts[rows] - new_starts, lengths) + np.arange(lengths.sum()))

    def groups(self, rows: Array) -> list[Array]:
        """The rows, in order, in groups whose values fit in memory, however much the rows overlap."""
        return np.split(rows, group_starts(self.lengths[rows], VALUES_PER_GROUP))

    def owners(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def padded(self, fill: int = -1) -> Array:
        """A matrix with at least one column."""
        matrix = np.full((len(self), self.lengths.max(initial=1)), fill, np.int64)
        matrix[np.arange(matrix.shape[1]) < self.lengths[:, None]] = self.values
        return matrix
