"""What a device is and can do. Code that differs between a CPU and a GPU asks `is_gpu`, and nothing else."""

import platform
import re
from dataclasses import dataclass
from functools import cache

import torch

from chartfuse.data.base.errors import InputError

GPU_TYPE = "cuda"
FUSED_ATTENTION = (8, 0)
"""The compute capability that the fused attention kernels need."""


@dataclass(frozen=True)
class ActivationBytes:
    """About how much of a device's memory one token's activations take."""

    scoring: int
    training: int
    recomputed: int | None = None
    """In training, if each layer is recomputed in the backward pass. None where that cannot be done."""


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def device_name(device: torch.device) -> str:
    if is_gpu(device):
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def has_bf16(device: torch.device) -> bool:
    if is_gpu(device):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_fused_attention(device: torch.device) -> bool:
    return is_gpu(device) and _capability(device) >= FUSED_ATTENTION


def set_up_gpu(device: torch.device) -> None:
    """Refuse a GPU that this build of torch cannot run on, and make fp32 mean fp32."""
    major, minor = _capability(device)
    built_for = [int(match[1]) for name in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", name))]
    if built_for and 10 * major + minor < min(built_for):
        raise InputError(
            f"This GPU ({device_name(device)}) has compute capability {major}.{minor}, but torch {torch.__version__} "
            f"is built for {min(built_for) / 10} and later. Ask for a newer GPU, or install a build of torch that "
            "supports this one (https://pytorch.org/get-started)."
        )
    torch.backends.cudnn.allow_tf32 = False  # TF32 would round LSTMs' and convolutions' inputs to 10 bits


@cache
def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)
