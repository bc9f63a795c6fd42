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
        linear.requires_grad_(False)
        self.weight = linear.weight
        self.bias = linear.bias
        self.register_buffer("own_weight", None)
        self.register_buffer("own_bias", None)
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)

    def forward(self, states_PD: Tensor, part: Predictions, change: Change | None, unadapted: bool) -> Tensor:
        """The weighted sum of -log p(target). `unadapted` asks for the base LM's table."""
        needs_grad = torch.is_grad_enabled()
        table, bias = self._table_and_bias(unadapted)
        block_logits = GPU_BLOCK_LOGITS if is_gpu(states_PD.device) else CPU_BLOCK_LOGITS
        size = max(block_logits // len(table), 1)

        losses = []
        grad_states = []
        grad_inputs = []
        with torch.no_grad():
            weight = change.weight.to(table.dtype) if change else None
            grad_weight = torch.zeros_like(change.weight, dtype=torch.float32) if change and needs_grad else None
            for start in range(0, len(states_PD), size):
                block = slice(start, start + size)
                block_change = None
                if change and weight is not None:
                    block_change = Change(change.inputs_PK[block].to(table.dtype), weight, change.first)
                logits = self.logits(states_PD[block], table, bias, block_change)
                loss, grad_logits = self._loss(logits, part.targets_P[block], part.weights_P[block], needs_grad)
                losses.append(loss)
                if grad_logits is None:
                    continue

                factors = part.weights_P[block, None] * self._scale
                if block_change and grad_weight is not None:
                    grad_change = _take_gradient(grad_logits, block_change)
                    grad_inputs.append(grad_change @ block_change.weight * factors)
                    grad_weight += grad_change.T @ (block_change.inputs_PK * factors).to(grad_change.dtype)
                grad_states.append(product(grad_logits[:, : len(table)], table.T) * factors)
            loss = torch.stack(losses).sum()

        if needs_grad:  # a term whose value is zero, and whose gradient is the loss's
            surrogate = (states_PD * torch.cat(grad_states)).sum(dtype=torch.float32)
            if change and grad_weight is not None:
                surrogate = surrogate + (change.inputs_PK * torch.cat(grad_inputs)).sum()
                surrogate = surrogate + (change.weight * grad_weight).sum()
            loss = loss + (surrogate - surrogate.detach())
        return loss

    def logits(self, states_PD: Tensor, table: Tensor, bias: Tensor | None, change: Change | None = None) -> Tensor:
        logits = product(states_PD.to(table.dtype), table, bias)
        if change and change.first is None:
            logits = logits.addmm_(change.inputs_PK, change.weight.T)
        elif change and change.first is not None:
            after = logits[:, change.first + len(change.weight) :]
            logits = torch.cat([logits[:, : change.first], change.inputs_PK @ change.weight.T, after], dim=1)
        if self._scale != 1:
            logits = logits * self._scale
        if self._cap:
            logits = torch.tanh(logits / self._cap) * self._cap
        return logits

    def _table_and_bias(self, unadapted: bool) -> tuple[Tensor, Tensor | None]:
        if unadapted or self.own_weight is None:
            return self.weight, self.bias
        return self.own_weight, self.own_bias

    def _loss(self, logits: Tensor, targets: Tensor, weights: Tensor, needs_grad: bool) -> tuple[Tensor, Tensor | None]:
        """The block's loss and, in training, the gradient of each token's loss by its logits before the cap."""
        log_p = logits.log_softmax(dim=1, dtype=torch.float32)
        loss = -log_p.gather(1, targets[:, None])[:, 0] @ weights
        if not needs_grad:
            return loss, None
        grad_logits = log_p.exp_().scatter_(1, targets[:, None], -1.0, reduce="add").to(logits.dtype)
        if self._cap:
            grad_logits = grad_logits * (1 - (logits / self._cap) ** 2)
        return loss, grad_logits


def _take_gradient(grad_logits: Tensor, change: Change) -> Tensor:
    """The gradient by the change's logits. That of the logits which it replaces is zeroed in place."""
    if change.first is None:
        return grad_logits
    replaced = grad_logits[:, change.first : change.first + len(change.weight)]
    taken = replaced.clone()
    replaced.zero_()
    return taken
