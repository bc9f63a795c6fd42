"""The T-MAG paper's note encoders: Doc2Vec for static notes, and a Transformer-XL for the others."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import DOCUMENT_WIDTH
from chartfuse.data.batching.batch import Notes
from chartfuse.data.batching.packing import Pack
from chartfuse.fusion.devices import ActivationBytes
from chartfuse.fusion.settings import TextSettings
from chartfuse.fusion.text.encoder import ChunkEncoder
from chartfuse.fusion.towers import feed_forward, head_count

LAYERS = 12


class RelativeLayer(nn.Module):
    """A_ij = (q_i + u)' k_j + (q_i + v)' W_R R_(i-j), over a segment and the one before it, which gets no gradient."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._heads = head_count(width)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.relative = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.u_and_v = nn.Parameter(torch.zeros(2 * width))
        self.feed_forward = feed_forward(width)

    def forward(self, states_RGLD: Tensor) -> Tensor:
        """R rows of G segments of L tokens. A segment's memory is this layer's input, so all segments run at once."""
        _, segments, length, width = states_RGLD.shape
        seen = states_RGLD
        if segments > 1:
            seen = torch.cat([states_RGLD.detach().roll(1, dims=1), states_RGLD], dim=2)
        seen = self.norm(seen)
        places = torch.arange(seen.shape[2], device=seen.device)
        behind = places[-length:, None] - places

        u, v = self.u_and_v.chunk(2)
        by_content = self._split(self.query(seen[:, :, -length:]) + u)
        by_place = self._split(self.query(seen[:, :, -length:]) + v)
        key, value = self.key_value(seen).chunk(2, dim=-1)
        key = self._split(key)
        value = self._split(value)
        by_distance = by_place @ self._split(self.relative(_sinusoids(places, width))).mT
        scores = by_content @ key.mT + by_distance.gather(-1, behind.clamp_min(0).expand(by_distance.shape))

        tokens_before = torch.arange(segments * length, device=seen.device).view(segments, 1, length, 1)
        scores = scores.masked_fill((behind < 0) | (behind > tokens_before), -torch.inf)
        attended = (scores / math.sqrt(key.shape[-1])).softmax(dim=-1) @ value
        states: Tensor = states_RGLD + self.output(attended.transpose(-3, -2).flatten(-2))
        return states + self.feed_forward(states)  # type: ignore[no-any-return]

    def _split(self, vectors: Tensor) -> Tensor:
        return vectors.view(*vectors.shape[:-1], self._heads, -1).transpose(-3, -2)


class TransformerXL(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int, segment: int) -> None:
        super().__init__()
        self._segment = segment
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.Sequential(*(RelativeLayer(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens_RL: Tensor) -> Tensor:
        """It is causal, so no token sees the padding after it."""
        rows, length = tokens_RL.shape
        size = min(self._segment, length)
        tokens_RGL = functional.pad(tokens_RL, (0, -length % size)).view(rows, -1, size)
        states: Tensor = self.layers(self.embedding(tokens_RGL))
        return states.flatten(1, 2)[:, :length]


class PaperEncoder(ChunkEncoder):
    def __init__(self, vocabulary: int, text: TextSettings, width: int) -> None:
        super().__init__()
        self.width = width
        self._layers = text.layers if isinstance(text.layers, int) else LAYERS
        self._segment = text.chunk_tokens
        self.transformer = TransformerXL(vocabulary, width, self._layers, text.chunk_tokens)
        self.documents = nn.Linear(DOCUMENT_WIDTH, width)

    def forward(self, notes: Notes) -> Tensor:
        assert notes.documents_ND is not None
        chunks_N = notes.chunks_NM[:, 0]
        static = self.documents(functional.layer_norm(notes.documents_ND, [DOCUMENT_WIDTH]))
        temporal = functional.embedding(chunks_N.clamp_min(0), self.chunk_vectors(notes))
        return torch.where(chunks_N[:, None] < 0, static, temporal)

    def pool(self, pack: Pack) -> Tensor:
        states = self.transformer(pack.tokens_RL).flatten(0, 1)
        return functional.embedding_bag(pack.paths, states, pack.path_starts, mode="mean")

    def activation_bytes(self) -> ActivationBytes:
        layer = 4 * (24 * self.width + 6 * head_count(self.width) * self._segment)
        return ActivationBytes(scoring=2 * layer, training=self._layers * layer)


def _sinusoids(distances: Tensor, width: int) -> Tensor:
    angles = distances[:, None] / 10_000 ** (torch.arange(0, width, 2, device=distances.device) / width)
    return torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]
