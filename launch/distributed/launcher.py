"""What `accelerate launch` was asked for, held against the recipe. A conflict between them is an error."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import psutil
import torch
from accelerate.commands.config.config_args import default_config_file, load_config_from_file
from accelerate.commands.launch import launch_command_parser

from chartfuse.data.base.errors import InputError
from chartfuse.launch.distributed.deepspeed_config import DeepSpeedRequest
from chartfuse.launch.settings import TrainSettings

Precision = Literal["fp32", "bf16"]


@dataclass(frozen=True)
class Launch:
    ranks: int
    zero_stage: int
    deepspeed: dict[str, Any]
    precision: Precision | None
    """None leaves it to the hardware."""
    device: torch.device
    """Its kind. Accelerate gives each rank its own."""


def resolve_launch(settings: TrainSettings, trains: bool) -> Launch:
    ranks = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if ranks == 1 and (asked := _processes_asked_for()) > 1:
        raise InputError(
            f"`accelerate launch` was asked for {asked} processes and started one. "
            "Add --use_deepspeed or --multi_gpu, also on CPU, and leave out --cpu."
        )
    if any(os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true" for name in ("FSDP", "MEGATRON_LM")):
        raise InputError("`accelerate launch` asks for FSDP or Megatron-LM. Use --use_deepspeed or --multi_gpu.")

    on_cpu = not torch.cuda.is_available() or _is_set("ACCELERATE_USE_CPU")
    device = torch.device("cpu" if on_cpu else "cuda")
    request = _deepspeed(settings, ranks)
    config = request.config(trains) if request else {}
    stage = config["zero_optimization"]["stage"] if request else 0
    if settings.cpu_offload and not stage:
        raise InputError("train.cpu_offload needs ZeRO. Use `accelerate launch --use_deepspeed` and train.zero_stage.")
    return Launch(ranks, stage, config, _precision(settings, bool(request and request.bf16)), device)


def _deepspeed(settings: TrainSettings, ranks: int) -> DeepSpeedRequest | None:
    if _is_set("ACCELERATE_USE_DEEPSPEED") and "LOCAL_RANK" in os.environ:
        return DeepSpeedRequest(settings, ranks)
    if settings.zero_stage:
        raise InputError(
            f"train.zero_stage={settings.zero_stage} needs DeepSpeed. Start it as "
            "`accelerate launch --use_deepspeed --num_processes N -m chartfuse ...`, or set train.zero_stage=0."
        )
    return None


def _precision(settings: TrainSettings, bf16: bool) -> Precision | None:
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked != "no" and (asked != "bf16" or settings.precision == "fp32"):
        raise InputError(
            f"`accelerate launch` asks for mixed precision {asked}, but train.precision={settings.precision}. "
            "chartfuse trains in fp32 or bf16: pass --mixed_precision no."
        )
    if settings.precision != "auto":
        return settings.precision
    return "bf16" if bf16 or asked == "bf16" else None


def _processes_asked_for() -> int:
    """On CPU the launcher may start one process whatever it was asked, and leaves no sign but its command line."""
    parent = psutil.Process().parent()
    words = parent.cmdline() if parent and "ACCELERATE_MIXED_PRECISION" in os.environ else []
    launches = [n for n, word in enumerate(words[:4]) if word.endswith(("launch", "launch.py"))]
    if not launches:
        return 1
    arguments, _ = launch_command_parser().parse_known_args(words[launches[0] + 1 :])
    if arguments.num_processes is None and (arguments.config_file or os.path.isfile(default_config_file)):  # noqa: PTH113
        return int(load_config_from_file(arguments.config_file).num_processes)
    return int(arguments.num_processes or 1)


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true", "yes")
