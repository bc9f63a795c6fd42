"""DeepSpeed's configuration and quirks."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import deepspeed
import torch
from accelerate import DeepSpeedPlugin
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor, nn

from chartfuse.launch.training.settings import TrainSettings


def plugin(stage: int, settings: TrainSettings) -> DeepSpeedPlugin:
    deepspeed.utils.logger.setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # On CPU this operator takes a minute to compile, and gloo does its job.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {
        # The loop deals the batches and says when to step, so DeepSpeed must not scale or count by these.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.clip,  # it clips at 1.0 unless told
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 20_000_000, "allgather_bucket_size": 20_000_000},
    }
    return DeepSpeedPlugin(hf_ds_config=config, zero_stage=stage)


def moment(parameter: nn.Parameter, name: str) -> Tensor:
    """One of Adam's moments, gathered from all ranks."""
    gathered: Tensor = safe_get_full_optimizer_state(parameter, name)
    return gathered


def start_moments(engine: Any, names: Sequence[str], step: int) -> None:
    """Create Adam's state for this rank's shares. DeepSpeed would link only the first group's to its weights."""
    partitioned = engine.optimizer
    for share in partitioned.single_partition_of_fp32_groups:
        state = {name: torch.zeros_like(share) for name in names}
        partitioned.optimizer.state[share] = {"step": torch.tensor(float(step), device=share.device), **state}
    partitioned._hp_optimizer_states_linked = False
    partitioned._lazy_init_hp_params_optimizer_state()


def set_moment(parameter: nn.Parameter, name: str, value: Tensor) -> None:
    """Keep this rank's share of a whole moment."""
    safe_set_full_optimizer_state(parameter, value, name)
