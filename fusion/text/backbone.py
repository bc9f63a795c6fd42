"""A pretrained language model without its head, frozen, with LoRA. Transformers' and PEFT's quirks stay here."""

import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, inject_adapter_in_model
from safetensors import SafetensorError
from torch import Tensor, nn

from chartfuse.data.errors import InputError, first_line, nearest
from chartfuse.data.text.packing import Layout, Pack
from chartfuse.fusion.settings import LoraSettings, TextSettings
from chartfuse.fusion.text import attention


class Backbone(nn.Module):
    def __init__(self, folder: Path, text: TextSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = _load(folder, text, dtype).requires_grad_(False)
        self.dtype = dtype
        self.width: int = getattr(self.model.config, "word_embed_proj_dim", self.model.config.hidden_size)
        self.vocabulary: int = self.model.get_input_embeddings().num_embeddings
        self.layout: Layout = "padded"
        self._own_attention = self.model.config._attn_implementation
        # RoBERTa and its kin count positions from one past the padding token.
        embeddings = getattr(self.model, "embeddings", None)
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        self._first_position: int = 0 if reserved is None else reserved + 1

    def add_lora(self, lora: LoraSettings) -> None:
        if not lora.rank:
            return
        kinds = (nn.Linear, transformers.pytorch_utils.Conv1D)
        # Longformer's layers for global attention never run.
        linear = [
            n for n, layer in self.model.named_modules() if isinstance(layer, kinds) and not n.endswith("_global")
        ]
        chosen = set()
        for target in lora.targets:
            if not (named := [name for name in linear if target == "all-linear" or f".{name}".endswith(f".{target}")]):
                names = dict.fromkeys(["all-linear", *(name.rpartition(".")[2] for name in linear)])
                raise InputError(f"lora.targets: this LM has no linear layer {target}. {nearest(target, names)}")
            chosen.update(named)
        config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=sorted(chosen))  # type: ignore[arg-type]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT sets it right for GPT-2, and says so
            inject_adapter_in_model(config, self.model)
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def use(self, layout: Layout) -> None:
        name = self._own_attention if layout == "padded" else attention.NAME
        self.model.set_attn_implementation(name)
        if self.model.config._attn_implementation != name:
            raise NotImplementedError("its attention cannot be replaced")
        self.layout = layout

    def checkpoint_layers(self) -> None:
        if not self.model.supports_gradient_checkpointing:
            raise InputError("train.gradient_checkpointing: this LM does not support it. Lower train.token_budget.")
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # its new name is not in every 5.x
            self.model.gradient_checkpointing_enable({"use_reentrant": False})

    def compute_in_fp32(self) -> None:
        self.model.float()
        self.dtype = torch.float32

    def forward(self, pack: Pack) -> Tensor:
        """The last layer's state of every token, with the pack's rows flattened."""
        inputs: dict[str, Any] = {"attention_mask": pack.mask_RL}
        if pack.visibility is not None:
            inputs = {"position_ids": pack.positions_RL + self._first_position, "pack": pack}
        with torch.autocast(pack.tokens_RL.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            states: Tensor = self.model(input_ids=pack.tokens_RL, **inputs).last_hidden_state
        return states.flatten(0, 1)


def _load(folder: Path, text: TextSettings, dtype: torch.dtype) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=text.trust_remote_code)
        if config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder; choose a causal LM or one of the BERT family")
        _adjust(config.get_text_config(), text.layers)
        # Transformers' fused attention ignores soft-capping.
        attend = "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None
        model, report = transformers.AutoModel.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            attn_implementation=attend,
            trust_remote_code=text.trust_remote_code,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"text.model: cannot load {folder}: {first_line(error)}") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"text.model: {folder} lacks {len(missing)} weights, such as {missing[0]}. Download it again.")
    model = getattr(model, "language_model", model)  # without a vision tower
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model


def _adjust(config: Any, layers: int | None) -> None:
    config.use_cache = False
    for name, value in config.to_dict().items():
        if isinstance(value, float) and ("drop" in name or "jitter" in name):  # it would depend on the batch
            setattr(config, name, 0.0)
    if layers is None:
        return
    total = config.num_hidden_layers
    if layers > total:
        raise InputError(f"text.layers={layers}, but this LM has {total} layers.")
    for name in ("layer_types", "mlp_layer_types", "attention_window", "no_rope_layers"):
        if isinstance(per_layer := vars(config).get(name), list):
            setattr(config, name, per_layer[:layers])
    config.num_hidden_layers = layers
