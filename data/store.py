"""A store is a corpus's stays as Hugging Face `datasets` shards, with a manifest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import pyarrow as pa

from chartfuse.data.documents import Versioned, fingerprint
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.record import INPUTS, STAY, Ledger, Wording, as_stays

SHARD_BYTES = 256 << 20


class Manifest(Versioned):
    FILE: ClassVar[str] = "manifest.json"
    KIND: ClassVar[str] = "store made by `chartfuse prepare`"
    VERSION: ClassVar[int] = 1

    corpus: str
    fingerprint: str
    sources: list[str]
    kept: dict[str, int]
    unscorable: dict[str, int]
    dropped: dict[str, int]
    wording: Wording


class Store:
    """Reads only, and takes no locks. The shards are mapped into memory on first use."""

    def __init__(self, path: Path, manifest: Manifest | None = None) -> None:
        self.path = path
        self.manifest = manifest or Manifest.load(path)

    @classmethod
    def collect(cls, corpus: str, frames: Iterable[pl.DataFrame], ledger: Ledger) -> "Store":
        """Stream a reader's stays into the ledger's scratch folder."""
        kept: Counter[str] = Counter()
        unscorable: Counter[str] = Counter()
        content = hashlib.sha256()
        path = ledger.scratch / "stays.arrow"
        with pa.ipc.new_stream(path, _as_arrow(pl.DataFrame(schema=STAY)).schema) as writer:
            for frame in map(as_stays, frames):
                writer.write_table(_as_arrow(frame))
                content.update(frame.hash_rows().to_numpy().tobytes())
                kept.update(stays=frame.height, **{name: int(frame[name].list.len().sum()) for name in INPUTS})
                unscorable.update(dict(frame["unscorable"].drop_nulls().value_counts().iter_rows()))
        if not kept["stays"]:
            reasons = "".join(f" Dropped {count:,}: {reason}." for reason, count in ledger.dropped.items())
            raise InputError(f"No usable rows in {', '.join(ledger.sources)}.{reasons}")
        manifest = Manifest(
            corpus=corpus,
            fingerprint=fingerprint(content.hexdigest(), ledger.wording),
            sources=ledger.sources,
            kept=kept,
            unscorable=dict(sorted(unscorable.items())),
            dropped=ledger.dropped,
            wording=ledger.wording,
        )
        store = cls(ledger.scratch, manifest)
        store.table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
        return store

    def save(self, folder: Path) -> None:
        datasets = _datasets()
        shards = min(self.table.num_rows, self.table.nbytes // SHARD_BYTES + 1)
        datasets.Dataset(self.table, fingerprint=self.manifest.fingerprint).save_to_disk(folder, num_shards=shards)
        self.manifest.save(folder)

    @cached_property
    def table(self) -> Any:
        try:
            table = _datasets().load_from_disk(str(self.path), keep_in_memory=False).data.table
            if table.num_rows != self.manifest.kept["stays"]:
                raise ValueError(f"it has {table.num_rows} of {self.manifest.kept['stays']} stays")
        except (OSError, ValueError) as error:
            raise InputError(f"The store {self.path} is damaged ({first_line(error)}). Prepare it again.") from error
        return table

    @cached_property
    def stays(self) -> pl.DataFrame:
        """All but the inputs, with each stay's `row`."""
        return pl.DataFrame(self.table.drop_columns(list(INPUTS))).with_row_index("row")

    def inputs(self, column: str, rows: Sequence[int] | pl.Series) -> pl.Series:
        """One list column of the given rows, which should lie close together."""
        wanted = pl.Series(rows, dtype=pl.Int64)
        first, last = int(wanted.sort()[0]), int(wanted.sort()[-1])
        return pl.DataFrame(self.table.select([column]).slice(first, last - first + 1))[column].gather(wanted - first)


def _as_arrow(frame: pl.DataFrame) -> Any:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _datasets() -> Any:
    import datasets  # a second to import, and a run with cached features never needs it

    datasets.disable_progress_bars()
    return datasets
