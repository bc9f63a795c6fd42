"""A large cohort's columns, made for a bounded number of samples at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.columns import Columns
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.features.spec import FeatureSpec

MOST_FITTED_SAMPLES = 200_000
MOST_FITTED_NUMBERS = 40_000_000
SAMPLES_PER_BLOCK = 10_000


@dataclass(frozen=True)
class CohortColumns:
    arrays: Arrays
    rows: Array
    """Each sample's, in the arrays."""
    spec: FeatureSpec
    word_counts: Any = None

    def __getitem__(self, samples: Array) -> Columns:
        word_counts = None if self.word_counts is None else self.word_counts[samples]
        return Columns.from_arrays(self.arrays, self.rows[samples], self.spec, word_counts)

    def blocks(self, samples: Array | None = None) -> Iterator[Columns]:
        """Of these samples, or of all."""
        samples = np.arange(len(self.rows)) if samples is None else samples
        for first in range(0, len(samples), SAMPLES_PER_BLOCK):
            yield self[samples[first : first + SAMPLES_PER_BLOCK]]


def fitted_rows(features: Features, split: str) -> Array:
    """A split's rows that a linear model and trees are fitted on in memory: all, or a random draw of as many as fit."""
    rows = features.rows(split)
    sizes = features.spec.sizes
    numbers = sizes.numbers + sizes.stay_summaries + 1
    if sizes.codes:  # each has two counts
        numbers += 2 * int(features.arrays["code_counts"][rows].clip(max=sizes.codes).mean())
    most = min(MOST_FITTED_SAMPLES, MOST_FITTED_NUMBERS // numbers)
    if split != "train":
        most //= 4  # it only chooses among a few fits
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
