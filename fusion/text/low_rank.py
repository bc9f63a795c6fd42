"""LoRA on the embedding or the head. The frozen table stays as it is, so that a tied one serves both."""

import math

import torch
from torch import Tensor, nn

from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text.peft_keys import lora_parts


class LowRank(nn.Module):
    """The update `scale` B A, from `inputs` to `outputs`. It starts at zero, as in PEFT."""

    def __init__(self, inputs: int, outputs: int, lora: LoraSettings, on_embedding: bool) -> None:
        super().__init__()
        self.scale = lora.alpha / lora.rank
        self._on_embedding = on_embedding
        self.lora_a = nn.Parameter(torch.zeros(lora.rank, inputs))
        self.lora_b = nn.Parameter(torch.zeros(outputs, lora.rank))
        if on_embedding:
            nn.init.normal_(self.lora_b)
        else:
            nn.init.kaiming_uniform_(self.lora_a, a=math.sqrt(5))

    def forward(self) -> tuple[Tensor, Tensor]:
        """A, and `scale` B. ZeRO-3 gathers a weight only for its module's own call, so these are copies."""
        return self.lora_a.to(torch.float32, copy=True), self.lora_b.float() * self.scale

    def under_peft_names(self, layer: str) -> dict[str, nn.Parameter]:
        a, b = lora_parts(self._on_embedding)
        return {f"{layer}.{a}": self.lora_a, f"{layer}.{b}": self.lora_b}
