"""A store is a corpus's stays as Hugging Face `datasets` shards, with a manifest."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
import pyarrow.compute as pc
from pydantic import Field

from chartfuse.data.base import limits
from chartfuse.data.base.digest import TableDigest
from chartfuse.data.base.documents import Versioned, fingerprint
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array
from chartfuse.data.record import INPUTS, TIMED, Ledger, Wording, as_stays, same_id
from chartfuse.data.shards import STATE, MappedShards, take
from chartfuse.data.traits import Traits, traits_of

SHARDS = "data-*.arrow"
SHARD_BYTES = 256 << 20
ITEM_BYTES = 48
# In every format's shards, `time` is when an item became known, so a program that cuts at it cannot see the future.
SHARD_NAMES = {"time": "measured", "known": "time"}


class Manifest(Versioned):
    FILE: ClassVar[str] = "manifest.json"
    KIND: ClassVar[str] = "store made by `chartfuse prepare`"
    VERSION: ClassVar[int] = 2

    corpus: str
    fingerprint: str
    sources: list[str]
    kept: dict[str, int]
    unscorable: dict[str, int]
    dropped: dict[str, int]
    noted: dict[str, int]
    wording: Wording
    generated: bool
    # These are as in `Ledger`. Format 1 has none of them.
    timezone: str | None = None
    zoned: bool = False
    units: dict[str, str] = {}  # noqa: RUF012
    descriptions: dict[str, str] = {}  # noqa: RUF012
    reading: dict[str, Any] | None = None
    traits: Traits = Field(default_factory=lambda fields: traits_of(fields.get("corpus", "")))

    @classmethod
    def of(
        cls, corpus: str, ledger: Ledger, fingerprint: str, kept: dict[str, int], unscorable: dict[str, int]
    ) -> Self:
        return cls(
            corpus=corpus,
            fingerprint=fingerprint,
            sources=ledger.sources,
            kept=kept,
            unscorable=unscorable,
            dropped=ledger.dropped,
            noted=ledger.noted,
            wording=ledger.wording,
            generated=ledger.generated,
            reading=ledger.reading,
            traits=traits_of(corpus).model_copy(update={"undated": ledger.undated}),
            **_meanings(ledger),
        )

    @property
    def label(self) -> dict[str, Any] | None:
        """The `name` and `kind` of a table's label column, and how its values were read."""
        return self.reading["label"] if self.reading and self.traits.labelled_rows else None


class Store:
    """Reads only, and takes no locks. The shards are mapped into memory on first use."""

    is_on_disk = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = Manifest.load(path)

    @cached_property
    def _shards(self) -> MappedShards:
        self.manifest.verify(self.path)
        return MappedShards(self.path)

    @property
    def table(self) -> Any:
        return self._shards.table

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker maps the shards itself."""
        return _reopened, (self.path.absolute(), self.manifest.fingerprint)

    @cached_property
    def stays(self) -> pl.DataFrame:
        """All but the inputs, with each stay's `row`. A column that the corpus lacks takes no memory."""
        table = self.table.drop_columns(list(INPUTS))
        filled = [name for name in table.column_names if table[name].null_count < table.num_rows]
        copies = (shard.select(filled).take(np.arange(shard.num_rows)) for shard in self._shards)
        stays = pl.concat(map(pl.DataFrame, copies))
        schema = pl.DataFrame(table.schema.empty_table()).schema
        columns = {name: pl.col(name) if name in filled else pl.lit(None, dtype) for name, dtype in schema.items()}
        return stays.select(**columns).with_row_index("row")

    def stays_among(self, ids: pl.Series) -> pl.DataFrame:
        """The rows of `stays` that have these ids. The others are not held in memory."""
        is_wanted = pl.concat(pl.Series(shard["id"]).is_in(ids.implode()) for shard in self._tables())
        rows = is_wanted.arg_true().alias("row")
        names = [name for name in self.table.column_names if name not in INPUTS]
        return pl.DataFrame([rows, *(self.column(name, rows) for name in names)])

    def forget_stays(self) -> None:
        """Millions of them take gigabytes, which the work that follows has more need of."""
        if self.is_on_disk:
            vars(self).pop("stays", None)

    @cached_property
    def counts(self) -> dict[str, Array]:
        """How many static values, events and notes each stay has."""
        return {name: np.concatenate([_lengths(shard[name]) for shard in self._shards]) for name in INPUTS}

    @cached_property
    def sizes(self) -> Array:
        """About how many bytes each stay's inputs take."""
        text_bytes = np.concatenate([_text_bytes(shard["notes"]) for shard in self._shards])
        return np.asarray(text_bytes + ITEM_BYTES * sum(self.counts.values()))

    def last_known(self) -> list[datetime]:
        """When the latest event and the latest note of each shard became known."""
        times = (pc.struct_field(pc.list_flatten(shard[name]), "time") for shard in self._tables() for name in TIMED)
        return [latest for column in times if (latest := pc.max(column).as_py())]

    def _tables(self) -> Iterable[Any]:
        return self._shards

    def find(self, record: str) -> pl.DataFrame:
        """The one row of `stays` that has this id."""
        stay = self.stays.filter(same_id(pl.col("id")) == same_id(pl.Series([record]))[0])[:1]
        if stay.is_empty():
            raise InputError(f"There is no record {record} among these {self.stays.height:,} stays.")
        return stay

    def items(self, column: str, rows: pl.Series) -> pl.DataFrame:
        """A row for each static value, event or note of these stays. Its `sample` is its stay's place among `rows`."""
        lists = self.inputs(column, rows).to_frame("item").with_row_index("sample")
        return lists.explode("item").drop_nulls("item").unnest("item")

    def column(self, name: str, rows: pl.Series) -> pl.Series:
        """As the shards have it, for the given rows."""
        distinct, places = np.unique(rows.to_numpy().astype(np.int64), return_inverse=True)
        values = pl.Series(name, take(self._tables(), name, distinct))
        return values if np.array_equal(distinct, rows) else values.gather(places)

    def openings(self, column: str, rows: pl.Series, count: int | None) -> Any:
        """The first `count` items, or all, of ascending `rows`. The others are not read."""
        lists = take(self._tables(), column, rows.to_numpy().astype(np.int64))
        return pc.list_slice(lists, 0, count) if count else lists

    def inputs(self, column: str, rows: pl.Series) -> pl.Series:
        """One list column of the given rows."""
        items = self.column(column, rows)
        if column not in TIMED:
            return items
        if self.manifest.format == 1:  # it stores one time, which serves as both `time` and `known`
            return items.list.eval(pl.element().struct.with_fields(known=pl.field("time")))
        return items.list.eval(pl.element().struct.rename_fields(list(TIMED[column].to_schema())))


def _lengths(lists: Any) -> Array:
    return np.asarray(pc.list_value_length(lists).to_numpy(), np.int32)


def _text_bytes(notes: Any) -> Array:
    texts = pc.struct_field(pc.list_flatten(notes), "text")
    owners = np.repeat(np.arange(len(notes)), _lengths(notes))
    return np.bincount(owners, pc.binary_length(texts).fill_null(0).to_numpy(), len(notes))


def _reopened(path: Path, store_fingerprint: str) -> Store:
    """The process that sent it has verified the shards."""
    store = Store(path)
    store._shards = MappedShards(path)
    if store.manifest.fingerprint != store_fingerprint:
        raise InputError(f"{path} was replaced while it was being read. Run the command again.")
    return store


def write_store(folder: Path, corpus: str, frames: Iterable[pl.DataFrame], ledger: Ledger) -> Manifest:
    """Stream a reader's stays into shards. `save_to_disk` needs them all at once, so its files are made here."""
    shards = _Shards(folder)
    shards.write(map(as_stays, frames))
    if not shards.kept["stays"]:
        reasons = "".join(f" Dropped {count:,}: {reason}." for reason, count in ledger.dropped.items())
        raise InputError(f"No usable rows in {', '.join(ledger.sources)}.{reasons}")

    manifest = _manifest(corpus, shards, ledger)
    _write_datasets_metadata(folder, shards, manifest.fingerprint)
    manifest.save(folder, folder.iterdir())
    return manifest


class _Shards:
    """Writes stays into shards of about `SHARD_BYTES`, and counts what the manifest reports."""

    def __init__(self, folder: Path) -> None:
        self.filenames: list[str] = []
        self.schema: Any = None
        self.digest = TableDigest()
        self.kept: Counter[str] = Counter()
        self.unscorable: Counter[str] = Counter()
        self._folder = folder
        self._bytes_written = 0

    def write(self, frames: Iterable[pl.DataFrame]) -> None:
        # groupby is lazy, so each frame's key counts the bytes of all frames before it.
        for number, shard_frames in groupby(frames, key=lambda _: self._bytes_written // SHARD_BYTES):
            filename = f"data-{number:05}.arrow"
            self.filenames.append(filename)
            with (self._folder / filename).open("wb") as file:
                writer = _datasets().arrow_writer.ArrowWriter(stream=file)
                for frame in shard_frames:
                    self._append(writer, frame)
                writer.finalize(close_stream=False)

    def _append(self, writer: Any, stays: pl.DataFrame) -> None:
        _check_notes(stays)
        table = as_shard(stays)
        writer.write_table(table, writer_batch_size=table.num_rows)

        self._bytes_written += table.nbytes
        self.schema = table.schema
        self.digest.update(table)
        self.kept["stays"] += stays.height
        for name in INPUTS:
            self.kept[name] += int(stays[name].list.len().sum())
        for reason, count in stays["unscorable"].drop_nulls().value_counts().iter_rows():
            self.unscorable[reason] += count


def _manifest(corpus: str, shards: _Shards, ledger: Ledger) -> Manifest:
    label = [ledger.reading["label"][key] for key in ("name", "kind")] if traits_of(corpus).labelled_rows else []
    contents = fingerprint(shards.digest.hexdigest(), ledger.wording, _meanings(ledger), *label)
    unscorable = dict(sorted(shards.unscorable.items()))
    return Manifest.of(corpus, ledger, contents, shards.kept, unscorable)


def _meanings(ledger: Ledger) -> dict[str, Any]:
    return {
        "timezone": "UTC" if ledger.zoned else ledger.timezone,
        "zoned": ledger.zoned,
        "units": dict(sorted(ledger.units.items())),
        "descriptions": dict(sorted(ledger.descriptions.items())),
    }


def _write_datasets_metadata(folder: Path, shards: _Shards, store_fingerprint: str) -> None:
    """The two JSON files that `datasets.load_from_disk` reads."""
    features = _datasets().Features.from_arrow_schema(shards.schema)
    _datasets().DatasetInfo(features=features).write_to_directory(str(folder))

    state: dict[str, object] = {
        "_data_files": [{"filename": filename} for filename in shards.filenames],
        "_fingerprint": store_fingerprint,
        "_format_kwargs": {},
        "_format_columns": None,
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    (folder / STATE).write_text(json.dumps(state, indent=1))


def as_shard(stays: pl.DataFrame) -> Any:
    """An Arrow table, with the shards' names for the times."""
    for column, form in TIMED.items():
        names = [SHARD_NAMES.get(name, name) for name in form.to_schema()]
        stays = stays.with_columns(pl.col(column).list.eval(pl.element().struct.rename_fields(names)))
    return stays.to_arrow(compat_level=pl.CompatLevel.oldest())


def _check_notes(stays: pl.DataFrame) -> None:
    longest = stays["notes"].list.eval(pl.element().struct["text"].str.len_bytes()).list.max().fill_null(0)
    if (place := longest.arg_max()) is not None:
        limits.NOTE_BYTES.check(longest[place], f"Stay {stays['id'][place]}")


def _datasets() -> Any:
    import datasets  # a second to import, which only writing needs

    datasets.disable_progress_bars()
    return datasets
