"""A stay's events are held once, in the order in which they became known. Each of its samples has the first so many."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.features.cutoff import known
from chartfuse.data.features.grid import Grid, microseconds
from chartfuse.data.store import Store

IS_CODE = pl.col("value").is_null()
"""An event without a value is a code. The others are measurements."""


@dataclass(frozen=True)
class Events:
    """What some samples' stays had recorded by their last cut-offs."""

    rows: pl.DataFrame
    """An event's `stay` is its place among these stays, and its `place` follows the order of measurement."""
    stays: Array
    cutoffs: Array
    """Of each sample."""

    @classmethod
    def of(cls, store: Store, samples: pl.DataFrame, grid: Grid | None = None) -> Self:
        stays = last_samples(samples)
        rows = known(store, stays, "events", grid).rename({"sample": "stay"}).with_row_index("place")
        places = samples["row"].replace_strict(stays["row"], np.arange(stays.height), return_dtype=pl.Int64)
        return cls(rows, places.to_numpy(), microseconds(samples["cutoff"]))

    def measurements(self) -> pl.DataFrame:
        return self.rows.filter(~IS_CODE)

    def codes(self) -> pl.DataFrame:
        return self.rows.filter(IS_CODE)

    def by_sample(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, Ragged]:
        """Some of the `rows` in the order in which they became known, and where each sample's are among them."""
        rows = rows.sort("stay", "known", maintain_order=True)
        moments, sample_ranks = np.unique(self.cutoffs, return_inverse=True)
        event_ranks = np.searchsorted(moments, microseconds(rows["known"]))  # of the first cut-off that knows it
        keys = rows["stay"].to_numpy().astype(np.int64) * len(moments) + event_ranks

        starts = np.searchsorted(keys, self.stays * len(moments))
        ends = np.searchsorted(keys, self.stays * len(moments) + sample_ranks, side="right")
        return rows, Ragged(np.arange(rows.height), ends - starts, starts)


def last_samples(samples: pl.DataFrame) -> pl.DataFrame:
    """Each stay's sample with the latest cut-off, which knows all that its others do."""
    cutoff = pl.col("cutoff")
    return samples.filter(cutoff.eq_missing(cutoff.max().over("row"))).filter(pl.col("row").is_first_distinct())
