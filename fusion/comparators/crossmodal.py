"""Comparators in which one modality attends to another: MulT and MISTS."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.comparators.streams import Streams
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.towers import at_place, feed_forward, head_count

TIME_HEADS = 4
TIME_WIDTH = 16


class Block(nn.Module):
    """A Transformer's layer, in which the targets attend to the valid sources."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm_targets = nn.LayerNorm(width)
        self.norm_sources = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.feed_forward = feed_forward(width)

    def forward(self, targets_BQD: Tensor, sources_BKD: Tensor, valid_BK: Tensor | None = None) -> Tensor:
        query = self.query(self.norm_targets(targets_BQD))
        key, value = self.key_value(self.norm_sources(sources_BKD)).chunk(2, -1)
        mask = None if valid_BK is None else valid_BK[:, None, None]
        by_head = functional.scaled_dot_product_attention(
            _split_heads(query), _split_heads(key), _split_heads(value), mask
        )
        attended = by_head.transpose(1, 2).flatten(2)
        states = targets_BQD + self.output(attended)
        return states + self.feed_forward(states)  # type: ignore[no-any-return]


def _split_heads(vectors_BLD: Tensor) -> Tensor:
    vectors_BLHD: Tensor = vectors_BLD.unflatten(2, (head_count(vectors_BLD.shape[2]), -1))
    return vectors_BLHD.transpose(1, 2)


def learned_positions(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.1 * torch.randn(shape))


class MulT(nn.Module):
    """Each modality attends to each other one, and then to itself. Their last states are joined."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        width = settings.width
        self.streams = Streams(settings, needs, sizes)
        count = 1 + len(self.streams.names)
        self.positions = learned_positions(self.streams.slots, width)
        self.across = nn.ModuleList(Block(width) for _ in range(count * (count - 1)))
        self.within = nn.ModuleList(Block(width) for _ in range(count))
        self.width = count * width

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        static, timed, valid = self.streams(batch, notes_ND)
        sequences = [(static.vectors[:, None] + self.positions[:1], valid[:, :1])]
        sequences += [(stream.vectors + self.positions, valid) for stream in timed.values()]

        across = iter(self.across)
        vectors = []
        for within, (target, target_valid) in zip(self.within, sequences, strict=True):
            informed = [
                next(across)(target, source, source_valid) for source, source_valid in sequences if source is not target
            ]
            states = torch.stack(informed or [target]).mean(dim=0)
            last = at_place(states, target_valid.sum(dim=1) - 1)
            vectors.append(within(last[:, None], states, target_valid)[:, 0])
        return torch.cat(vectors, dim=1)


class TimeAttention(nn.Module):
    """mTAND: at each slot, means of what was observed, weighted by the likeness of learned embeddings of the times."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.times = nn.Linear(1, TIME_WIDTH)
        nn.init.normal_(self.times.weight, std=5)
        self.query_key = nn.Linear(TIME_WIDTH, 2 * TIME_HEADS * TIME_WIDTH)
        self.output = nn.Linear(TIME_HEADS * inputs, width)

    def forward(self, values_STV: Tensor, observed_STV: Tensor) -> Tensor:
        angles = self.times(torch.linspace(0, 1, values_STV.shape[1], device=values_STV.device)[:, None])
        embedded = self.query_key(torch.cat([angles[:, :1] / 5, angles[:, 1:].sin()], dim=1))
        query, key = embedded.view(len(angles), 2 * TIME_HEADS, -1).transpose(0, 1).chunk(2)
        weights = (query @ key.mT / math.sqrt(TIME_WIDTH)).softmax(dim=-1)
        both = torch.stack([values_STV * observed_STV, observed_STV.expand_as(values_STV)])
        sums, totals = torch.einsum("hqt,bstv->bsqhv", weights, both)
        vectors: Tensor = self.output((sums / (totals + 1e-6)).flatten(2))
        return vectors


class Mists(nn.Module):
    """A gate mixes the filled series with its time attention. Self- and cross-attention then fuse it with the notes."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        width = settings.width
        self.streams = Streams(settings, needs, sizes)
        names = self.streams.names
        inputs = {"notes": width, "series": sizes.variables}
        self.over_time = nn.ModuleDict({name: TimeAttention(inputs[name], width) for name in names})
        self.gate = nn.Linear(2 * width, width) if needs.temporal_table else None
        self.positions = learned_positions(self.streams.slots, width) if names else None
        self.within = nn.ModuleList(Block(width) for _ in names)
        self.across = nn.ModuleList(Block(width) for _ in names)
        self.width = width * (1 + len(names))

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        static, timed, valid = self.streams(batch, notes_ND)
        sequences = []
        if notes := timed.get("notes"):
            sequences.append(self.over_time["notes"](notes.vectors, notes.present[..., None]) + self.positions)
        if self.gate is not None and (series := batch.series) is not None:
            values = series.values_STV.nan_to_num()
            observed = (series.counts_STV > 0) & valid[:, 1:, None]
            static_slot = (0, 0, 1, 0)
            attended = self.over_time["series"](
                functional.pad(values, static_slot), functional.pad(observed, static_slot)
            )
            filled = timed["series"].vectors
            share = self.gate(torch.cat([filled, attended], dim=2)).sigmoid()
            sequences.append(share * filled + (1 - share) * attended + self.positions)

        sequences = [block(states, states, valid) for block, states in zip(self.within, sequences, strict=True)]
        vectors = [static.vectors]
        for block, target, source in zip(self.across, sequences, reversed(sequences), strict=True):
            last = at_place(target, batch.steps_S)
            vectors.append(block(last[:, None], source, valid)[:, 0])
        return torch.cat(vectors, dim=1)
