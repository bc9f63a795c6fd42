"""One process, DDP and DeepSpeed ZeRO behind one small surface. It is the only place where ranks talk."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import patch_environment
from torch import Tensor, distributed, nn

from chartfuse.data.batch import map_tensors
from chartfuse.data.errors import InputError
from chartfuse.launch.training.launcher import resolve_launch
from chartfuse.launch.training.settings import TrainSettings

T = TypeVar("T")
MOMENTS = ("exp_avg", "exp_avg_sq")
Weights = dict[str, Tensor]


class Engine:
    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        launch = resolve_launch(settings)
        self.zero_stage, self.precision = launch.zero_stage, launch.precision
        self.dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        AcceleratorState._reset_state(reset_partial_state=True)  # it keeps the first run's settings otherwise
        plugin = None
        if self.zero_stage:
            from chartfuse.launch.training import zero  # importing DeepSpeed takes seconds

            self._zero, plugin = zero, zero.plugin(self.zero_stage, settings)
        # Without the backend's name, each CPU rank believes that it is the only one.
        backend = "gloo" if launch.on_cpu and "LOCAL_RANK" in os.environ else None
        with patch_environment(ACCELERATE_USE_DEEPSPEED=str(bool(plugin)), ACCELERATE_GRADIENT_ACCUMULATION_STEPS="1"):
            self._accelerator = Accelerator(
                cpu=launch.on_cpu and not plugin,
                mixed_precision="no",  # the backbone casts for itself, and the towers stay in fp32
                deepspeed_plugin=plugin,
                kwargs_handlers=[InitProcessGroupKwargs(backend=backend)] if backend else [],
            )
        self.rank: int = self._accelerator.process_index
        self.ranks: int = self._accelerator.num_processes
        self.device: torch.device = self._accelerator.device
        if self.ranks != launch.ranks:
            raise InputError(f"{launch.ranks} processes were started, but Accelerate joined {self.ranks}.")
        # Waiting for the first rank to build features can outlast any timeout that suits a training step.
        self._patient = distributed.new_group(backend="gloo", timeout=timedelta(days=2)) if self.ranks > 1 else None

    def __str__(self) -> str:
        kind = f"DeepSpeed ZeRO-{self.zero_stage}" if self.zero_stage else "DDP" if self.ranks > 1 else "one process"
        return f"{self.ranks} rank{'s' * (self.ranks > 1)} on {self.device.type}, {kind}, {self.precision}"

    def from_first_rank(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank, and give every rank its result or its complaint."""
        if self.ranks == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except (InputError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, group=self._patient)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]  # type: ignore[no-any-return]

    def gather(self, item: T) -> list[T]:
        items = [item] * self.ranks
        if self.ranks > 1:
            distributed.all_gather_object(items, item, group=self._patient)
        return items

    def on_all_ranks(self, verdict: bool) -> bool:
        return all(self.gather(verdict))

    def total(self, values: Tensor) -> list[float]:
        if self.ranks > 1:
            distributed.all_reduce(values)
        return values.tolist()

    def to_device(self, batch: T) -> T:
        if self.device.type == "cpu":
            return batch
        return map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True), batch)

    def prepare(self, model: nn.Module, groups: list[dict[str, Any]] | None = None) -> None:
        """Take charge of the model, to train its parameter `groups` or, without them, to predict."""
        self.model = self._wrapped = model.to(self.device)
        self._trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        if groups:
            optimizer = torch.optim.AdamW(groups, eps=self._settings.adam_epsilon, fused=True)
            self._wrapped, self._optimizer = self._accelerator.prepare(model, optimizer)

    def predict(self, batch: object) -> Tensor:
        with torch.no_grad():
            outputs: Tensor = self.model.eval()(self.to_device(batch))
        return outputs

    def step(self, batches: Sequence[object], count: int, rate: float) -> Tensor:
        """One optimizer step on this rank's share of a global batch of `count`. Returns its share of the mean loss."""
        self._wrapped.train()
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate
        total = torch.zeros((), device=self.device)
        for number, batch in enumerate(batches, 1):
            last = self._accelerator.sync_gradients = number == len(batches)
            with nullcontext() if last or self.zero_stage else self._accelerator.no_sync(self._wrapped):
                anchor = self._anchor()
                loss = self._wrapped(self.to_device(batch)) / count
                self._accelerator.backward(loss * self.ranks + anchor)  # ranks average their gradients
            total += loss.detach()
        if not self.zero_stage:  # DeepSpeed has clipped and stepped in the last backward pass
            for parameter in self._trained.values():
                if parameter.grad is None:  # an unused weight decays here as it does with several ranks
                    parameter.grad = torch.zeros_like(parameter)
            if self._settings.clip:
                nn.utils.clip_grad_norm_(self._trained.values(), self._settings.clip, foreach=True)
            self._optimizer.step()
            self._optimizer.zero_grad()
        return total

    def weights(self) -> Weights:
        """A copy of the trained weights. All ranks must call it."""
        return {name: parameter.detach().to("cpu", copy=True) for name, parameter in self._trained.items()}

    def assign(self, weights: Weights) -> None:
        """Put in other weights, to predict with."""
        for name, parameter in self._trained.items():
            parameter.data.copy_(weights[name])

    def moments(self) -> Weights:
        """Adam's state, in a form that any layout can resume from. All ranks must call it."""
        return {
            f"{key}/{name}": (
                self._zero.moment(parameter, key) if self.zero_stage else self._optimizer.state[parameter][key]
            ).to("cpu", copy=True)
            for name, parameter in self._trained.items()
            for key in MOMENTS
        }

    def start_from(self, step: int, moments: Weights) -> None:
        """Set Adam's state as it was after `step`. At step 0 there are no moments."""
        if self.zero_stage:
            self._zero.start_moments(self._wrapped, MOMENTS, step)
        for name, parameter in self._trained.items() if step else ():
            values = {key: moments[f"{key}/{name}"].to(self.device, copy=True) for key in MOMENTS}
            if self.zero_stage:
                for key, value in values.items():
                    self._zero.set_moment(parameter, key, value)
            else:
                self._optimizer.state[parameter] = {"step": torch.tensor(float(step), device=self.device), **values}

    def _anchor(self) -> Tensor | float:
        """A zero that depends on every weight. Built before the forward pass, it fixes the order of the gradients.

        ZeRO-2 silently mixes gradients up if ranks produce them in different orders, as routed experts would.
        """
        if self.ranks == 1:
            return 0.0
        return 0 * torch.stack([parameter.sum() for parameter in self._trained.values()]).sum()
