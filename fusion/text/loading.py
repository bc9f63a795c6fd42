"""Reads a pretrained LM: whole, in 4 bits, or a weight at a time into ZeRO-3's shares."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from accelerate import init_empty_weights
from safetensors import SafetensorError, safe_open
from torch import nn

from chartfuse.data.base.errors import InputError, first_line, require
from chartfuse.data.text.lm_files import weight_files
from chartfuse.fusion.settings import TextSettings
from chartfuse.fusion.text.names import by_ending, name_of, text_body, text_prefix


class Shares(Protocol):
    def partition(self, parameter: nn.Parameter) -> None: ...

    def gathered(self, parameters: Sequence[torch.Tensor]) -> AbstractContextManager[None]: ...


class StoredTensor(NamedTuple):
    path: Path
    key: str
    shape: list[int]


@dataclass(frozen=True)
class Placement:
    dtype: torch.dtype = torch.float32
    device: torch.device | str = "cpu"
    shares: Shares | None = None


def load_lm(folder: Path, text: TextSettings, placement: Placement, with_head: bool) -> Any:
    """The text body, or `with_head` the whole model, of which only the body and the head may be used."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind: Any = transformers.AutoModelForCausalLM if with_head else transformers.AutoModel
    try:
        config = _read_config(folder, text, with_head)
        options = _loading_options(config, text, placement)
        if placement.shares:
            with init_empty_weights(include_buffers=False):
                model = kind.from_config(config, **options)
            return _fill(_text_part(model, with_head), folder, placement.shares, with_head)
        if text.quantize:
            options |= _four_bits(placement)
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

    if text.quantize:
        _prevent_repacking(model)
    if torch.device(placement.device).type == "cpu":
        _unmap(model)
    return _text_part(model, with_head)


@contextmanager
def using_peft() -> Iterator[None]:
    """Surrounds a call in which PEFT adds LoRA to a model."""
    _import_bitsandbytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT sets it right for GPT-2, and says so
        warnings.filterwarnings("ignore", ".*(tie_word_embeddings|ensure_weight_tying)")  # `merge` sees to tied tables
        yield


def _read_config(folder: Path, text: TextSettings, with_head: bool) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=text.trust_remote_code)
    if config.is_encoder_decoder:
        raise ValueError("it is an encoder-decoder; choose a causal LM or one of the BERT family")
    text_config = config.get_text_config()
    _adjust(text_config, None if with_head else text.depth(text_config.num_hidden_layers))
    return config


def _loading_options(config: Any, text: TextSettings, placement: Placement) -> dict[str, Any]:
    return {
        "dtype": placement.dtype,
        "trust_remote_code": text.trust_remote_code,
        # Its config.json may name kernels, which would be fetched from the Hub and run.
        "experts_implementation": None,
        # Transformers' fused attention ignores soft-capping.
        "attn_implementation": "eager" if getattr(config.get_text_config(), "attn_logit_softcapping", 0) else None,
    }


def _import_bitsandbytes() -> None:
    """PEFT imports it wherever it is installed. Left alone, it would then try to fetch a kernel from the Hub."""
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = ModuleType("kernels")
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def _four_bits(placement: Placement) -> dict[str, Any]:
    import transformers

    require("bitsandbytes", "text.quantize=4bit")
    _import_bitsandbytes()
    warnings.filterwarnings("ignore", module="bitsandbytes")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=placement.dtype
    )
    return {"quantization_config": config, "device_map": {"": placement.device}}


def _prevent_repacking(model: Any) -> None:
    """On a CPU, bitsandbytes would repack the weights for good at the first validation."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False


def _unmap(model: nn.Module) -> None:
    """Transformers leaves weights mapped to their file, which is a SIGBUS if that is replaced or pruned on NFS."""
    for weight in (*model.parameters(), *model.buffers()):
        if weight.is_floating_point():
            weight.data = weight.data.clone()


def _text_part(model: Any, with_head: bool) -> Any:
    body = text_body(model)
    # A multimodal model may state it only beside its text's settings.
    body.config.tie_word_embeddings = getattr(model.config, "tie_word_embeddings", False)
    if getattr(body, "pooler", None) is not None:
        body.pooler = None
    return model if with_head else body


def _fill(model: Any, folder: Path, shares: Shares, with_head: bool) -> Any:
    """No rank ever holds more than its share and one whole weight. A tower for images is not read."""
    stored = _stored_tensors(folder)

    def read(module: nn.Module, name: str, candidates: list[str]) -> None:
        _read_weight(module, name, [stored[candidate] for candidate in candidates if candidate in stored], shares)

    body = text_body(model) if with_head else model
    body_names = list(body.state_dict(keep_vars=True))
    prefix = text_prefix(stored, set(body_names))
    for name in body_names:
        read(body, name, [f"{prefix}{name}"])

    if with_head and (head := model.get_output_embeddings()) is not None:
        endings = by_ending(stored)
        for part in list(head.state_dict()):
            if part == "weight" and body.config.tie_word_embeddings:
                head.weight = body.get_input_embeddings().weight
            else:
                name = f"{name_of(head, model)}.{part}"
                read(model, name, endings[name])
    return model.eval()


def _stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    stored = {}
    for path in weight_files(folder):
        if path.suffix != ".safetensors":
            raise ValueError("ZeRO-3 reads safetensors files. Load the model in Transformers and save it again")
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                name = key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
                stored[name] = StoredTensor(path, key, file.get_slice(key).get_shape())
    return stored


def _read_weight(module: nn.Module, name: str, candidates: list[StoredTensor], shares: Shares) -> None:
    """Replace an empty weight with the one candidate of its shape."""
    owner, _, attribute = name.rpartition(".")
    layer = module.get_submodule(owner)
    empty = getattr(layer, attribute)
    matches = [candidate for candidate in candidates if candidate.shape == list(empty.shape)]
    if len(matches) != 1:
        raise ValueError(f"its files do not hold {name} as one tensor, which ZeRO-3 needs. Use train.zero_stage=2")

    path, key, _ = matches[0]
    with safe_open(path, "pt", backend="pread") as file:
        value = file.get_tensor(key).to(empty.dtype)
    if isinstance(empty, nn.Parameter):
        value = nn.Parameter(value, requires_grad=False)
        shares.partition(value)
    setattr(layer, attribute, value)


def _adjust(config: Any, layers: int | None) -> None:
    config.use_cache = False
    for name, value in config.to_dict().items():
        # The LM's dropout and router noise would depend on the batch.
        if isinstance(value, float) and ("drop" in name or "jitter" in name):
            setattr(config, name, 0.0)
    if layers is None:
        return
    total = config.num_hidden_layers
    if layers > total:
        raise InputError(f"text.layers={layers}, but this LM has {total} layers.")
    for name in ("layer_types", "mlp_layer_types", "attention_window", "no_rope_layers"):
        if isinstance(per_layer := vars(config).get(name), list):
            setattr(config, name, per_layer[:layers])
    config.stored_layers = total
    config.num_hidden_layers = layers
