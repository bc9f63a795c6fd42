"""One pass of a model over many rows, shared among the ranks. A long one is kept on disk, and resumes after a stop."""

import mmap
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from chartfuse.data.base.console import progress, say
from chartfuse.data.base.errors import StoppedError
from chartfuse.data.base.outputs import PRIVATE, new_folder
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.threads import ahead
from chartfuse.data.batching.order import MicroBatch, deal_in_order
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.signals import StopWish

PART_BYTES = 256 << 20
PART_SECONDS = 600


class Part(NamedTuple):
    """Some rows, how many values each has, and those values."""

    rows: Array
    counts: Array
    values: Array


class Values:
    """The values that a pass gave, by row. With `keys`, the parts list each row's key in place of its number."""

    def __init__(self, parts: list[Part], keys: Array | None = None) -> None:
        self._keys = keys
        self._values = [part.values for part in parts]
        self._rows, places = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
        self._parts = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])[places]
        self._ends = np.concatenate([np.cumsum(part.counts) for part in parts])[places]
        self._starts = self._ends - np.concatenate([part.counts for part in parts])[places]

    def __call__(self, rows: Array) -> Array:
        """One row's values after another's."""
        places = np.searchsorted(self._rows, rows if self._keys is None else self._keys[rows])
        spans = zip(
            self._parts[places].tolist(), self._starts[places].tolist(), self._ends[places].tolist(), strict=True
        )
        return np.concatenate([self._values[0][:0], *(self._values[part][start:end] for part, start, end in spans)])


@dataclass(frozen=True)
class Keeping:
    """Where a pass keeps what it has done, and what may stop it."""

    folder: Path
    stop: StopWish
    keys: Array | None = None
    """What each row is kept under, if not its number. Passes over other tables can then share the folder."""

    def keys_of(self, rows: Array) -> Array:
        return rows if self.keys is None else self.keys[rows]


@dataclass(frozen=True)
class Pass[B]:
    title: str
    costs: Array
    """Each row's tokens."""
    collate: Callable[[MicroBatch], B]
    compute: Callable[[B], Tensor]
    """Gives the values of each of the batch's rows. Those of a stand-in are dropped."""
    lengths: Array | None = None
    """How many values each row has, if not one."""

    def over(self, rows: Array, engine: Engine, keeping: Keeping | None = None) -> Values:
        """Neighbours in `rows` share a batch. Every rank gets all of the values."""
        if keeping is None:
            computed = _joined(list(self._batches(rows, engine)))
            return Values(engine.ranks.gather(computed))

        folder = keeping.folder
        parts = engine.ranks.from_first(lambda: _saved_parts(folder))
        _, firsts = np.unique(keeping.keys_of(rows), return_index=True)
        rows = rows[np.sort(firsts)]
        wanted = len(rows)
        if parts:
            rows = rows[~np.isin(keeping.keys_of(rows), np.concatenate([_read(path).rows for path in parts]))]
        if 0 < len(rows) < wanted:
            say(f"Going on with {self.title}: {wanted - len(rows):,} of {wanted:,} are kept from before.")
        if len(rows) or not parts:
            written = self._write_share(rows, engine, keeping)
            parts += [part for share in engine.ranks.gather(written) for part in share]
        return Values([_read(path) for path in sorted(parts)], keeping.keys)

    def _batches(self, rows: Array, engine: Engine) -> Iterator[Part]:
        share = deal_in_order(rows, self.costs, engine.ranks.count, engine.budget.scoring)[engine.ranks.index]
        share = share or [MicroBatch(rows, 1)]  # even without rows, the values have a shape
        with progress(self.title, len(share), " batches") as bar:
            for micro, batch in ahead((micro, engine.pinned(self.collate(micro))) for micro in share):
                counts = np.ones_like(micro.samples) if self.lengths is None else self.lengths[micro.samples]
                yield Part(micro.samples, counts, self.compute(batch)[: counts.sum()].cpu().numpy())
                bar.update()

    def _write_share(self, rows: Array, engine: Engine, keeping: Keeping) -> list[Path]:
        """Each rank writes its own values, so none is sent to another."""
        written: list[Path] = []
        held: list[Part] = []
        held_bytes = 0
        written_at = time.monotonic()
        for part in self._batches(rows, engine):
            held.append(part._replace(rows=keeping.keys_of(part.rows)))
            held_bytes += part.values.nbytes
            stop = any(engine.ranks.gather(keeping.stop.is_made))
            if stop or held_bytes > PART_BYTES or time.monotonic() - written_at > PART_SECONDS:
                written.append(_write(keeping.folder, _joined(held)))
                held = []
                held_bytes = 0
                written_at = time.monotonic()
            if stop:
                engine.ranks.barrier()  # the launcher kills the other ranks once one has left
                raise StoppedError(f"Saved and stopped while {self.title}. The same command resumes the run.")
        if held:
            written.append(_write(keeping.folder, _joined(held)))
        return written


def _joined(parts: list[Part]) -> Part:
    return Part(*map(np.concatenate, zip(*parts, strict=True)))


def _saved_parts(folder: Path) -> list[Path]:
    folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    return [path for path in folder.glob("part-*") if _is_whole(path)]


def _is_whole(path: Path) -> bool:
    """The rows of a part that was cut short are computed again."""
    try:
        _read(path)
    except OSError, ValueError, TypeError, EOFError:
        return False
    return True


def _write(folder: Path, part: Part) -> Path:
    path = folder / f"part-{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    with new_folder(path) as scratch:
        for name, array in part._asdict().items():
            np.save(scratch / f"{name}.npy", array)
    return path


def _read(path: Path) -> Part:
    """The values stay on disk. Unlike NumPy's map, this one holds no file open, and there may be thousands."""
    with (path / "values.npy").open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        values = np.ndarray(shape, dtype, pages, file.tell())
    return Part(np.load(path / "rows.npy"), np.load(path / "counts.npy"), values)
