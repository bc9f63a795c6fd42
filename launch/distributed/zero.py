"""DeepSpeed's quirks. The calls to its private names are all here."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Sequence
from typing import Any

import deepspeed
import torch
from accelerate import DeepSpeedPlugin
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor, nn
from torch.nn import functional
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from transformers.modeling_layers import GradientCheckpointingLayer

from chartfuse.launch.distributed.deepspeed_config import BUCKET
from chartfuse.launch.distributed.memory import weight_count

M_MMAP_THRESHOLD = -3


def gathering_limits(model: nn.Module) -> dict[str, int]:
    """A layer is gathered whole, so with limits under a layer's size every gather would block."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    layer_sizes = [sum(map(weight_count, layer.parameters())) for layer in layers]
    largest_layer = max([BUCKET, *layer_sizes])
    running = max(largest_layer, *map(weight_count, model.parameters()))  # the embeddings may be larger than a layer
    return {"stage3_prefetch_bucket_size": largest_layer, "stage3_max_live_parameters": running + 2 * largest_layer}


class Zero:
    def __init__(self, config: dict[str, Any], on_cpu: bool) -> None:
        deepspeed.utils.logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
        # On CPU this operator takes a minute to compile, and gloo does its job.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

        self._config = config
        self._options = config["zero_optimization"]
        self._partitioned = self._options["stage"] == 3
        self._plugin = DeepSpeedPlugin(hf_ds_config=config, zero_stage=self._options["stage"], zero3_init_flag=False)
        self._first: Any = None
        self._engine: Any = None
        if self._partitioned and on_cpu and platform.libc_ver()[0] == "glibc":
            # Freed gathers would otherwise stay in the heap, until a rank is larger than one that holds the whole LM.
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 4 << 20)

    def plugin(self) -> DeepSpeedPlugin:
        return self._plugin

    def size_for(self, model: nn.Module) -> None:
        """Let ZeRO-3 fetch the next layer while this one runs, unless the user's own file sets the limits."""
        if self._partitioned:
            options = self._plugin.deepspeed_config["zero_optimization"]
            options |= gathering_limits(model) | options

    def started(self) -> None:
        """Transformers would otherwise partition by itself, in the engine's fp32 and with all weights on one rank."""
        unset_hf_deepspeed_config()

    def partition(self, parameter: nn.Parameter) -> None:
        """Keep only this rank's share of a weight that has just been read."""
        if self._first is not None:
            self._first.convert_to_zero_parameters([parameter])
            return
        offload = self._options.get("offload_param", {})
        deepspeed.zero.Init(
            module=nn.ParameterList([parameter]),
            config_dict_or_path=self._config,
            remote_device=offload.get("device"),
            pin_memory=offload.get("pin_memory", False),
            dtype=parameter.dtype,
        )
        self._first = parameter

    def weight(self, parameter: nn.Parameter) -> Tensor:
        whole: Tensor = safe_get_full_fp32_param(parameter) if self._partitioned else parameter
        return whole

    def gathered(self, parameters: Sequence[Tensor]) -> Any:
        """A context in which partitioned weights are whole, and changes to them last."""
        return deepspeed.zero.GatheredParameters(list(parameters), modifier_rank=0, enabled=self._partitioned)

    def release(self) -> None:
        """Drop whatever a pass has left gathered, which would otherwise outlive a change to the shares."""
        if self._partitioned:
            self._offload.empty_partition_cache()
            coordinator = self._offload.get_param_coordinator()
            if not coordinator.is_invalid_trace():
                coordinator._invalidate_trace()  # or it would prefetch by the order of calls that are not a step's

    def in_fp32(self, model: nn.Module) -> None:
        if not self._partitioned:
            return
        for parameter in model.parameters():
            share = getattr(parameter, "ds_tensor")  # noqa: B009
            share.data = share.data.float()

    def attach(self, engine: Any) -> None:
        self._engine = engine
        self._optimizer = engine.optimizer
        self._offload = getattr(engine.optimizer, "parameter_offload", engine.optimizer)
        if not self._partitioned:
            return

        # Each of the LM's layers is gathered whole: in one message, and for code that reads a part's weight without
        # calling it. DeepSpeed's leaf modules would do that too, but break when a layer runs twice in one pass.
        for layer in engine.module.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                for parameter in layer.parameters():
                    deepspeed.zero.register_external_parameter(layer, parameter)

    def detach(self) -> None:
        if self._engine is not None:
            self._engine.destroy()
        self._engine = self._optimizer = self._offload = self._first = None

    def gradient_norm(self) -> Any:
        return self._engine.get_global_grad_norm()

    def moment(self, parameter: nn.Parameter, name: str) -> Tensor:
        """One of Adam's moments, gathered from all ranks."""
        gathered: Tensor = safe_get_full_optimizer_state(parameter, name)
        return gathered

    def start_moments(self, names: Sequence[str], step: int) -> None:
        """Create Adam's state for this rank's shares. DeepSpeed would link only the first group's to its weights."""
        optimizer = self._optimizer
        if self._partitioned:
            shares = optimizer.fp32_partitioned_groups_flat
        else:
            shares = optimizer.single_partition_of_fp32_groups
        for share in shares:
            state = {name: torch.zeros_like(share) for name in names}
            optimizer.optimizer.state[share] = {"step": torch.tensor(float(step), device=share.device), **state}
        if not self._partitioned:
            optimizer._hp_optimizer_states_linked = False
            optimizer._lazy_init_hp_params_optimizer_state()

    def set_moment(self, parameter: nn.Parameter, name: str, value: Tensor) -> None:
        """Keep this rank's share of a whole moment."""
        if not self._partitioned:
            safe_set_full_optimizer_state(parameter, value, name)
            return
        # DeepSpeed's own setter fails where the ranks do not divide a weight evenly.
        rank = torch.distributed.get_rank()
        ranks = torch.distributed.get_world_size()
        padded = functional.pad(value.flatten(), (0, -value.numel() % ranks))
        share = padded.view(ranks, -1)[rank]
        deepspeed.utils.safe_set_local_optimizer_state(parameter, share, name)
