"""The cut-off. Features see a stay only through `known`, so nothing recorded later can reach them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import group_starts
from chartfuse.data.base.workers import in_workers
from chartfuse.data.features.grid import Grid
from chartfuse.data.store import ITEM_BYTES, Store
from chartfuse.data.tasks.samples import age_at_cutoff

PART_BYTES = 32 << 20
PART_SAMPLES = 20_000


def known(store: Store, samples: pl.DataFrame, column: str, grid: Grid | None = None) -> pl.DataFrame:
    """A row for each static value, event or note that was known at its sample's cut-off, or at that very time.

    `sample` is the sample's place in `samples`. With a model's `grid`, events and notes are as that model reads them.
    """
    items = store.items(column, samples["row"])
    items = items.insert_column(1, samples["patient_id"].gather(items["sample"]))
    cutoffs = samples["cutoff"].gather(items["sample"])
    if column == "static":
        items = _by_cutoff_or_untimed(items, "time", cutoffs)
        if samples["born"].count():
            ages = samples.select("patient_id", name=pl.lit("age"), number=age_at_cutoff()).with_row_index("sample")
            items = pl.concat([items, ages.filter(pl.col("number") >= 0)], how="diagonal")
        return items
    if grid and grid.placed_by == "known":
        return _with_one_time(_by_cutoff_or_untimed(items, "known", cutoffs))
    # An item without a time may be from any time, so only a sample without a cut-off reads it.
    known_at = items["known"]
    return items.filter((known_at <= cutoffs) | (known_at.is_null() & cutoffs.is_null()))


def _by_cutoff_or_untimed(items: pl.DataFrame, time: str, cutoffs: pl.Series) -> pl.DataFrame:
    times = items[time]
    return items.filter((times <= cutoffs) | times.is_null()) if times.count() else items


def _with_one_time(items: pl.DataFrame) -> pl.DataFrame:
    """Items as format 1 held them: at the time when they became known, and in that order."""
    if items["time"].equals(items["known"]):
        return items
    others = [name for name in ("name", "value", "kind", "text") if name in items.columns]
    return items.with_columns(time="known").sort("sample", "time", *others)


def parts(store: Store, samples: pl.DataFrame, bytes_per_sample: int = 0) -> list[pl.DataFrame]:
    """The samples in parts that fit in memory, where each also needs `bytes_per_sample` for its features.

    A stay's events count once, however many samples it has. Scales are fitted on a draw from each part, so the parts
    depend on these samples alone, and on no test patient.
    """
    if store.manifest.format == 1:  # its unfinished runs must find the same scales again
        size = PART_BYTES // (store.table.nbytes // store.table.num_rows + bytes_per_sample + 1)
        return list(samples.iter_slices(max(1, min(PART_SAMPLES, size))))

    rows = samples["row"].to_numpy()
    repeats_stay = np.diff(rows, prepend=-1) == 0
    sizes = store.sizes[rows] - repeats_stay * ITEM_BYTES * store.counts["events"][rows] + bytes_per_sample
    edges = [0, *group_starts(sizes.clip(PART_BYTES / PART_SAMPLES), PART_BYTES), samples.height]
    return [samples[int(start) : int(end)] for start, end in pairwise(edges) if end > start]


def over_parts[Result](
    work: Callable[[Store, pl.DataFrame], Result], store: Store, samples: pl.DataFrame, bytes_per_sample: int = 0
) -> Iterator[Result]:
    """Each part's result, in order. Many parts are shared among the cores, each of which maps the store's shards."""
    tasks = parts(store, samples, bytes_per_sample)
    return in_workers(partial(work, store), tasks) if store.is_on_disk else map(partial(work, store), tasks)
