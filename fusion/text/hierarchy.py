"""Bilinear attention, which makes one vector of a note's chunks, and of a group of notes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class GroupAttention(nn.Module):
    """a_ij = softmax_j(h_i' W h_j / sqrt(d)), output = mean_i sum_j a_ij h_j. An empty group gives zeros."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bilinear = nn.Linear(width, width, bias=False)

    def forward(self, vectors_ND: Tensor, members_GM: Tensor) -> Tensor:
        h = functional.embedding(members_GM.clamp_min(0), vectors_ND)
        return (self.weights(vectors_ND, members_GM)[:, None] @ h)[:, 0]

    def weights(self, vectors_ND: Tensor, members_GM: Tensor) -> Tensor:
        """Each member's share of its group's vector: mean_i a_ij."""
        present = members_GM >= 0
        h = functional.embedding(members_GM.clamp_min(0), vectors_ND)
        scores = h @ self.bilinear(h).mT / math.sqrt(h.shape[-1])
        attention: Tensor = scores.masked_fill(~present[:, None], torch.finfo(scores.dtype).min).softmax(dim=-1)
        share: Tensor = present / present.sum(dim=1, keepdim=True).clamp_min(1)
        return (share[:, None].to(h.dtype) @ attention)[:, 0]
