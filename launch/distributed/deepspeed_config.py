"""DeepSpeed's configuration: the user's own tuning, if any, under what the recipe decides."""

import json
import os
import re
from pathlib import Path
from typing import Any

from chartfuse.data.base.errors import InputError, first_line
from chartfuse.launch.settings import TrainSettings

BUCKET = 20_000_000
# What `accelerate launch` passes on from its flags and its file.
PASSED_ON = {
    "zero_optimization.stage": "ACCELERATE_DEEPSPEED_ZERO_STAGE",
    "zero_optimization.offload_optimizer.device": "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE",
    "zero_optimization.offload_param.device": "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE",
    "gradient_clipping": "ACCELERATE_GRADIENT_CLIPPING",
    "gradient_accumulation_steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
}
BATCH = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
PRECISION = ("fp16", "bf16", "amp", "torch_autocast")
# Sections that may stay as they are, because they change neither the batches nor the arithmetic.
HARMLESS = ("zero_optimization", "steps_per_print", "wall_clock_breakdown", "comms_logger", "memory_breakdown")


class DeepSpeedRequest:
    """What the launcher's flags, its file and a DeepSpeed file ask for. A value of `auto` is left to the recipe."""

    def __init__(self, settings: TrainSettings, ranks: int) -> None:
        self._settings = settings
        self._ranks = ranks
        file = os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE", "none")
        self._source = "`accelerate launch`" if file == "none" else file
        self._asked = {key: os.environ[name] for key, name in PASSED_ON.items() if name in os.environ}
        if file != "none":
            self._asked |= _read(Path(file))
        self._asked = {key: value for key, value in self._asked.items() if value not in ("auto", "none", None)}
        for key in (*BATCH, "zero_optimization.stage", "gradient_clipping"):
            if not re.fullmatch(r"\d+(\.\d*)?(e-?\d+)?", str(self._asked.get(key, 0))):
                self._refuse(key, "it must be a number, or auto")

    @property
    def bf16(self) -> bool:
        return bool(self._asked.get("bf16.enabled"))

    def config(self, trains: bool) -> dict[str, Any]:
        settings = self._settings
        stage: int | None = settings.zero_stage
        if stage is None:
            stage = int(self._asked.get("zero_optimization.stage", 2))
        self._agree("zero_optimization.stage", stage, "train.zero_stage")
        if trains:
            self._agree("gradient_clipping", settings.clip, "train.clip")
            self._check_batch()
            self._check_sections()

        return {
            # The loop deals the batches and says when to step, so DeepSpeed must not scale or count by these.
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": settings.clip,  # it clips at 1.0 unless told
            "zero_force_ds_cpu_optimizer": False,  # it takes minutes to compile, and few weights are trained
            "zero_optimization": self._zero_options(stage),
        }

    def _zero_options(self, stage: int) -> dict[str, Any]:
        """Our defaults, overridden by the user's `zero_optimization` section."""
        options: dict[str, Any] = {"reduce_bucket_size": BUCKET, "allgather_bucket_size": BUCKET}
        if stage == 3:  # by default it would keep a billion gathered weights for their next use
            options["stage3_max_reuse_distance"] = 0
        if self._settings.cpu_offload and stage > 0:
            options["offload_optimizer"] = {"device": "cpu"}
        if self._settings.cpu_offload and stage == 3:
            options["offload_param"] = {"device": "cpu"}

        for key, value in self._asked.items():
            section, *path = key.split(".")
            if section == "zero_optimization":
                place = options if len(path) == 1 else options.setdefault(path[0], {})
                place[path[-1]] = value
        return options | {"stage": stage}

    def _agree(self, key: str, value: float, setting: str) -> None:
        if float(self._asked.get(key, value)) != value:
            self._refuse(key, f"{setting}={value}. Make them agree")

    def _check_batch(self) -> None:
        total = self._asked.get("train_batch_size")
        micro = self._asked.get("train_micro_batch_size_per_gpu")
        accumulation = self._asked.get("gradient_accumulation_steps") or 1
        size = f"train.batch_size={self._settings.batch_size} is the whole batch, which is cut by train.token_budget"
        if total and int(total) != self._settings.batch_size:
            self._refuse("train_batch_size", f"{size}. Make them agree")
        if micro and int(micro) * int(accumulation) * self._ranks != self._settings.batch_size:
            self._refuse("train_micro_batch_size_per_gpu", f"{size}. Set it to auto")
        if not total and not micro and int(accumulation) != 1:
            self._refuse("gradient_accumulation_steps", f"{size}. Set it to 1 or auto")

    def _check_sections(self) -> None:
        for key, value in self._asked.items():
            section = key.partition(".")[0]
            if key == "bf16.enabled" and value and self._settings.precision == "fp32":
                self._refuse(key, "train.precision=fp32. Make them agree")
            elif section in PRECISION:
                if key.endswith(".enabled") and value and section != "bf16":
                    self._refuse(key, f"train.precision={self._settings.precision} decides that. Turn it off")
            elif section in ("optimizer", "scheduler"):
                if not key.endswith(".type") or (section == "optimizer" and value.lower() not in ("adam", "adamw")):
                    self._refuse(key, "train.lr, train.adapter_lr and train.warmup set up AdamW. Set it to auto")
            elif key.endswith(".device") and value != "cpu":
                self._refuse(key, "train.cpu_offload is the only offload that chartfuse has. Set it to cpu")
            elif section not in (*HARMLESS, *BATCH, "gradient_clipping", "zero_allow_untested_optimizer"):
                self._refuse(key, "chartfuse's loop does not use that section. Take it out")

    def _refuse(self, key: str, reason: str) -> None:
        raise InputError(f"{self._source} sets {key} to {self._asked[key]}, but {reason}.")


def _read(path: Path) -> dict[str, Any]:
    def leaves(content: dict[str, Any], prefix: str) -> dict[str, Any]:
        by_dotted_key: dict[str, Any] = {}
        for key, value in content.items():
            if isinstance(value, dict):
                by_dotted_key |= leaves(value, f"{prefix}{key}.")
            else:
                by_dotted_key[prefix + key] = value
        return by_dotted_key

    try:
        return leaves(json.loads(path.read_bytes()), "")
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"The DeepSpeed file {path} cannot be read as JSON: {first_line(error)}.") from error
