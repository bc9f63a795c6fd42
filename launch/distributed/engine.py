"""A model's steps and predictions, the same in one process, under DDP and under DeepSpeed ZeRO."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import patch_environment
from torch import Tensor, nn

from chartfuse.data.base.errors import InputError
from chartfuse.data.batching.batch import map_tensors
from chartfuse.fusion.devices import ActivationBytes, device_name, has_bf16, is_gpu, set_up_gpu
from chartfuse.launch.distributed.launcher import resolve_launch
from chartfuse.launch.distributed.memory import Budget, free_memory, peak_memory
from chartfuse.launch.distributed.ranks import Ranks
from chartfuse.launch.settings import TrainSettings

if TYPE_CHECKING:
    from chartfuse.launch.distributed.zero import Zero

BETAS = (0.9, 0.999)
MOMENTS = ("exp_avg", "exp_avg_sq")
Weights = dict[str, Tensor]
# The launcher's wishes are in the DeepSpeed configuration by now, and Accelerate must not apply them again.
ALREADY_READ = {
    "ACCELERATE_CONFIG_DS_FIELDS": "",
    "ACCELERATE_GRADIENT_ACCUMULATION_STEPS": "1",
    "ACCELERATE_GRADIENT_CLIPPING": "auto",
}


class Engine:
    def __init__(self, settings: TrainSettings, trains: bool = True) -> None:
        self._settings = settings
        launch = resolve_launch(settings, trains)
        self.zero_stage = launch.zero_stage
        on_cpu = launch.device.type == "cpu"  # this chooses the libraries' backends; all else asks `is_gpu`
        AcceleratorState._reset_state(reset_partial_state=True)  # it keeps the first run's settings otherwise
        self._zero = _load_zero(launch.deepspeed, on_cpu) if self.zero_stage else None
        self._accelerator = _start_accelerator(self._zero, on_cpu)

        self.shares = self._zero if self.zero_stage == 3 else None
        self.budget = Budget.without_lm(settings)
        self.compiled = False
        """If so, scoring still runs uncompiled, as `predict` will."""
        self.device: torch.device = self._accelerator.device
        if is_gpu(self.device):
            set_up_gpu(self.device)
        self.precision = launch.precision or ("bf16" if has_bf16(self.device) else "fp32")
        self.dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32

        joined = self._accelerator.num_processes
        if joined != launch.ranks:
            raise InputError(f"{launch.ranks} processes were started, but Accelerate joined {joined}.")
        self.ranks = Ranks(self._accelerator.process_index, joined)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __str__(self) -> str:
        if self.ranks.count > 1:
            ranks = f"{self.ranks.count} ranks"
            layout = "DDP"
        else:
            ranks = "1 rank"
            layout = "one process"
        if self.zero_stage:
            layout = f"DeepSpeed ZeRO-{self.zero_stage}"
        return f"{ranks} on {self.device.type}, {layout}, {self.precision}"

    @property
    def hardware(self) -> str:
        return f"{self} ({device_name(self.device)}, {torch.get_num_threads()} threads a rank)"

    def pinned[T](self, batch: T) -> T:
        """Done while the step before runs, it lets the copy to a GPU overlap with work."""
        if not is_gpu(self.device):
            return batch
        with torch.cuda.device(self.device):  # a new thread would otherwise start CUDA on the first GPU
            return map_tensors(Tensor.pin_memory, batch)

    def to_device[T](self, batch: T) -> T:
        if not is_gpu(self.device):
            return batch
        return map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True), batch)

    def prepare(self, model: nn.Module, groups: list[dict[str, Any]] | None = None) -> None:
        """Take charge of the model, to train its parameter `groups` or, without them, to predict."""
        self.model = self._wrapped = model.to(self.device)
        self._trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        if not any(True for _ in model.parameters()):  # there is nothing to partition
            self._zero = None
            self.zero_stage = 0
        if self._zero:
            self._zero.size_for(model)
        if groups:
            optimizer = torch.optim.AdamW(groups, betas=BETAS, eps=self._settings.adam_epsilon, fused=True)
            self._wrapped, self._optimizer = self._accelerator.prepare(model, optimizer)
        elif self.zero_stage == 3:
            self._wrapped = self._accelerator.prepare(model)
        if self._zero and self._wrapped is not model:
            self._zero.attach(self._wrapped)

    def release(self) -> None:
        """Let go of the model, which DeepSpeed's hooks would otherwise keep until the process ends."""
        if not hasattr(self, "model"):
            return
        if self._zero:
            self._zero.detach()
        self._accelerator.free_memory()
        for name in ("model", "_wrapped", "_trained", "_optimizer"):
            vars(self).pop(name, None)
        gc.collect()
        if is_gpu(self.device):
            torch.cuda.empty_cache()

    @contextmanager
    def scoring(self) -> Iterator[None]:
        self.model.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager") if self.compiled else nullcontext():
            yield

    def predict(self, batch: object, **options: object) -> Tensor:
        model = self._wrapped if self.zero_stage == 3 else self.model
        with self.scoring():
            outputs: Tensor = model(self.to_device(batch), **options)
        return outputs

    def step(self, batches: Sequence[object], count: int, towers_rate: float, lora_rate: float) -> Tensor:
        """One optimizer step on this rank's share of a global batch of `count`. Returns its share of the mean loss.

        The rates are shares of `train.lr` and `train.adapter_lr`.
        """
        self._wrapped.train()
        for group in self._optimizer.param_groups:
            group["lr"] = self._settings.adapter_lr * lora_rate if group["in_lm"] else self._settings.lr * towers_rate

        total = torch.zeros((), device=self.device)
        for number, batch in enumerate(batches, 1):
            is_last = number == len(batches)
            self._accelerator.sync_gradients = is_last
            with nullcontext() if is_last or self.zero_stage else self._accelerator.no_sync(self._wrapped):
                anchor = self._anchor()
                loss = self._wrapped(self.to_device(batch)) / count
                self._accelerator.backward(loss * self.ranks.count + anchor)  # ranks average their gradients
            total += loss.detach()

        if not self.zero_stage:  # DeepSpeed has clipped and stepped in the last backward pass
            self._clip_and_step()
        return total

    def _clip_and_step(self) -> None:
        gradients = []
        for parameter in self._trained.values():
            if parameter.grad is None:  # an unused weight decays here as it does with several ranks
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        self._gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self._settings.clip:
            nn.utils.clip_grads_with_norm_(
                self._trained.values(), self._settings.clip, self._gradient_norm, foreach=True
            )
        self._optimizer.step()
        self._optimizer.zero_grad()

    def gradient_norm(self) -> float:
        """The last step's, before clipping."""
        return float(self._zero.gradient_norm() if self._zero else self._gradient_norm)

    def weights(self) -> Weights:
        """A copy of the trained weights. All ranks must call it."""
        return {
            name: (self._zero.weight(parameter) if self._zero else parameter).detach().to("cpu", copy=True)
            for name, parameter in self._trained.items()
        }

    def assign(self, weights: Weights) -> None:
        """Put in other weights, to predict with."""
        self.settle()
        with self._zero.gathered(list(self._trained.values())) if self._zero else nullcontext():
            for name, parameter in self._trained.items():
                parameter.data.copy_(weights[name])

    def settle(self) -> None:
        """Follows any use of the model but a training step or a prediction."""
        if self._zero:
            self._zero.release()

    def in_fp32(self, module: nn.Module) -> None:
        self.settle()
        if self._zero:
            self._zero.in_fp32(module)

    def moments(self) -> Weights:
        """Adam's state, in a form that any layout can resume from. All ranks must call it."""
        return {
            f"{key}/{name}": self._moment(parameter, key).to("cpu", copy=True)
            for name, parameter in self._trained.items()
            for key in MOMENTS
        }

    def _moment(self, parameter: nn.Parameter, key: str) -> Tensor:
        if self._zero:
            return self._zero.moment(parameter, key)
        moment: Tensor = self._optimizer.state[parameter][key]
        return moment

    def start_from(self, step: int, moments: Weights) -> None:
        """Set Adam's state as it was after `step`. At step 0 there are no moments."""
        if self._zero:
            self._zero.start_moments(MOMENTS, step)
        elif hasattr(self, "_optimizer"):
            self._optimizer.state.clear()
        if not step:
            return
        for name, parameter in self._trained.items():
            values = {key: moments[f"{key}/{name}"].to(self.device, copy=True) for key in MOMENTS}
            if self._zero:
                for key, value in values.items():
                    self._zero.set_moment(parameter, key, value)
            else:
                self._optimizer.state[parameter] = {"step": torch.tensor(float(step), device=self.device), **values}

    def fit_budget(self, per_token: ActivationBytes) -> None:
        """All ranks follow the one with the least free memory."""
        free = min(self.ranks.gather(free_memory(self.device)))
        self.budget = Budget.fit(self._settings, per_token, free, is_gpu(self.device))

    def peak_memory(self) -> int:
        return peak_memory(self.device)

    def _anchor(self) -> Tensor | float:
        """A zero that depends on every weight. Built before the forward pass, it fixes the order of the gradients.

        ZeRO-2 silently mixes gradients up if ranks produce them in different orders, as routed experts would.
        """
        if self.ranks.count == 1 or self.zero_stage == 3:
            return 0.0
        return 0 * torch.stack([parameter.sum() for parameter in self._trained.values()]).sum()


def _start_accelerator(zero: Zero | None, on_cpu: bool) -> Accelerator:
    handlers = [DistributedDataParallelKwargs(broadcast_buffers=False)]  # no step changes them
    if on_cpu and "LOCAL_RANK" in os.environ:
        # Without the backend's name, each CPU rank believes that it is the only one.
        handlers.append(InitProcessGroupKwargs(backend="gloo"))
    with patch_environment(**ALREADY_READ, ACCELERATE_USE_DEEPSPEED=str(bool(zero))):
        accelerator = Accelerator(
            cpu=on_cpu and not zero,
            mixed_precision="no",  # the backbone casts for itself, and the towers stay in fp32
            deepspeed_plugin=zero.plugin() if zero else None,
            kwargs_handlers=handlers,
        )
    if zero:
        zero.started()
    return accelerator


def _load_zero(config: dict[str, Any], on_cpu: bool) -> Zero:
    if on_cpu:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    from chartfuse.launch.distributed.zero import Zero  # importing DeepSpeed takes seconds

    with patch_environment(**ALREADY_READ):
        return Zero(config, on_cpu)
