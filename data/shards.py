"""A store's Arrow shards, mapped into memory."""

import json
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from chartfuse.data.base.ragged import Array

STATE = "state.json"


class MappedShards:
    """The table that `datasets.load_from_disk` gives, but its pages do not pile up in the process's memory."""

    def __init__(self, folder: Path) -> None:
        self._maps: list[mmap.mmap] = []
        self._tables = []
        for shard in json.loads((folder / STATE).read_bytes())["_data_files"]:
            with (folder / shard["filename"]).open("rb") as file:
                self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            self._tables.append(pa.ipc.open_stream(pa.py_buffer(self._maps[-1])).read_all())
            self._maps[-1].madvise(mmap.MADV_DONTNEED)
        self.table = pa.concat_tables(self._tables)

    def __iter__(self) -> Iterator[Any]:
        """Each shard's table. Its pages then go back to the file cache, or a scheduler would count them as ours."""
        for table, shard in zip(self._tables, self._maps, strict=True):
            yield table
            shard.madvise(mmap.MADV_DONTNEED)


def take(tables: Iterable[Any], column: str, rows: Array) -> Any:
    """A column's values at ascending `rows`, over all the tables. Arrow's own `take` would first copy all of it."""
    pieces = []
    first = 0
    for table in tables:
        for chunk in table[column].chunks:
            start, end = np.searchsorted(rows, [first, first + len(chunk)])
            places = rows[start:end] - first
            first += len(chunk)
            if len(places):
                is_run = places[-1] - places[0] == len(places) - 1
                pieces.append(chunk.slice(places[0], len(places)) if is_run else chunk.take(places))
    return pa.chunked_array(pieces, table[column].type)
