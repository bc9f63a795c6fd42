"""A pretrained language model without its head, frozen, with LoRA. Transformers' and PEFT's quirks stay here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from peft import LoraConfig, inject_adapter_in_model
from peft.helpers import rescale_adapter_scale
from torch import Tensor, nn

from chartfuse.data.errors import InputError, nearest
from chartfuse.data.text.glossary import AddedTokens
from chartfuse.data.text.packing import Layout, Pack
from chartfuse.fusion.devices import ActivationBytes
from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text import attention, kernels
from chartfuse.fusion.text.added_rows import AddedRows
from chartfuse.fusion.text.loading import Placement, by_ending, using_peft

ADDED_KEY = "token_adapter.trainable_tokens_delta"
"""PEFT's name for the rows of added tokens, within their embedding or head."""


def in_lm(name: str) -> bool:
    """Whether a model's weight of this name is the LM's, or its adapter's."""
    return "lm" in name.split(".")


class Backbone(nn.Module):
    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.dtype, self._shares = placement.dtype, placement.shares
        self.width: int = getattr(model.config, "word_embed_proj_dim", model.config.hidden_size)
        self.vocabulary: int = model.get_input_embeddings().num_embeddings
        self.layout: Layout = "padded"
        self.adapted: list[str] = []
        self.added: AddedRows | None = None
        self.plain = False
        self._own_attention = model.config._attn_implementation
        # RoBERTa and its kin count positions from one past the padding token.
        embeddings = getattr(model, "embeddings", None)
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        self._first_position: int = 0 if reserved is None else reserved + 1

    def add_lora(self, lora: LoraSettings, strict: bool = True) -> None:
        """An adapter's targets are not `strict`: they may name the head, or layers that were left out."""
        if not lora.rank:
            return
        kinds = (nn.Linear, transformers.pytorch_utils.Conv1D)
        # Longformer's layers for global attention never run.
        linear = [
            n for n, layer in self.model.named_modules() if isinstance(layer, kinds) and not n.endswith("_global")
        ]
        endings, chosen = by_ending(linear) | {"all-linear": linear}, set[str]()
        for target in lora.targets:
            named = endings.get(target) or endings.get(target.removeprefix(f"{self.model.base_model_prefix}."), [])
            if not named and (strict or (not chosen and target == lora.targets[-1])):
                names = dict.fromkeys(["all-linear", *(name.rpartition(".")[2] for name in linear)])
                key = "lora.targets" if strict else "text.adapter was made for another LM"
                raise InputError(f"{key}: this LM has no linear layer {target}. {nearest(target, names)}")
            chosen.update(named)
        self.adapted = sorted(chosen)
        config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=self.adapted)  # type: ignore[arg-type]
        with using_peft():
            inject_adapter_in_model(config, self.model)
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        if self._shares:  # ZeRO-3 drops a layer's weights before its backward pass unless its input has a gradient
            self.model.enable_input_require_grads()

    def speed_up(self) -> None:
        kernels.speed_up(self.model)

    def compile_layers(self, on: bool) -> None:
        kernels.compile_layers(self.model, on)

    def as_stock(self) -> None:
        """Go back to Transformers' and PEFT's own layers and attention, on padded rows."""
        kernels.compile_layers(self.model, False)
        kernels.restore_layers(self.model)
        self.use("padded")

    def add_tokens(self, added: AddedTokens | None) -> None:
        self.added = AddedRows(self.model.get_input_embeddings().weight, added, self._shares) if added else None

    def adapter_parameters(self) -> dict[str, nn.Parameter]:
        """The trained weights, under PEFT's names for a model without a head."""
        named = {n.replace(".default.", "."): p for n, p in self.model.named_parameters() if p.requires_grad}
        if self.added is not None:
            table = next(n for n, layer in self.model.named_modules() if layer is self.model.get_input_embeddings())
            named[f"{table}.{ADDED_KEY}"] = self.added.rows
        return named

    def load_adapter(self, weights: dict[str, Tensor], source: object) -> None:
        """PEFT itself only warns when an adapter's keys have another prefix than the model's, and loads nothing."""
        endings, unused = by_ending(weights), set(weights)
        for name, parameter in self.adapter_parameters().items():
            if len(endings[name]) != 1:
                raise InputError(f"text.adapter: {source} lacks {name}. It is damaged, or was made for another LM.")
            unused.remove(key := endings[name][0])
            if weights[key].shape != parameter.shape:
                shapes = f"{tuple(weights[key].shape)}, where this LM needs {tuple(parameter.shape)}"
                raise InputError(f"text.adapter: {source} was made for another LM: its {name} has the shape {shapes}.")
            parameter.data.copy_(weights[key])
        for key in sorted(unused):
            layer = re.search(r"\.(\d+)\.", key)
            if not (int(layer[1]) >= self.model.config.num_hidden_layers if layer else ".lm_head." in key):
                raise InputError(f"text.adapter: {source} holds {key}, for which this LM has no place.")

    @contextmanager
    def unadapted(self) -> Iterator[None]:
        """The base LM, as it was without LoRA and added tokens."""
        self.plain = True
        try:
            with rescale_adapter_scale(self.model, 0):
                yield
        finally:
            self.plain = False

    def use(self, layout: Layout) -> None:
        name = self._own_attention if layout == "padded" else attention.NAME
        self.model.set_attn_implementation(name)
        if self.model.config._attn_implementation != name:
            raise NotImplementedError("its attention cannot be replaced")
        self.layout = layout

    @property
    def can_checkpoint(self) -> bool:
        return bool(self.model.supports_gradient_checkpointing)

    def checkpoint_layers(self) -> None:
        if not self.can_checkpoint:
            raise InputError("train.gradient_checkpointing: this LM does not support it. Lower train.token_budget.")
        self.model.activation_checkpointing_enable({"use_reentrant": False})

    def activation_bytes(self) -> ActivationBytes:
        config, size = self.model.config, self.dtype.itemsize
        inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
        layer = size * (12 * config.hidden_size + 4 * inner)
        layer_inputs = size * config.num_hidden_layers * config.hidden_size
        return ActivationBytes(
            scoring=2 * layer,
            training=layer * (config.num_hidden_layers + 1) if self.adapted or self.added else 2 * layer,
            recomputed=2 * layer + layer_inputs if self.can_checkpoint else None,
        )

    def attention_kernel(self, device: torch.device) -> str:
        """Which code computes attention, in words."""
        if self.layout == "padded":
            return f"Transformers' {self._own_attention} attention"
        config = self.model.config
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return attention.kernel_name(device, self.dtype, head_size, getattr(config, "attn_logit_softcapping", None))

    def compute_in_fp32(self) -> None:
        # Transformers' own method refuses a model with 4-bit weights, which stay as they are.
        nn.Module.float(self.model)
        for layer in self.model.modules():
            if hasattr(layer, "compute_dtype"):
                layer.compute_dtype = torch.float32
        self.dtype = torch.float32

    def forward(self, pack: Pack) -> Tensor:
        """The last layer's state of every token, with the pack's rows flattened."""
        inputs: dict[str, Any] = {"attention_mask": pack.mask_RL}
        if pack.visibility is not None:
            inputs = {"position_ids": pack.positions_RL + self._first_position, "pack": pack}
        # No autocast: CUDA's would run the norms in fp32, and keep their outputs so. The layers cast for themselves.
        states: Tensor = self.model(**self._embedded(pack.tokens_RL), **inputs).last_hidden_state
        return states.flatten(0, 1)

    def _embedded(self, tokens_RL: Tensor) -> dict[str, Tensor]:
        if self.added is None:
            return {"input_ids": tokens_RL}
        table, places = self.model.get_input_embeddings(), tokens_RL - self.added.first
        is_added = (places >= 0) & (places < self.added.count)
        known = table(tokens_RL.masked_fill(is_added, 0))
        added = self.added(places * is_added).to(known.dtype) * getattr(table, "embed_scale", 1)
        return {"inputs_embeds": torch.where(is_added[..., None], added.to(known.dtype), known)}
