"""The next-token loss. Logits exist a block of tokens at a time, and their gradients are taken at once."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from chartfuse.data.adaptation.batch import Predictions, TextBatch
from chartfuse.data.errors import InputError
from chartfuse.data.text.glossary import AddedTokens
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.text.added_rows import AddedRows
from chartfuse.fusion.text.backbone import ADDED_KEY, Backbone
from chartfuse.fusion.text.kernels import product
from chartfuse.fusion.text.loading import Placement

CPU_BLOCK_LOGITS = 1 << 23
GPU_BLOCK_LOGITS = 1 << 27


class Head(nn.Module):
    """The frozen output layer. `rows` stand in for the rows of its table from `first` on, and may run past its end."""

    def __init__(self, linear: nn.Linear, config: Any) -> None:
        super().__init__()
        self.weight, self.bias = linear.requires_grad_(False).weight, linear.bias
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)

    def forward(self, states_PD: Tensor, part: Predictions, rows: Tensor | None, first: int) -> Tensor:
        """The weighted sum of -log p(target)."""
        learning = torch.is_grad_enabled()
        with torch.no_grad():
            block_logits = GPU_BLOCK_LOGITS if is_gpu(states_PD.device) else CPU_BLOCK_LOGITS
            size = max(block_logits // len(self.weight), 1)
            added = None if rows is None else rows.to(self.weight.dtype)
            split = (whole.split(size) for whole in (states_PD, part.targets_P, part.weights_P))
            block = partial(self._block, rows=added, first=first, learning=learning)
            losses, by_states, by_rows = zip(*map(block, *split, strict=True), strict=True)
            loss = torch.stack(losses).sum()
        if learning:  # a term whose value is zero, and whose gradient is the loss's
            slope = (states_PD * torch.cat(by_states)).sum(dtype=torch.float32)
            slope = slope if rows is None else slope + (rows * torch.stack(by_rows).sum(dim=0)).sum()
            loss = loss + (slope - slope.detach())
        return loss

    def logits(self, states_PD: Tensor, rows: Tensor | None = None, first: int = 0) -> Tensor:
        states_PD = states_PD.to(self.weight.dtype)
        logits = product(states_PD, self.weight, self.bias)
        if rows is not None:
            logits = torch.cat([logits[:, :first], states_PD @ rows.T, logits[:, first + len(rows) :]], dim=1)
        logits = logits if self._scale == 1 else logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def _block(
        self, states: Tensor, targets: Tensor, weights: Tensor, rows: Tensor | None, first: int, learning: bool
    ) -> tuple[Tensor, Any, Any]:
        logits, targets = self.logits(states, rows, first), targets[:, None]
        log_p = logits.log_softmax(dim=1, dtype=torch.float32)
        loss = -log_p.gather(1, targets)[:, 0] @ weights
        if not learning:
            return loss, None, None
        by_logits = log_p.exp_().scatter_(1, targets, -1.0, reduce="add").to(self.weight.dtype)
        by_logits = by_logits * (1 - (logits / self._cap) ** 2) if self._cap else by_logits
        factors = weights[:, None] * self._scale
        if rows is None:
            return loss, product(by_logits, self.weight.T) * factors, None
        by_added = by_logits[:, first : first + len(rows)].clone()
        by_logits[:, first : first + len(rows)] = 0
        by_states = product(by_logits[:, : len(self.weight)], self.weight.T) + by_added @ rows
        return loss, by_states * factors, (by_added * factors).T @ states.float()


class NextTokenModel(nn.Module):
    def __init__(self, whole: Any, placement: Placement) -> None:
        super().__init__()
        body, linear = whole.base_model, whole.get_output_embeddings()
        names = {child: name for name, child in whole.named_children()}
        if names.keys() != {body, linear} or not isinstance(linear, nn.Linear):
            raise InputError("text.model: `adapt` needs a causal LM whose head is one linear layer, and this is not.")
        self._body_name, self._head_name, self._shares = names[body], names[linear], placement.shares
        self._tied = linear.weight is body.get_input_embeddings().weight
        self.lm = Backbone(body, placement)
        self.head = Head(linear, whole.config)
        if not placement.shares:
            self._check_head(whole)

    def add_tokens(self, added: AddedTokens | None) -> None:
        if added and self.head.bias is not None:
            raise InputError("text.glossary: this LM's head has a bias, which PEFT cannot save for added tokens.")
        self.lm.add_tokens(added)
        # It lies under `lm`, so that it is trained at the adapter's rate.
        own_rows = None if self._tied or not added else AddedRows(self.head.weight, added, self._shares)
        self.lm.add_module("added_to_head", own_rows)

    def adapter_parameters(self) -> dict[str, nn.Parameter]:
        """The trained weights, under the names that PEFT gives them in the whole causal LM."""
        named = {f"{self._body_name}.{name}": parameter for name, parameter in self.lm.adapter_parameters().items()}
        if isinstance(self.lm.added_to_head, AddedRows):
            named[f"{self._head_name}.{ADDED_KEY}"] = self.lm.added_to_head.rows
        return {f"base_model.model.{name}": parameter for name, parameter in named.items()}

    def forward(self, batch: TextBatch) -> Tensor:
        """The summed loss over the batch's tokens."""
        recompute = batch.sliced and torch.is_grad_enabled()
        added = self.lm.added_to_head or self.lm.added
        losses = []
        for part in batch.parts:
            states = checkpoint(self.lm, part.pack, use_reentrant=False) if recompute else self.lm(part.pack)
            rows, first = (added(), added.first) if isinstance(added, AddedRows) and not self.lm.plain else (None, 0)
            losses.append(self.head(states.index_select(0, part.places_P), part, rows, first))
        return torch.stack(losses).sum()

    @torch.no_grad()
    def _check_head(self, whole: Any) -> None:
        tokens = torch.arange(8, 16, device=self.head.weight.device)[None]
        theirs = whole(tokens).logits[0].float()
        ours = self.head.logits(whole.base_model(tokens).last_hidden_state[0]).float()
        if (ours - theirs).norm() > 0.02 * theirs.norm():
            raise InputError(
                "text.model: this LM changes its logits in a way that `adapt` does not know. Choose another."
            )
