"""A pretrained language model without its head, frozen, with LoRA. Transformers' and PEFT's quirks stay here."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.batching.packing import Layout, Pack
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.fusion.devices import ActivationBytes
from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text import attention, kernels
from chartfuse.fusion.text.added_rows import AddedRows, KeptRows
from chartfuse.fusion.text.loading import Placement, using_peft
from chartfuse.fusion.text.low_rank import LowRank
from chartfuse.fusion.text.names import by_ending, name_of
from chartfuse.fusion.text.peft_keys import ADDED_KEY

KEPT = "kept_rows"


def in_lm(name: str) -> bool:
    """Whether a model's weight of this name is the LM's, or its LoRA's. An adapter's kept rows count as neither."""
    parts = name.split(".")
    return "lm" in parts and KEPT not in parts


def runs(layer: str) -> bool:
    """Whether a layer runs in the forward pass. Longformer's layers for global attention never do."""
    return not layer.endswith("_global")


class Backbone(nn.Module):
    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        self.dtype = placement.dtype
        self._shares = placement.shares
        self.width: int = getattr(model.config, "word_embed_proj_dim", model.config.hidden_size)
        self.vocabulary: int = model.get_input_embeddings().num_embeddings
        self.layout: Layout = "padded"
        self.adapted: list[str] = []
        self.added: AddedRows | None = None
        self.kept_rows: KeptRows | None = None
        self.embedding_name = name_of(model.get_input_embeddings(), model)
        self.is_unadapted = False
        self._stock_attention = model.config._attn_implementation
        # RoBERTa and its kin count positions from one past the padding token.
        embeddings = getattr(model, "embeddings", None)
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        self._first_position: int = 0 if reserved is None else reserved + 1

    @property
    def embedding_lora(self) -> LowRank | None:
        return getattr(self.model, "embedding_lora", None)

    @property
    def layers(self) -> tuple[int, int]:
        """How many layers run, and how many the LM has."""
        config = self.model.config
        return config.num_hidden_layers, getattr(config, "stored_layers", config.num_hidden_layers)

    def add_lora(self, lora: LoraSettings, table_length: int | None = None) -> None:
        if lora.rank:
            self.add_lora_to(self._targeted_layers(lora), lora, table_length or self.vocabulary)

    def _targeted_layers(self, lora: LoraSettings) -> list[str]:
        from transformers.pytorch_utils import Conv1D

        kinds = (nn.Linear, Conv1D)
        linear = [name for name, layer in self.model.named_modules() if isinstance(layer, kinds) and runs(name)]
        layers = [*linear, self.embedding_name]
        endings = by_ending(layers) | {"all-linear": linear}

        chosen: set[str] = set()
        for target in lora.targets:
            named = endings.get(target) or endings.get(target.removeprefix(f"{self.model.base_model_prefix}."), [])
            if not named:
                names = dict.fromkeys(["all-linear", *(name.rpartition(".")[2] for name in layers)])
                raise InputError(f"lora.targets: this LM has no linear layer {target}. {nearest(target, names)}")
            chosen.update(named)
        return list(chosen)

    def add_lora_to(self, layers: list[str], lora: LoraSettings, table_length: int) -> None:
        """`table_length` is the embedding's, which an adapter may have resized."""
        self.adapted = sorted(layers)
        if inner := [name for name in self.adapted if name != self.embedding_name]:
            self._inject(inner, lora)
        if self.embedding_name in layers:
            width = self.model.get_input_embeddings().embedding_dim
            self.model.embedding_lora = LowRank(table_length, width, lora, on_embedding=True)

    def _inject(self, layers: list[str], lora: LoraSettings) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=layers)  # type: ignore[arg-type]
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
        if added and self.embedding_lora:
            raise InputError(f"text.glossary: PEFT cannot train added tokens beside LoRA on {self.embedding_name}.")
        self.added = AddedRows(self.model.get_input_embeddings().weight, added, self._shares) if added else None

    def whole(self, weight: Tensor) -> Tensor:
        """A copy of a frozen weight, even if ZeRO-3 has partitioned it."""
        with self._shares.gathered([weight]) if self._shares else nullcontext():
            return weight.data.to("cpu", copy=True)

    def adapter_parameters(self) -> dict[str, nn.Parameter]:
        """The trained weights, under PEFT's names for a model without a head."""
        named = {
            name.replace(".default.", "."): parameter
            for name, parameter in self.model.named_parameters()
            if ".default." in name
        }
        if self.embedding_lora:
            named |= self.embedding_lora.under_peft_names(self.embedding_name)
        if self.added is not None:
            named[f"{self.embedding_name}.{ADDED_KEY}"] = self.added.rows
        return named

    @contextmanager
    def unadapted(self) -> Iterator[None]:
        """The base LM, as it was without LoRA and added tokens."""
        from peft.helpers import rescale_adapter_scale

        has_lora = any(name != self.embedding_name for name in self.adapted)
        self.is_unadapted = True
        try:
            with rescale_adapter_scale(self.model, 0) if has_lora else nullcontext():
                yield
        finally:
            self.is_unadapted = False

    def use(self, layout: Layout) -> None:
        name = self._stock_attention if layout == "padded" else attention.registered_name()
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
        config = self.model.config
        size = self.dtype.itemsize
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
            return f"Transformers' {self._stock_attention} attention"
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
        if self.is_unadapted or not (self.added or self.kept_rows or self.embedding_lora):
            return {"input_ids": tokens_RL}
        table = self.model.get_input_embeddings()
        scale = getattr(table, "embed_scale", 1)
        vectors_RLD = table(tokens_RL.clamp(max=table.num_embeddings - 1))

        def scaled(rows: Tensor) -> Tensor:
            return (rows.to(vectors_RLD.dtype) * scale).to(vectors_RLD.dtype)

        if self.kept_rows:
            is_kept, rows = self.kept_rows(tokens_RL)
            vectors_RLD = torch.where(is_kept[..., None], scaled(rows), vectors_RLD)
        if self.added:
            places = tokens_RL - self.added.first
            is_added = (places >= 0) & (places < self.added.count)
            vectors_RLD = torch.where(is_added[..., None], scaled(self.added(places * is_added)), vectors_RLD)
        if self.embedding_lora:
            a, b = self.embedding_lora()
            vectors_RLD = vectors_RLD + scaled(functional.embedding(tokens_RL, a.T) @ b.T)
        return {"inputs_embeds": vectors_RLD}
