"""A table's rows as they were read: as stays for a store, or as a store in memory for a loaded model to score."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base import limits
from chartfuse.data.base.ragged import Array
from chartfuse.data.record import INPUTS, ITEMS, STAY, Ledger, as_stays
from chartfuse.data.store import ITEM_BYTES, Manifest, Store, as_shard

_NULL_STAY = pl.DataFrame(schema={name: dtype for name, dtype in STAY.items() if name not in INPUTS}).clear(1)
_NULL_ITEM = {
    name: pl.DataFrame(schema={"row": pl.UInt32, **form.to_schema()}).clear(1) for name, form in ITEMS.items()
}


@dataclass(frozen=True)
class Rows:
    stays: pl.DataFrame
    """All but the inputs."""
    static: pl.DataFrame
    notes: pl.DataFrame
    """Each static value or note names its `row`."""

    @cached_property
    def items(self) -> dict[str, pl.DataFrame]:
        """In the record form. A note takes its row's time, so that it is known at the prediction time."""
        notes = self.notes
        if "admitted" in self.stays.columns:
            times = self.stays["admitted"].gather(notes["row"])
            notes = notes.hstack([times.alias("time"), times.alias("known")])
        given = {"static": self.static, "events": _NULL_ITEM["events"][:0], "notes": notes}
        return {name: _completed(items, _NULL_ITEM[name]) for name, items in given.items()}

    def as_stays(self, at_once: int) -> Iterator[pl.DataFrame]:
        stays = self.stays.with_row_index("row")
        for name, items in self.items.items():
            lists = items.group_by("row").agg(pl.struct(pl.exclude("row")).alias(name))
            stays = stays.join(lists, "row", "left", maintain_order="left")
        return stays.drop("row").iter_slices(at_once)


class RowStore(Store):
    """It has no shards, and reads and writes no file."""

    is_on_disk = False

    def __init__(self, rows: Rows, ledger: Ledger) -> None:
        self._rows = rows
        self.path = Path(ledger.sources[0])
        self.stays = _completed(rows.stays, _NULL_STAY).with_row_index("row")
        self.counts = {name: self._per_row(items) for name, items in rows.items.items()}

        note_bytes = rows.notes["text"].str.len_bytes().to_numpy()
        if len(note_bytes):
            limits.NOTE_BYTES.check(note_bytes.max(), f"Row {rows.notes['row'][int(note_bytes.argmax())] + 1}")
        self.sizes = self._per_row(rows.notes, note_bytes) + ITEM_BYTES * sum(self.counts.values())

        kept = {"stays": rows.stays.height} | {name: items.height for name, items in rows.items.items()}
        self.manifest = Manifest.of("table", ledger, fingerprint="", kept=kept, unscorable={})

    @cached_property
    def table(self) -> Any:
        return as_shard(as_stays(next(self._rows.as_stays(self.stays.height))))

    def _tables(self) -> list[Any]:
        return [self.table]

    def items(self, column: str, rows: pl.Series) -> pl.DataFrame:
        """Each row is one sample at most, since a table has one prediction time."""
        items = self._rows.items[column]
        sample_of_row = np.full(self.stays.height, -1)
        sample_of_row[rows.to_numpy()] = np.arange(len(rows))
        samples = sample_of_row[items["row"].to_numpy()]
        order = np.argsort(samples, kind="stable")[np.count_nonzero(samples < 0) :]
        return pl.DataFrame([pl.Series("sample", samples[order], pl.UInt32), *items[order].get_columns()[1:]])

    def _per_row(self, items: pl.DataFrame, weights: Array | None = None) -> Array:
        return np.bincount(items["row"].to_numpy(), weights, self._rows.stays.height)


def _completed(frame: pl.DataFrame, form: pl.DataFrame) -> pl.DataFrame:
    """With the columns of the null row `form` first, which are null where it lacks them."""
    nulls = {column.name: column.new_from_index(0, frame.height) for column in form.get_columns()}
    return pl.DataFrame(list((nulls | frame.to_dict()).values()))
