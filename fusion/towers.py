"""Towers turn tables into vectors."""

import torch
from torch import Tensor, nn

from chartfuse.data.batch import Batch
from chartfuse.data.sizes import Sizes
from chartfuse.fusion.dropout import SampleDropout


class StaticTower(nn.Module):
    """An MLP over the one-hot categories and the numbers, each number with a flag that says it was measured."""

    def __init__(self, sizes: Sizes, width: int, dropout: float) -> None:
        super().__init__()
        self.categories = nn.Embedding(sizes.categories + 1, width)
        nn.init.normal_(self.categories.weight, std=0.3)
        self.numbers = nn.Linear(2 * sizes.numbers + 1, width, bias=False)
        self.dropout = SampleDropout(dropout, "static")
        self.output = nn.Sequential(nn.GELU(), nn.Linear(width, width))

    def forward(self, batch: Batch) -> Tensor:
        numbers, ones = batch.numbers_SF, torch.ones_like(batch.weights_S)[:, None]
        hidden = self.numbers(torch.cat([numbers.nan_to_num(), numbers.isfinite(), ones], dim=1))
        hidden = hidden + (self.categories(batch.categories_SF) * (batch.categories_SF > 0)[..., None]).sum(dim=1)
        vectors: Tensor = self.output(self.dropout(hidden, batch.noise_S))
        return vectors
