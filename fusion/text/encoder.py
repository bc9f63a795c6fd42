"""The note encoder: the LM's states of a chunk's tokens are pooled, and attention makes one vector of the chunks."""

import math
from abc import abstractmethod
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from chartfuse.data.batching.batch import Notes
from chartfuse.data.batching.packing import Layout, Pack
from chartfuse.fusion.settings import TextSettings
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.hierarchy import ContentAttention, GroupAttention

TOKEN_FEATURES = 128
REFERENCE_WIDTH = 576
"""Token features are scaled to an LM of this width, so that the same learning rate and decay suit any other."""
BF16_BITS = torch.int16
"""NumPy, which keeps the states, has no bf16."""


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
        self._pooling = text.pooling
        self._over_tokens = "max"
        self.register_buffer("center", torch.zeros(lm.width))
        self.register_buffer("spread", torch.ones(lm.width))
        self.token_features = TokenFeatures(lm.width) if self.pools_tokens else None
        self.width = TOKEN_FEATURES if self.pools_tokens else lm.width
        self.project = nn.Linear(self.width, width)
        self.over_chunks: ContentAttention | GroupAttention
        if text.combine == "content":
            self.over_chunks = ContentAttention(self.width)
        else:
            self.over_chunks = GroupAttention(width, learned=text.combine == "attention")

    @property
    def layout(self) -> Layout:
        return self.lm.layout

    @property
    def pools_tokens(self) -> bool:
        """Whether the pooling is learned, and so needs each token's state."""
        return self._pooling == "max"

    def forward(self, notes: Notes) -> Tensor:
        chunks_CD = self.chunk_vectors(notes)
        if not self.pools_tokens:
            chunks_CD = functional.layer_norm((chunks_CD - self.center) / self.spread, chunks_CD.shape[1:])
        if isinstance(self.over_chunks, ContentAttention):
            return cast(Tensor, self.project(self.over_chunks(chunks_CD, notes.chunks_NM)))
        return cast(Tensor, self.over_chunks(self.project(chunks_CD), notes.chunks_NM))

    def chunk_vectors(self, notes: Notes) -> Tensor:
        if notes.states is not None:
            states_TD = _as_numbers(notes.states.states_TD)
            paths = torch.arange(len(states_TD), device=states_TD.device)
            return self._strongest(states_TD, paths, notes.states.starts_C)
        if notes.frozen and notes.packs:
            return torch.cat([self._pooled(self._frozen_states(pack), pack) for pack in notes.packs])
        return super().chunk_vectors(notes)

    def average_token_features(self) -> None:
        """For comparing gradients. Rounding can give a maximum, and all of its gradient, to another token."""
        self._over_tokens = "mean"

    def feature_uses(self) -> Tensor:
        """How strongly the projection passes each feature on, along the directions that it has learned.

        Most features are of no use. They attend to a note's opening or its longest chunk, and would outvote the rest.
        """
        identity = torch.eye(self.width, device=self.center.device)
        images_FD: Tensor = self.project(identity) - self.project(torch.zeros_like(identity))
        return (images_FD @ images_FD.T).square().sum(dim=1)

    def pool(self, pack: Pack) -> Tensor:
        return self._pooled(self.lm(pack), pack)

    def read(self, pack: Pack) -> Tensor:
        """All that no trained weight outside the LM changes: each chunk's vector, or each of its tokens' states."""
        if not self.pools_tokens:
            return self.pool(pack)
        states: Tensor = self.lm(pack)[pack.paths]
        return states.view(BF16_BITS) if states.dtype == torch.bfloat16 else states

    @torch.no_grad()
    def standardise_on(self, packs: list[Pack], places: Tensor) -> None:
        """Fix each dimension's centre and spread from a sample of training chunks: the `places` of what `read` gives.

        A few dimensions of an LM's states are a hundred times the rest, and would drown them.
        """
        sample = _as_numbers(torch.cat([self.read(pack) for pack in packs])[places]).float()
        spread = sample.std(dim=0, correction=0)
        self.center.copy_(sample.mean(dim=0))
        self.spread.copy_(spread + 0.1 * spread.median() + 1e-3 * sample.abs().median() + 1e-8)

    @torch.no_grad()
    def _frozen_states(self, pack: Pack) -> Tensor:
        states: Tensor = self.lm(pack)
        return states

    def _pooled(self, states: Tensor, pack: Pack) -> Tensor:
        if self.pools_tokens:
            return self._strongest(states, pack.paths, pack.path_starts)
        if self._pooling == "last":
            return states[pack.paths[pack.path_ends - 1]].float()
        return functional.embedding_bag(pack.paths, states.float(), pack.path_starts, mode="mean")

    def _strongest(self, states_TD: Tensor, paths: Tensor, starts_C: Tensor) -> Tensor:
        assert self.token_features is not None
        features_TF = self.token_features(states_TD.float(), self.center, self.spread)
        return functional.embedding_bag(paths, features_TF, starts_C, mode=self._over_tokens)


class TokenFeatures(nn.Module):
    """W (x - center) / spread, with the standardising folded into the weights to spare two passes over x."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Larger random weights would keep each maximum, and so its gradient, on the tokens that chance chose.
        self.weight = nn.Parameter(torch.empty(TOKEN_FEATURES, width).uniform_(-0.004, 0.004))
        self._scale = math.sqrt(REFERENCE_WIDTH / width)

    def forward(self, states_TD: Tensor, center: Tensor, spread: Tensor) -> Tensor:
        weight = self.weight * (self._scale / spread)
        return torch.addmm(-weight @ center, states_TD, weight.T)


def _as_numbers(read: Tensor) -> Tensor:
    return read.view(torch.bfloat16) if read.dtype == BF16_BITS else read
