"""Notes as chunks of tokens."""

import numpy as np
import polars as pl

from chartfuse.data.ragged import Array, Ragged
from chartfuse.data.text.chunker import Chunker


def with_words(notes: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Put each sample's words before its first note; a sample without notes gets them as one."""
    openings = pl.DataFrame({"words": words}).with_row_index("sample").filter(pl.col("words") != "")
    joined = notes.join(openings, on="sample", how="full", coalesce=True, maintain_order="left_right")
    opening = pl.when(pl.col("sample").is_first_distinct()).then(pl.col("words") + ":")
    text = pl.concat_str(opening, "text", separator=" ", ignore_nulls=True)
    return joined.with_columns(text=text).drop("words").sort("sample", maintain_order=True)


def encode_notes(notes: pl.DataFrame, count: int, chunker: Chunker, chunks_before: int) -> dict[str, Array]:
    """Three ragged levels: a sample's notes, a note's chunks and a chunk's tokens."""
    chunks, members = chunker(notes["text"].to_list())
    tokens, note_chunks = Ragged.from_rows(chunks), Ragged.from_rows(members)
    filled = note_chunks.lengths > 0
    samples = notes["sample"].to_numpy().astype(np.int64)
    distinct = np.unique(samples[note_chunks.owners()] << 32 | note_chunks.values)
    return {
        "tokens": tokens.values,
        "chunk_lengths": tokens.lengths,
        "note_chunks": note_chunks.values + chunks_before,
        "note_lengths": note_chunks.lengths[filled],
        "note_counts": np.bincount(samples[filled], minlength=count),
        "costs": np.bincount(distinct >> 32, tokens.lengths[distinct & 0xFFFFFFFF], count).astype(np.int64),
    }
