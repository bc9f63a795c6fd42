"""Notes as chunks of tokens."""

from collections import Counter

import numpy as np
import polars as pl

from chartfuse.data.features.grid import Grid
from chartfuse.data.ragged import Array, Ragged
from chartfuse.data.settings import ChunkSettings, Needs
from chartfuse.data.text.chunker import Chunker


def choose_notes(
    notes: pl.DataFrame, samples: pl.DataFrame, grid: Grid, text: ChunkSettings, needs: Needs
) -> pl.DataFrame:
    """The notes to read, each with its `slot`: 0 for a static note, and otherwise one more than its step."""
    static = pl.col("sample").is_first_distinct()
    if text.static_kinds is not None:
        static = pl.col("kind").str.to_lowercase().is_in([kind.lower() for kind in text.static_kinds])
    notes = notes.with_columns(slot=pl.when(static).then(0).otherwise(pl.Series(grid.steps_of(notes, samples) + 1)))
    static = pl.col("slot") == 0
    first_of_day = pl.struct("sample", pl.col("time").dt.date(), static).is_first_distinct() | (not text.first_of_day)
    return notes.filter((static & needs.static_notes) | (~static & needs.temporal_notes & first_of_day))


def with_words(notes: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Put each sample's words before its first note; a sample without notes gets them as one."""
    openings = pl.DataFrame({"words": words}).with_row_index("sample").filter(pl.col("words") != "")
    joined = notes.join(openings, on="sample", how="full", coalesce=True, maintain_order="left_right")
    opening = pl.when(pl.col("sample").is_first_distinct()).then(pl.col("words") + ":")
    text = pl.concat_str(opening, "text", separator=" ", ignore_nulls=True)
    return joined.with_columns(pl.col("slot").fill_null(0), text=text).sort("sample", maintain_order=True)


def encode_notes(
    notes: pl.DataFrame, count: int, chunker: Chunker, max_chunks: int | None, left_out: Counter[str]
) -> dict[str, Array]:
    """Three ragged levels: a sample's notes, a note's chunks and a chunk's tokens."""
    chunks, members = chunker(notes["text"].to_list())
    if max_chunks:
        left_out["tokens past text.max_chunks"] += sum(len(chunks[n]) for note in members for n in note[max_chunks:])
        members = [note[:max_chunks] for note in members]
    tokens, note_chunks = Ragged.from_rows(chunks), Ragged.from_rows(members)
    filled = note_chunks.lengths > 0
    samples = notes["sample"].to_numpy().astype(np.int64)
    distinct = np.unique(samples[note_chunks.owners()] << 32 | note_chunks.values)
    return {
        "tokens": tokens.values,
        "chunk_lengths": tokens.lengths,
        "note_chunks": note_chunks.values,
        "note_lengths": note_chunks.lengths[filled],
        "note_slots": notes["slot"].to_numpy().astype(np.int64)[filled],
        "note_counts": np.bincount(samples[filled], minlength=count),
        "costs": np.bincount(distinct >> 32, tokens.lengths[distinct & 0xFFFFFFFF], count).astype(np.int64),
    }
