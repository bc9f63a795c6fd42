"""The attention that makes one vector of a note's chunks, and of a group of notes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class GroupAttention(nn.Module):
    """a_ij = softmax_j(h_i' W h_j / sqrt(d)), output = mean_i sum_j a_ij h_j. An empty group gives zeros.

    If not `learned`, W is zero, and the output is the plain mean.
    """

    def __init__(self, width: int, learned: bool = True) -> None:
        super().__init__()
        self.bilinear = nn.Linear(width, width, bias=False) if learned else None

    def forward(self, vectors_ND: Tensor, members_GM: Tensor) -> Tensor:
        h = functional.embedding(members_GM.clamp_min(0), vectors_ND)
        return (self._shares(h, members_GM >= 0)[:, None] @ h)[:, 0]

    def weights(self, vectors_ND: Tensor, members_GM: Tensor) -> Tensor:
        """Each member's share of its group's vector: mean_i a_ij."""
        return self._shares(vectors_ND[members_GM], members_GM >= 0)

    def _shares(self, h: Tensor, present: Tensor) -> Tensor:
        even: Tensor = (present / present.sum(dim=1, keepdim=True).clamp_min(1)).to(h.dtype)
        if self.bilinear is None:
            return even
        scores = h @ self.bilinear(h).mT / math.sqrt(h.shape[-1])
        attention: Tensor = scores.masked_fill(~present[:, None], torch.finfo(scores.dtype).min).softmax(dim=-1)
        return (even[:, None] @ attention)[:, 0]


class ContentAttention(nn.Module):
    """a_jf = softmax_j(t_f h_jf), output_f = sum_j a_jf h_jf: each feature attends to the members that show it most."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.full((width,), math.log(5)))

    def forward(self, vectors_ND: Tensor, members_GM: Tensor) -> Tensor:
        h = functional.embedding(members_GM.clamp_min(0), vectors_ND)
        return (self._shares(h, members_GM >= 0) * h).sum(dim=1)

    def weights(self, vectors_ND: Tensor, members_GM: Tensor, uses_D: Tensor) -> Tensor:
        """Each member's share of the attention. A feature counts by its use, and by how far it rises above the mean."""
        h = vectors_ND[members_GM]
        present = (members_GM >= 0)[..., None]
        shares = self._shares(h, members_GM >= 0)
        even = present / present.sum(dim=1, keepdim=True).clamp_min(1)
        lifts = ((shares - even) * h).sum(dim=1, keepdim=True)
        counts = (lifts * uses_D).clamp_min(1e-20)
        return (shares * counts).sum(dim=-1) / counts.sum(dim=-1)

    def _shares(self, h: Tensor, present_GM: Tensor) -> Tensor:
        present = present_GM[..., None]
        scores = (h * self.log_sharpness.exp()).masked_fill(~present, torch.finfo(h.dtype).min)
        return scores.softmax(dim=1) * present
