"""The cut-off. Features see a stay only through `known`, so nothing recorded later can reach them."""

from collections.abc import Iterator

import polars as pl

from chartfuse.data.features.grid import Grid
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import age_at_cutoff

PART_BYTES = 32 << 20
PART_SAMPLES = 20_000


def known(store: Store, samples: pl.DataFrame, column: str, grid: Grid | None = None) -> pl.DataFrame:
    """A row for each static value, event or note that was known at its sample's cut-off, or at that very time.

    `sample` is the sample's place in `samples`. With a model's `grid`, events and notes are as that model reads them.
    """
    numbered = samples.select("patient_id", "cutoff", "born").with_row_index("sample")
    items = numbered.with_columns(item=store.inputs(column, samples["row"])).explode("item").drop_nulls("item")
    items = items.unnest("item")
    if column == "static":
        items = items.filter(_by_cutoff_or_untimed("time"))
        if samples["born"].count():
            ages = numbered.with_columns(name=pl.lit("age"), number=age_at_cutoff()).filter(pl.col("number") >= 0)
            items = pl.concat([items, ages], how="diagonal")
    elif grid and grid.placed_by == "known":
        items = _with_one_time(items.filter(_by_cutoff_or_untimed("known")))
    else:
        # An item without a time may be from any time, so only a sample without a cut-off reads it.
        known_at = pl.col("known")
        cutoff = pl.col("cutoff")
        items = items.filter((known_at <= cutoff) | (known_at.is_null() & cutoff.is_null()))
    return items.drop("cutoff", "born")


def _by_cutoff_or_untimed(time: str) -> pl.Expr:
    return (pl.col(time) <= pl.col("cutoff")) | pl.col(time).is_null()


def _with_one_time(items: pl.DataFrame) -> pl.DataFrame:
    """Items as format 1 held them: at the time when they became known, and in that order."""
    if items["time"].equals(items["known"]):
        return items
    others = [name for name in ("name", "value", "kind", "text") if name in items.columns]
    return items.with_columns(time="known").sort("sample", "time", *others)


def parts(store: Store, samples: pl.DataFrame, bytes_per_sample: int = 0) -> Iterator[pl.DataFrame]:
    """The samples in parts that fit in memory, where each also needs `bytes_per_sample` for its features.

    Scales are fitted on a draw from each part, so the parts depend on these samples alone, and on no test patient.
    """
    stay_bytes = int(store.sizes[samples["row"].to_numpy()].sum()) // max(samples.height, 1)
    if store.manifest.format == 1:  # its unfinished runs must find the same scales again
        stay_bytes = store.table.nbytes // store.table.num_rows
    size = PART_BYTES // (stay_bytes + bytes_per_sample + 1)
    return samples.iter_slices(max(1, min(PART_SAMPLES, size)))
