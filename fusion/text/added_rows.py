"""The trained embeddings of added tokens, beside a frozen table."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.text.glossary import AddedTokens
from chartfuse.fusion.text.loading import Shares


class AddedRows(nn.Module):
    """Each row starts as the mean of the rows of its token's pieces."""

    def __init__(self, table: Tensor, added: AddedTokens, shares: Shares | None) -> None:
        super().__init__()
        self.first, self.count = added.first, len(added.pieces)
        with shares.gathered([table]) if shares else nullcontext():
            self.rows = nn.Parameter(torch.stack([table.data[ids].float().mean(dim=0).cpu() for ids in added.pieces]))

    def forward(self, places: Tensor | None = None) -> Tensor:
        """The rows at `places`, or all. ZeRO-3 gathers a weight only for its module's own call, so these are copies."""
        return self.rows.clone() if places is None else functional.embedding(places, self.rows)
