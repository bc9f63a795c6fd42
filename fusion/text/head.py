"""The next-token loss. Logits exist a block of tokens at a time, and their gradients are taken at once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from chartfuse.data.batching.next_token import Predictions
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.text.kernels import product

CPU_BLOCK_LOGITS = 1 << 23
GPU_BLOCK_LOGITS = 1 << 27


@dataclass(frozen=True)
class Change:
    """What training adds to the head: the logits `inputs_PK @ weight.T`.

    With `first` they stand in for the logits from that token on, and may run past the last: the weight is then the
    added tokens' rows. Without it they are added to all logits, as LoRA's are.
    """

    inputs_PK: Tensor
    weight: Tensor
    first: int | None = None


class Head(nn.Module):
    """The frozen output layer. `own_weight` and `own_bias` are an adapter's, where it brings another table."""

    own_weight: Tensor | None
    own_bias: Tensor | None

    def __init__(self, linear: nn.Linear, config: Any) -> None:
        super().__init__()
        self.weight, self.bias = linear.requires_grad_(False).weight, linear.bias
        self.register_buffer("own_weight", None)
        self.register_buffer("own_bias", None)
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)

    def forward(self, states_PD: Tensor, part: Predictions, change: Change | None, plain: bool) -> Tensor:
        """The weighted sum of -log p(target). `plain` asks for the base LM's table."""
        learning = torch.is_grad_enabled()
        table, bias = (self.weight, self.bias) if plain or self.own_weight is None else (self.own_weight, self.own_bias)
        size = max((GPU_BLOCK_LOGITS if is_gpu(states_PD.device) else CPU_BLOCK_LOGITS) // len(table), 1)
        losses, by_states, by_inputs = [], [], []
        with torch.no_grad():
            weight = change.weight.to(table.dtype) if change else None
            by_weight = torch.zeros_like(change.weight, dtype=torch.float32) if change and learning else None
            for start in range(0, len(states_PD), size):
                block = slice(start, start + size)
                own = None
                if change and weight is not None:
                    own = Change(change.inputs_PK[block].to(table.dtype), weight, change.first)
                logits = self.logits(states_PD[block], table, bias, own)
                loss, by_logits = self._loss(logits, part.targets_P[block], part.weights_P[block], learning)
                losses.append(loss)
                if by_logits is None:
                    continue
                factors = part.weights_P[block, None] * self._scale
                if own and by_weight is not None:
                    by_own = _take_slopes(by_logits, own)
                    by_inputs.append(by_own @ own.weight * factors)
                    by_weight += by_own.T @ (own.inputs_PK * factors).to(by_own.dtype)
                by_states.append(product(by_logits[:, : len(table)], table.T) * factors)
            loss = torch.stack(losses).sum()
        if learning:  # a term whose value is zero, and whose gradient is the loss's
            slope = (states_PD * torch.cat(by_states)).sum(dtype=torch.float32)
            if change and by_weight is not None:
                slope = slope + (change.inputs_PK * torch.cat(by_inputs)).sum() + (change.weight * by_weight).sum()
            loss = loss + (slope - slope.detach())
        return loss

    def logits(self, states_PD: Tensor, table: Tensor, bias: Tensor | None, change: Change | None = None) -> Tensor:
        logits = product(states_PD.to(table.dtype), table, bias)
        if change and change.first is None:
            logits = logits.addmm_(change.inputs_PK, change.weight.T)
        elif change and change.first is not None:
            after = logits[:, change.first + len(change.weight) :]
            logits = torch.cat([logits[:, : change.first], change.inputs_PK @ change.weight.T, after], dim=1)
        logits = logits if self._scale == 1 else logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def _loss(self, logits: Tensor, targets: Tensor, weights: Tensor, learning: bool) -> tuple[Tensor, Tensor | None]:
        """The block's loss and, in training, each token's own gradient by its logits before the cap."""
        log_p = logits.log_softmax(dim=1, dtype=torch.float32)
        loss = -log_p.gather(1, targets[:, None])[:, 0] @ weights
        if not learning:
            return loss, None
        by_logits = log_p.exp_().scatter_(1, targets[:, None], -1.0, reduce="add").to(logits.dtype)
        return loss, by_logits * (1 - (logits / self._cap) ** 2) if self._cap else by_logits


def _take_slopes(by_logits: Tensor, change: Change) -> Tensor:
    """The gradient by the change's logits. Those that it stands in for are left with none."""
    if change.first is None:
        return by_logits
    replaced = by_logits[:, change.first : change.first + len(change.weight)]
    taken = replaced.clone()
    replaced.zero_()
    return taken
