"""A frozen LM gives a chunk the same vector every time, so it reads each once, for all epochs and trials."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from chartfuse.data.base.documents import fingerprint
from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Pack, pack_chunks
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features, digest
from chartfuse.fusion.text.encoder import ChunkEncoder, NoteEncoder
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.passes import Keeping, Pass, Values
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.inputs import Inputs


@dataclass
class _Packed:
    packs: list[Pack]
    places: Array


def frozen_vectors(encoder: NoteEncoder, inputs: Inputs, features: Features, engine: Engine, stop: StopWish) -> Values:
    """The vectors of all the features' chunks, from a folder beside them that is filled if need be."""
    text = inputs.recipe.text.model_dump(include={"layers", "pooling", "quantize"})
    code = digest(Path(__file__).resolve().parents[1].glob("fusion/text/*.py"))
    key = fingerprint(inputs.fingerprints["text.model"], text, engine.precision, code)
    folder = features.folder.with_name(f"{features.folder.name}-vectors-{key}")
    chunks = features.arrays.chunks
    return pooled_vectors(encoder, chunks, np.arange(len(chunks)), engine, Keeping(folder, stop))


@contextmanager
def reusing_vectors(
    encoder: ChunkEncoder | None, arrays: Arrays, samples: Array, engine: Engine, keeping: Keeping | None = None
) -> Iterator[None]:
    """Read these samples' notes once. Batches that are made meanwhile hold the vectors, and need no LM."""
    if encoder is not None:
        chunks = np.unique(arrays.note_chunks.take(arrays.sample_notes.take(samples).values).values)
        arrays.vectors = pooled_vectors(encoder, arrays.chunks, chunks, engine, keeping)
    try:
        yield
    finally:
        arrays.vectors = None


def pooled_vectors(
    encoder: ChunkEncoder, chunks: Ragged, rows: Array, engine: Engine, keeping: Keeping | None
) -> Values:
    def collate(micro: MicroBatch) -> _Packed:
        return _Packed(*pack_chunks(chunks.take(micro.samples), encoder.layout, micro.slices))

    def pool(batch: _Packed) -> torch.Tensor:
        with engine.scoring():
            return torch.cat([encoder.pool(pack) for pack in engine.to_device(batch.packs)]).cpu()[batch.places]

    by_opening = np.array(sorted(rows, key=lambda row: chunks[row][:32].tobytes()), np.int64)
    vectors = Pass("reading the notes", chunks.lengths, collate, pool).over(by_opening, engine, keeping)
    engine.settle()
    return vectors
