"""Notes as chunks of tokens."""

from collections import Counter

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.base.sizes import DOCUMENT_WIDTH
from chartfuse.data.features.cutoff import known
from chartfuse.data.features.events import Events
from chartfuse.data.features.history import history_lines
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store
from chartfuse.data.text.augmenter import Augmenter
from chartfuse.data.text.chunker import Chunker
from chartfuse.data.text.doc2vec import Doc2Vec
from chartfuse.data.text.words import WordChunker


def notes_to_read(
    store: Store,
    samples: pl.DataFrame,
    spec: FeatureSpec,
    augment: Augmenter | None = None,
    events: Events | None = None,
    left_out: Counter[str] | None = None,
) -> pl.DataFrame:
    """The samples' notes as the model is given them. `events` and `left_out` are as for `with_history`."""
    notes = with_history(chosen_notes(store, samples, spec), store, samples, spec, events, left_out)
    if augment and samples["copy"].max():
        owners = samples.select("id", "copy")[notes["sample"]]
        changed = map(augment, notes["text"].fill_null(""), owners["id"], owners["copy"], strict=True)
        notes = notes.with_columns(text=pl.Series(list(changed), dtype=pl.String))
    if spec.needs.words:
        words = spec.static.verbalise(known(store, samples, "static"), samples.height, spec.text.fields)
        notes = _with_words(notes, words)
    return notes.with_columns(patient_id=samples["patient_id"].gather(notes["sample"]))


def chosen_notes(store: Store, samples: pl.DataFrame, spec: FeatureSpec) -> pl.DataFrame:
    """The notes to read, each with its `slot`: 0 for a static note, and otherwise one more than its step."""
    text = spec.text
    needs = spec.needs
    notes = known(store, samples, "notes", spec.grid)
    for pattern in spec.note_cuts:
        notes = notes.with_columns(pl.col("text").str.replace_all(pattern, "$1"))
    static = pl.col("sample").is_first_distinct()
    if text.static_kinds is not None:
        static = pl.col("kind").str.to_lowercase().is_in([kind.lower() for kind in text.static_kinds])
    step_slots = pl.Series(spec.grid.steps_of(notes, samples) + 1)
    notes = notes.with_columns(slot=pl.when(static).then(0).otherwise(step_slots))

    is_static = pl.col("slot") == 0
    reads_temporal = ~is_static & needs.temporal_notes
    if text.first_of_day:
        reads_temporal &= pl.struct("sample", pl.col("time").dt.date(), is_static).is_first_distinct()
    return notes.filter((is_static & needs.static_notes) | reads_temporal)


def with_history(
    notes: pl.DataFrame,
    store: Store,
    samples: pl.DataFrame,
    spec: FeatureSpec,
    events: Events | None = None,
    left_out: Counter[str] | None = None,
) -> pl.DataFrame:
    """With `text.history`, the lines of each step's codes are one more note.

    A caller that has read the samples' `events` passes them in. Those that are too old are counted in `left_out`.
    """
    if not spec.writes_history:
        return notes
    if events is None:
        events = Events.of(store, samples, spec.grid)
    if left_out is None:
        left_out = Counter()
    lines = history_lines(events, samples, store.manifest.descriptions, spec.text.history, left_out)
    lines = lines.with_columns(slot=pl.Series(spec.grid.steps_of(lines, samples) + 1))
    by_step = lines.group_by("sample", "slot", maintain_order=True).agg(pl.col("text").str.join("\n"))
    return pl.concat([notes, by_step], how="diagonal_relaxed").sort("sample", maintain_order=True)


def _with_words(notes: pl.DataFrame, words: list[str]) -> pl.DataFrame:
    """Put each sample's words before its first note; a sample without notes gets them as one."""
    openings = pl.DataFrame({"words": words}).with_row_index("sample").filter(pl.col("words") != "")
    joined = notes.join(openings, on="sample", how="full", coalesce=True, maintain_order="left_right")
    opening = pl.when(pl.col("sample").is_first_distinct()).then(pl.col("words") + ":")
    text = pl.concat_str(opening, "text", separator=" ", ignore_nulls=True)
    return joined.with_columns(pl.col("slot").fill_null(0), text=text).sort("sample", maintain_order=True)


def encode_notes(
    notes: pl.DataFrame, count: int, chunker: Chunker | WordChunker, max_chunks: int | None, left_out: Counter[str]
) -> dict[str, Array]:
    """Three ragged levels: a sample's notes, a note's chunks and a chunk's tokens."""
    chunks, members = chunker(notes["text"].to_list())
    if max_chunks:
        left_out["tokens past text.max_chunks"] += sum(len(chunks[n]) for note in members for n in note[max_chunks:])
        members = [note[:max_chunks] for note in members]

    tokens = Ragged.from_rows(chunks)
    note_chunks = Ragged.from_rows(members)
    filled = note_chunks.lengths > 0
    samples = notes["sample"].to_numpy().astype(np.int64)
    return {
        "tokens": tokens.values,
        "chunk_lengths": tokens.lengths,
        "note_chunks": note_chunks.values,
        "note_lengths": note_chunks.lengths[filled],
        "note_slots": notes["slot"].to_numpy().astype(np.int64)[filled],
        "note_counts": np.bincount(samples[filled], minlength=count),
        "costs": _distinct_tokens(samples[note_chunks.owners()], note_chunks.values, tokens.lengths, count),
    }


def _distinct_tokens(samples: Array, chunks: Array, chunk_lengths: Array, count: int) -> Array:
    """The tokens in each sample's distinct chunks. `samples` and `chunks` list the pairs, with repeats."""
    pairs = np.unique(samples << 32 | chunks)
    pair_samples = pairs >> 32
    pair_chunks = pairs & 0xFFFFFFFF
    return np.bincount(pair_samples, chunk_lengths[pair_chunks], count).astype(np.int64)


def documents(arrays: dict[str, Array], doc2vec: Doc2Vec) -> Array:
    """Each static note's Doc2Vec vector, and zeros for the others. A note of words is one chunk."""
    chunks = Ragged.of(arrays["tokens"], arrays["chunk_lengths"])
    slots = arrays["note_slots"]
    vectors = np.zeros((len(slots), DOCUMENT_WIDTH), np.float32)
    for note in np.flatnonzero(slots == 0):
        vectors[note] = doc2vec.vector(chunks[arrays["note_chunks"][note]].tolist())
    return vectors
