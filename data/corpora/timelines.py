"""Joins events and notes to their stays through the disk, so that memory does not grow with the corpus."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from chartfuse.data.base import limits
from chartfuse.data.base.console import progress
from chartfuse.data.record import TIMED, Ledger, both_times
from chartfuse.data.tables.writer import write_parquet

HELD_BYTES = 32 << 20
ROW_BYTES = 56
"""An estimate for an event or a note, without the note's text."""
FIELDS = {kind: form.to_schema() for kind, form in TIMED.items()}


class _Spilled(NamedTuple):
    """A file of rows, and the places of its first and last stay."""

    path: Path
    first: int
    last: int


class Timelines:
    """Takes rows in any order, each with the place of its `stay` in `stays`."""

    def __init__(self, stays: pl.DataFrame, ledger: Ledger) -> None:
        self._stays = stays
        self._folder = ledger.scratch
        self._held: dict[str, list[pl.DataFrame]] = {kind: [] for kind in FIELDS}
        self._files: dict[str, list[_Spilled]] = {kind: [] for kind in FIELDS}
        self._bytes = np.zeros(stays.height)
        self._items = np.zeros(stays.height, np.int64)
        self._names = pl.Series(dtype=pl.String)

    def add(self, kind: str, rows: pl.DataFrame) -> None:
        """`rows` have the fields of an event or a note, of which `known` may be left out."""
        known = pl.col("known" if "known" in rows.columns else "time")
        rows = rows.with_columns(**both_times(pl.col("time"), known))
        fields = [pl.col(name).cast(dtype) for name, dtype in FIELDS[kind].items()]
        rows = rows.select(pl.col("stay").cast(pl.UInt32), *fields)
        self._count_against_limits(kind, rows)

        text_bytes = rows["text"].str.len_bytes().to_numpy() if kind == "notes" else np.zeros(rows.height)
        sizes = ROW_BYTES + text_bytes
        self._bytes += np.bincount(rows["stay"], sizes, len(self._bytes))
        self._held[kind].append(rows)
        if sum(held.estimated_size() for held in self._held[kind]) > HELD_BYTES // 2 or len(self._held[kind]) > 8:
            self._spill(kind)

    def stays(self) -> Iterator[pl.DataFrame]:
        """The stays with their timelines, in an order that does not depend on the order of the files' rows."""
        for kind in FIELDS:
            self._spill(kind)
        numbered = self._stays.with_row_index("stay").with_columns(part=np.cumsum(self._bytes) // HELD_BYTES)
        with progress("stays", numbered.height, " stays") as bar:
            for part in numbered.partition_by("part"):
                first, last = part["stay"].gather([0, -1])
                within = pl.col("stay").is_between(first, last)
                for kind, spilled in self._files.items():
                    if files := [file.path for file in spilled if file.first <= last and first <= file.last]:
                        rows = pl.scan_parquet(files, glob=False).filter(within).collect().sort(pl.all())
                        lists = rows.group_by("stay", maintain_order=True).agg(pl.struct(*FIELDS[kind]).alias(kind))
                        part = part.join(lists, on="stay", how="left", maintain_order="left")
                yield part.drop("stay", "part")
                bar.update(part.height)

    def _count_against_limits(self, kind: str, rows: pl.DataFrame) -> None:
        self._items += np.bincount(rows["stay"], minlength=len(self._items))
        if rows.height:
            longest_stay = self._stays["id"][int(self._items.argmax())]
            limits.STAY_ITEMS.check(int(self._items.max()), f"Stay {longest_stay}")
        if kind == "events":
            self._names = pl.concat([self._names, rows["name"].unique()]).unique()
            limits.VARIABLES.check(len(self._names), "The corpus")

    def _spill(self, kind: str) -> None:
        held = self._held[kind]
        if any(rows.height for rows in held):
            rows = pl.concat(held).sort("stay")
            path = self._folder / f"{kind}-{len(self._files[kind])}.parquet"
            self._files[kind].append(_Spilled(path, rows["stay"][0], rows["stay"][-1]))
            group = 500 if kind == "notes" else 20_000  # small groups let `stays` skip most of each file
            write_parquet(rows, path, compression="lz4", row_group_size=group)
        held.clear()


def keep_whole_stays(stays: pl.DataFrame, ledger: Ledger, dated: bool = True) -> pl.DataFrame:
    """Unless the discharges are `dated`, they are offsets, for which midnight means nothing."""
    stays = ledger.keep(stays, pl.col("id").is_not_null(), "stays without an id")
    stays = ledger.keep(stays, pl.col("patient_id").is_not_null(), "stays without a patient")
    stays = ledger.keep(stays, pl.col("admitted").is_not_null(), "stays without an admission time")

    discharged = pl.col("discharged")
    admitted = pl.col("admitted")
    if dated:
        same_day = discharged == admitted.dt.truncate("1d")  # a discharge with only a date
        stays = stays.with_columns(discharged=pl.when(same_day).then(admitted).otherwise(discharged))
    return ledger.keep(stays, (discharged >= admitted).fill_null(True), "stays discharged before admission")
