"""Hybrid and late fusion: one vector for the text and one for each table, joined by an MLP.

The two differ in their input alone: hybrid fusion's text starts with the static fields as words.
"""

import torch
from torch import Tensor, nn

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.hierarchy import GroupAttention
from chartfuse.fusion.towers import StaticTower, SummaryTower


class HybridFusion(nn.Module):
    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.width = width = settings.width
        self.notes = GroupAttention(width) if needs.notes else None
        self.static_tower = StaticTower(sizes, width, settings.dropout) if needs.static_table else None
        self.summary_tower = (
            SummaryTower(sizes, width, settings.dropout, static=False) if needs.temporal_table else None
        )

        joined = width * sum([needs.notes, needs.static_table])
        if self.summary_tower is not None:
            joined += self.summary_tower.width
        self.dropout = SampleDropout(settings.dropout)
        self.join = nn.Sequential(nn.Linear(joined, width), nn.GELU())

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        vectors = []
        if self.notes is not None and batch.notes is not None:
            vectors.append(self.notes(notes_ND, batch.notes.notes_SM))
        if self.static_tower is not None:
            vectors.append(self.static_tower(batch))
        if self.summary_tower is not None:
            vectors.append(self.summary_tower(batch))
        joined: Tensor = self.join(self.dropout(torch.cat(vectors, dim=1), batch.noise_S))
        return joined
