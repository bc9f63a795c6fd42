"""From samples to a model's outputs. `train`, `predict`, `evaluate` and `explain` all take this way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Pack, pack_chunks, token_places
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
        if encoder is None or self.batcher.vectors is not None or self.batcher.states is not None:
            return self
        arrays = self.batcher.arrays
        vectors = read_chunks(encoder.pool, encoder, arrays.chunks, arrays.chunks_of(samples), self.engine, keeping)
        return replace(self, batcher=Batcher(arrays, self.batcher.spec, encoder.layout, vectors, stand_in=samples[0]))


@dataclass
class _Packed:
    packs: list[Pack]
    order: Tensor
    """Which of the packs' values, in turn, are those of the batch's chunks."""


def read_chunks(
    read: Callable[[Pack], Tensor],
    encoder: ChunkEncoder,
    chunks: Ragged,
    rows: Array,
    engine: Engine,
    keeping: Keeping | None,
    lengths: Array | None = None,
) -> Values:
    """`read` gives a value for each of a pack's chunks, or with the chunks' `lengths` for each of their tokens."""

    def collate(micro: MicroBatch) -> _Packed:
        packs, places = pack_chunks(chunks.take(micro.samples), encoder.layout, micro.slices)
        return _Packed(packs, torch.from_numpy(places if lengths is None else token_places(packs, places)))

    def compute(batch: _Packed) -> Tensor:
        batch = engine.to_device(batch)
        with engine.scoring():
            return torch.cat([read(pack) for pack in batch.packs])[batch.order]

    by_opening = np.array(sorted(rows, key=lambda row: chunks[row][:32].tobytes()), np.int64)
    values = Pass("reading the notes", chunks.lengths, collate, compute, lengths).over(by_opening, engine, keeping)
    engine.settle()
    return values
