"""Reads a pretrained LM: whole, in 4 bits, or a weight at a time into ZeRO-3's shares."""

import logging
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch
import transformers
from accelerate import init_empty_weights
from safetensors import SafetensorError, safe_open
from torch import nn

from chartfuse.data.errors import InputError, first_line, require
from chartfuse.data.text.lm_files import weight_files
from chartfuse.fusion.settings import TextSettings


class Shares(Protocol):
    def partition(self, parameter: nn.Parameter) -> None: ...

    def gathered(self, parameters: Sequence[torch.Tensor]) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class Placement:
    dtype: torch.dtype = torch.float32
    device: torch.device | str = "cpu"
    shares: Shares | None = None


def load_lm(folder: Path, text: TextSettings, placement: Placement, with_head: bool) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind: Any = transformers.AutoModelForCausalLM if with_head else transformers.AutoModel
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=text.trust_remote_code)
        if config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder; choose a causal LM or one of the BERT family")
        _adjust(config.get_text_config(), text.layers)
        options = {
            "dtype": placement.dtype,
            "trust_remote_code": text.trust_remote_code,
            # Its config.json may name kernels, which would be fetched from the Hub and run.
            "experts_implementation": None,
            # Transformers' fused attention ignores soft-capping.
            "attn_implementation": "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", 0) else None,
        }
        if placement.shares:
            with init_empty_weights(include_buffers=False):
                model = _text_part(kind.from_config(config, **options))
            return _fill(model, folder, placement.shares)
        options |= _four_bits(placement) if text.quantize else {}
        # With kernels, the first training step on a GPU would fetch code from the Hub, which a job may not reach.
        model, report = kind.from_pretrained(
            folder, config=config, output_loading_info=True, use_kernels=False, **options
        )
    except torch.OutOfMemoryError, torch.AcceleratorError:
        raise  # the device's fault, and not the files'
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"text.model: cannot load {folder}: {first_line(error)}") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"text.model: {folder} lacks {len(missing)} weights, such as {missing[0]}. Download it again.")
    for layer in model.modules() if text.quantize else ():
        if hasattr(layer, "support_avx512bf16_for_cpu"):  # it would repack the weights for good at the first validation
            layer.support_avx512bf16_for_cpu = False
    return _text_part(model)


def by_ending(keys: Iterable[str]) -> dict[str, list[str]]:
    """Keys under each of their dotted endings: a model's names lose a prefix when it is loaded without its head."""
    found = defaultdict(list)
    for key in keys:
        parts = key.split(".")
        for start in range(len(parts)):
            found[".".join(parts[start:])].append(key)
    return found


@contextmanager
def using_peft() -> Iterator[None]:
    """Surrounds a call in which PEFT adds LoRA to a model."""
    _import_bitsandbytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT sets it right for GPT-2, and says so
        yield


def _import_bitsandbytes() -> None:
    """PEFT imports it wherever it is installed. Left alone, it would then try to fetch a kernel from the Hub."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels, sys.modules["kernels"] = sys.modules.get("kernels"), ModuleType("kernels")
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels} if kernels else {})


def _four_bits(placement: Placement) -> dict[str, Any]:
    require("bitsandbytes", "text.quantize=4bit")
    _import_bitsandbytes()
    warnings.filterwarnings("ignore", module="bitsandbytes")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=placement.dtype
    )
    return {"quantization_config": config, "device_map": {"": placement.device}}


def _text_part(model: Any) -> Any:
    model = getattr(model, "language_model", model)  # without a vision tower
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model


def _fill(model: Any, folder: Path, shares: Shares) -> Any:
    """No rank ever holds more than its share and one whole weight."""
    stored: dict[str, tuple[Path, list[int]]] = {}
    for path in weight_files(folder):
        if path.suffix != ".safetensors":
            raise ValueError("ZeRO-3 reads safetensors files. Load the model in Transformers and save it again")
        with safe_open(path, "pt") as file:
            stored |= {key: (path, file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
    renamed = {key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): key for key in stored}
    endings, head = by_ending(renamed), model.get_output_embeddings()
    tied = head is not None and model.config.tie_word_embeddings
    for name, empty in model.state_dict(keep_vars=True).items():
        if tied and empty is head.weight:
            continue
        options = endings[name] or endings[name.removeprefix(f"{model.base_model_prefix}.")]
        keys = [renamed[key] for key in options if stored[renamed[key]][1] == list(empty.shape)]
        if len(keys) != 1:
            raise ValueError(f"its files do not hold {name} as one tensor, which ZeRO-3 needs. Use train.zero_stage=2")
        with safe_open(stored[keys[0]][0], "pt") as file:  # opened anew, or every page that was read would stay mapped
            value = file.get_tensor(keys[0]).to(empty.dtype, copy=True)
        if isinstance(empty, nn.Parameter):
            shares.partition(value := nn.Parameter(value, requires_grad=False))
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, value)
    if tied:
        head.weight = model.get_input_embeddings().weight
    return model.eval()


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
