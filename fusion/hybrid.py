"""Hybrid and late fusion: the text's vector and the table's, joined by an MLP. Either may be left out.

The two differ in their input alone: hybrid fusion's text starts with the static fields as words.
"""

import torch
from torch import Tensor, nn

from chartfuse.data.batch import Batch
from chartfuse.data.sizes import Sizes
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.hierarchy import GroupAttention
from chartfuse.fusion.towers import StaticTower


class HybridFusion(nn.Module):
    def __init__(self, settings: ModelSettings, sizes: Sizes) -> None:
        super().__init__()
        needs, width = settings.needs, settings.width
        self.static = StaticTower(sizes, width, settings.dropout) if needs.static else None
        self.over_notes = GroupAttention(width) if needs.notes else None
        self.dropout = SampleDropout(settings.dropout, "joined")
        self.join = nn.Sequential(nn.Linear(width * (needs.static + needs.notes), width), nn.GELU())

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        vectors = []
        if self.over_notes is not None and batch.notes is not None:
            vectors.append(self.over_notes(notes_ND, batch.notes.notes_SM))
        if self.static is not None:
            vectors.append(self.static(batch))
        joined: Tensor = self.join(self.dropout(torch.cat(vectors, dim=1), batch.noise_S))
        return joined
