"""A causal LM with its head, as `adapt` trains it."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from chartfuse.data.base.errors import InputError
from chartfuse.data.batching.next_token import TextBatch
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text.added_rows import AddedRows
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.head import Change, Head
from chartfuse.fusion.text.loading import Placement
from chartfuse.fusion.text.low_rank import LowRank
from chartfuse.fusion.text.names import name_of, text_body
from chartfuse.fusion.text.peft_keys import ADDED_KEY, PREFIX
from chartfuse.fusion.text.renaming import WholeNames


@dataclass
class Carried:
    """What a starting adapter hands on to the new one untrained: its own tables, and a vision tower's LoRA."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """Of PEFT's `LoraConfig`."""
    cautions: list[str] = field(default_factory=list)
    """Warnings about weights that the new adapter will lack."""


class NextTokenModel(nn.Module):
    """The head's trained weights lie under `lm`, so that they are trained at the adapter's rate."""

    def __init__(self, whole: Any, placement: Placement) -> None:
        super().__init__()
        body = text_body(whole)
        linear = whole.get_output_embeddings()
        if set(whole.children()) != {whole.base_model, linear} or not isinstance(linear, nn.Linear):
            raise InputError("text.model: `adapt` needs a causal LM whose head is one linear layer, and this is not.")
        self.names = WholeNames(whole)
        self.head_name = name_of(linear, whole)
        self.carried = Carried()
        self._shares = placement.shares
        self._tied = linear.weight is body.get_input_embeddings().weight
        self.lm = Backbone(body, placement)
        self.head = Head(linear, body.config)
        if not placement.shares:
            self._check_head(whole)

    @property
    def head_rows(self) -> AddedRows | None:
        return getattr(self.lm, "added_to_head", None)

    @property
    def head_lora(self) -> LowRank | None:
        return getattr(self.lm, "head_lora", None)

    def add_lora(self, lora: LoraSettings) -> None:
        if inner := [target for target in lora.targets if target != self.head_name]:
            self.lm.add_lora(lora.model_copy(update={"targets": inner}))
        if self.head_name in lora.targets:
            self.add_head_lora(lora, self.lm.vocabulary)

    def add_head_lora(self, lora: LoraSettings, table_length: int) -> LowRank:
        self.lm.head_lora = head_lora = LowRank(self.lm.width, table_length, lora, on_embedding=False)
        return head_lora

    def add_head_rows(self, added: AddedTokens | None) -> None:
        if added and self.head.bias is not None:
            raise InputError("text.glossary: this LM's head has a bias, which PEFT cannot save for added tokens.")
        if added and self.head_lora:
            raise InputError(f"text.glossary: PEFT cannot train added tokens beside LoRA on {self.head_name}.")
        if added and not self._tied:
            self.lm.added_to_head = AddedRows(self.head.weight, added, self._shares)

    def adapter_parameters(self) -> dict[str, nn.Parameter]:
        """The trained weights, under the names that PEFT gives them in the whole causal LM."""
        named = {self.names.body_prefix + name: parameter for name, parameter in self.lm.adapter_parameters().items()}
        if self.head_rows:
            named[f"{self.head_name}.{ADDED_KEY}"] = self.head_rows.rows
        if self.head_lora:
            named |= self.head_lora.under_peft_names(self.head_name)
        return {PREFIX + name: parameter for name, parameter in named.items()}

    def forward(self, batch: TextBatch) -> Tensor:
        """The summed loss over the batch's tokens."""
        recompute = batch.sliced and torch.is_grad_enabled()
        losses = []
        for part in batch.parts:
            states = checkpoint(self.lm, part.pack, use_reentrant=False) if recompute else self.lm(part.pack)
            states_PD = states.index_select(0, part.places_P)
            losses.append(self.head(states_PD, part, self._change(states_PD), self.lm.is_unadapted))
        return torch.stack(losses).sum()

    def _change(self, states_PD: Tensor) -> Change | None:
        if self.lm.is_unadapted:
            return None
        if self.head_lora:
            a, b = self.head_lora()
            return Change(states_PD.float() @ a.T, b)
        added = self.head_rows or self.lm.added
        return Change(states_PD, added(), added.first) if added else None

    @torch.no_grad()
    def _check_head(self, whole: Any) -> None:
        tokens = torch.arange(8, 16, device=self.head.weight.device)[None]
        expected = whole(tokens).logits[0].float()
        states = self.lm.model(tokens).last_hidden_state[0]
        logits = self.head.logits(states, self.head.weight, self.head.bias).float()
        if (logits - expected).norm() > 0.02 * expected.norm():
            raise InputError(
                "text.model: this LM changes its logits in a way that `adapt` does not know. Choose another."
            )
