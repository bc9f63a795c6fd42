"""From samples to a model's outputs. `train`, `predict`, `evaluate` and `explain` all take this way."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Pack, pack_chunks
from chartfuse.fusion.text.encoder import ChunkEncoder
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.passes import Keeping, Pass, Values


@dataclass(frozen=True)
class Scorer:
    """It scores with the model that the engine has prepared. Ranks share the work, and all get the whole result."""

    engine: Engine
    batcher: Batcher

    def outputs(self, samples: Array, embed: bool = False, keeping: Keeping | None = None) -> Array:
        """In the samples' order. With `embed`, each sample's vector follows its outputs."""
        scoring = Pass(
            "scoring",
            self.batcher.costs,
            collate=self.batcher.collate,
            compute=lambda batch: self.engine.predict(batch, embed=embed),
        )
        outputs = scoring.over(self.batcher.scoring_order(samples), self.engine, keeping)(samples)
        if not np.isfinite(outputs).all():
            raise InputError(
                "The model's outputs are not finite. Train again with a lower train.lr and train.adapter_lr."
            )
        return outputs

    def having_read(self, encoder: ChunkEncoder | None, samples: Array, keeping: Keeping | None = None) -> Self:
        """A scorer of these samples alone, which has read their notes once and needs the encoder's LM no more."""
        if encoder is None:
            return self
        arrays = self.batcher.arrays
        notes = arrays.sample_notes.take(samples).values
        chunks = np.unique(arrays.note_chunks.take(notes).values)
        vectors = pooled_vectors(encoder, arrays.chunks, chunks, self.engine, keeping)
        return replace(self, batcher=replace(self.batcher, vectors=vectors))


@dataclass
class _Packed:
    packs: list[Pack]
    places: Array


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
