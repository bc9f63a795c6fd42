"""The note encoder: the LM pools each chunk to a vector, and attention makes one vector of a note's chunks."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from chartfuse.data.batching.batch import Notes
from chartfuse.data.batching.packing import Layout, Pack
from chartfuse.fusion.settings import TextSettings
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.hierarchy import GroupAttention


class ChunkEncoder(nn.Module):
    """Pools each chunk to a vector of `width`. Its output is a vector for each note."""

    width: int

    @property
    def layout(self) -> Layout:
        return "padded"

    @abstractmethod
    def pool(self, pack: Pack) -> Tensor: ...

    def chunk_vectors(self, notes: Notes) -> Tensor:
        if notes.vectors_CD is not None:
            return notes.vectors_CD
        recompute = notes.sliced and torch.is_grad_enabled()
        pooled = []
        for number, pack in enumerate(notes.packs, start=1):
            # The last pack's backward pass comes first, so its activations can stay.
            if recompute and number < len(notes.packs):
                pooled.append(checkpoint(self.pool, pack, use_reentrant=False))
            else:
                pooled.append(self.pool(pack))
        return torch.cat(pooled)


class NoteEncoder(ChunkEncoder):
    center: Tensor
    spread: Tensor

    def __init__(self, lm: Backbone, text: TextSettings, width: int) -> None:
        super().__init__()
        self.lm = lm
        self.width = lm.width
        self._pooling = text.pooling
        self.register_buffer("center", torch.zeros(lm.width))
        self.register_buffer("spread", torch.ones(lm.width))
        self.project = nn.Linear(lm.width, width)
        self.over_chunks = GroupAttention(width, learned=text.combine == "attention")

    @property
    def layout(self) -> Layout:
        return self.lm.layout

    def forward(self, notes: Notes) -> Tensor:
        standard = (self.chunk_vectors(notes) - self.center) / self.spread
        chunks_CD = self.project(functional.layer_norm(standard, standard.shape[1:]))
        notes_ND: Tensor = self.over_chunks(chunks_CD, notes.chunks_NM)
        return notes_ND

    def pool(self, pack: Pack) -> Tensor:
        states: Tensor = self.lm(pack)
        if self._pooling == "last":
            return states[pack.paths[pack.path_ends - 1]].float()
        return functional.embedding_bag(pack.paths, states.float(), pack.path_starts, mode="mean")

    @torch.no_grad()
    def standardise_on(self, packs: list[Pack], places: Tensor) -> None:
        """Fix each dimension's centre and spread from a sample of training chunks.

        A few dimensions of an LM's states are a hundred times the rest, and would drown them.
        """
        pooled = torch.cat([self.pool(pack) for pack in packs])[places]
        spread = pooled.std(dim=0, correction=0)
        self.center.copy_(pooled.mean(dim=0))
        self.spread.copy_(spread + 0.1 * spread.median() + 1e-3 * pooled.abs().median() + 1e-8)
