"""A store's Arrow shards, mapped into memory."""

import json
import mmap
from collections.abc import Iterator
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
            self.release()
        self.table = pa.concat_tables(self._tables)

    def __iter__(self) -> Iterator[Any]:
        """Each shard's table, for a pass over all of them."""
        for table in self._tables:
            yield table
            self.release()

    def release(self) -> None:
        """Hand the pages that were read back to the file cache. A scheduler would count them against the job."""
        for shard in self._maps:
            shard.madvise(mmap.MADV_DONTNEED)


def take(column: Any, rows: Array) -> Any:
    """A chunked column's values at ascending `rows`. Arrow's own `take` would first copy all of the column."""
    edges = np.cumsum([0, *map(len, column.chunks)])
    bounds = np.searchsorted(rows, edges)
    pieces = []
    for number in np.flatnonzero(np.diff(bounds)):
        chunk = column.chunk(number)
        places = rows[bounds[number] : bounds[number + 1]] - edges[number]
        is_run = places[-1] - places[0] == len(places) - 1
        pieces.append(chunk.slice(places[0], len(places)) if is_run else chunk.take(places))
    return pa.chunked_array(pieces, column.type)
