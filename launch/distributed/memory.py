"""A device's memory, and how many tokens a rank takes at once."""

import math
import os
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch

from chartfuse.fusion.devices import ActivationBytes, is_gpu
from chartfuse.launch.settings import TrainSettings

FEWEST_TOKENS = 256
CPU_TOKENS = 4096
GPU_TOKENS = 32768
"""Larger micro-batches are no faster."""
BUSY_GPU_TOKENS = 2048
"""Below this, a GPU is taken to lose more in waiting for weights than recomputing the layers would cost."""
ACTIVATION_SHARE = 0.5
"""Of the memory that the model leaves free."""


@dataclass(frozen=True)
class Budget:
    """The most tokens whose activations a rank holds at once."""

    training: int
    scoring: int
    recompute: bool = False

    def __str__(self) -> str:
        recomputed = " with recomputed layers" if self.recompute else ""
        return f"{self.training:,} tokens at a time in training{recomputed}, and {self.scoring:,} in scoring"

    @classmethod
    def without_lm(cls, settings: TrainSettings) -> Self:
        tokens = settings.token_budget or CPU_TOKENS
        return cls(tokens, tokens)

    @classmethod
    def fit(cls, settings: TrainSettings, per_token: ActivationBytes, free_bytes: float, gpu: bool) -> Self:
        """What the recipe leaves open is chosen from the free memory."""
        room = ACTIVATION_SHARE * free_bytes

        def tokens(bytes_per_token: int) -> int:
            most = GPU_TOKENS if gpu else CPU_TOKENS
            fitting = min(max(room / bytes_per_token, FEWEST_TOKENS), most)
            if settings.token_budget:
                return settings.token_budget
            return 1 << int(math.log2(fitting))  # rounded down to a power of two

        recomputed = per_token.recomputed or per_token.training
        recompute = settings.gradient_checkpointing
        if recompute is None:
            wanted = settings.token_budget or (BUSY_GPU_TOKENS if gpu else FEWEST_TOKENS)
            recompute = wanted * per_token.training > room and 2 * recomputed <= per_token.training
        training_bytes = recomputed if recompute else per_token.training
        return cls(tokens(training_bytes), tokens(per_token.scoring), recompute)


def free_memory(device: torch.device) -> float:
    """This rank's, in bytes."""
    if is_gpu(device):
        torch.cuda.empty_cache()  # or what torch holds in reserve would count as taken
        return torch.cuda.mem_get_info(device)[0]
    return float(psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def peak_memory(device: torch.device) -> int:
    """This rank's, in bytes."""
    if is_gpu(device):
        return torch.cuda.max_memory_allocated(device)
    if (status := Path("/proc/self/status")).exists():  # on Linux, `getrusage` includes the launcher's peak
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def weight_count(parameter: torch.Tensor) -> int:
    """Of the whole, where ZeRO-3 holds only a share."""
    return int(getattr(parameter, "ds_numel", parameter.numel()))
