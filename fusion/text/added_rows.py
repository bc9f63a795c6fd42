"""Rows that stand in for some of a frozen table's, or lie past its end."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.fusion.text.loading import Shares


class AddedRows(nn.Module):
    """Each row starts as the mean of the rows of its token's pieces."""

    def __init__(self, table: Tensor, added: AddedTokens, shares: Shares | None) -> None:
        super().__init__()
        self.first = added.first
        self.count = len(added.pieces)
        with shares.gathered([table]) if shares else nullcontext():
            self.rows = nn.Parameter(torch.stack([table.data[ids].float().mean(dim=0).cpu() for ids in added.pieces]))

    def forward(self, places: Tensor | None = None) -> Tensor:
        """The rows at `places`, or all. ZeRO-3 gathers a weight only for its module's own call, so these are copies."""
        return self.rows.clone() if places is None else functional.embedding(places, self.rows)


class KeptRows(nn.Module):
    """The rows in which an adapter's embedding differs from the base LM's. They are saved, but not trained."""

    tokens: Tensor
    rows: Tensor

    def __init__(self, tokens: Tensor, rows: Tensor) -> None:
        """`tokens` are in rising order."""
        super().__init__()
        self.register_buffer("tokens", tokens.clone())
        self.register_buffer("rows", rows.clone())

    def forward(self, tokens_RL: Tensor) -> tuple[Tensor, Tensor]:
        """Which tokens have a row here, and those rows."""
        places = torch.searchsorted(self.tokens, tokens_RL.long().contiguous()).clamp(max=len(self.tokens) - 1)
        return self.tokens[places] == tokens_RL, self.rows[places]
