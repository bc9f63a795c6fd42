"""A run's steps, in two stages: first the towers learn on a frozen LM, and then LoRA learns with them."""

import math
from dataclasses import dataclass, replace
from typing import Self

from chartfuse.launch.runs.checkpoints import Progress
from chartfuse.launch.settings import TrainSettings

LEAST_TOWERS_RATE = 0.1
"""Beside LoRA, the towers' rate is cut to LoRA's share of the steps, or to this. At their full rate, towers that are
already trained would lose more than LoRA adds."""


@dataclass(frozen=True)
class Schedule:
    """Steps are counted from 1. Either stage may have none."""

    steps: int
    frozen_steps: int
    warmup: float
    validate_steps: int
    peak: float = 1
    """The share of `train.lr` and `train.adapter_lr` to which the rates rise."""
    chosen_step: int | None = None
    """Where a training without a validation split ends. Its weights are those of that step."""

    @classmethod
    def of(cls, settings: TrainSettings, steps_per_epoch: int, lora_share: float, done: Progress) -> Self:
        """A run that is made longer after LoRA has started gives all of its further steps to LoRA."""
        steps = settings.steps(steps_per_epoch)
        frozen_steps = max(steps - math.ceil(round(lora_share * steps, 9)), done.step)
        if lora_share and done.step > done.frozen_steps:
            frozen_steps = done.frozen_steps
        validate_steps = settings.validate_steps or settings.validate_epochs * steps_per_epoch
        return cls(steps, frozen_steps, settings.warmup, validate_steps, settings.init_rate if settings.init else 1)

    @property
    def lora_steps(self) -> int:
        return self.steps - self.frozen_steps

    @property
    def last_step(self) -> int:
        return self.steps if self.chosen_step is None else self.chosen_step

    def place(self, step: int) -> float:
        """From 0 to 1 over the frozen steps, and from 1 to 2 over LoRA's, however many there are."""
        if self.is_frozen(step):
            return step / max(self.frozen_steps, 1)
        return 1 + self.in_stage(step) / self.lora_steps

    def ending_at(self, place: float, steps_done: int) -> Self:
        step = math.ceil(round(min(place, 1) * self.frozen_steps + max(place - 1, 0) * self.lora_steps, 9))
        return replace(self, chosen_step=max(step, steps_done))

    def is_frozen(self, step: int) -> bool:
        return step <= self.frozen_steps

    def awaits_lora(self, step: int) -> bool:
        return self.is_frozen(step) and self.lora_steps > 0

    def in_stage(self, step: int) -> int:
        """The step's number within its stage."""
        return step if self.is_frozen(step) else step - self.frozen_steps

    def rate(self, step: int) -> float:
        """The share of the peak learning rates. It rises and falls in each stage."""
        stage_steps = self.frozen_steps if self.is_frozen(step) else self.lora_steps
        place = self.in_stage(step)
        rising = max(round(stage_steps * self.warmup), 1)
        return min(place / rising, (stage_steps + 1 - place) / (stage_steps + 1 - rising))

    def rates(self, step: int) -> tuple[float, float]:
        """The towers' share of their peak rate, and LoRA's."""
        rate = self.peak * self.rate(step)
        if self.is_frozen(step):
            return rate, 0
        return max(self.lora_steps / self.steps, LEAST_TOWERS_RATE) * rate, rate

    def validates(self, step: int) -> bool:
        if self.chosen_step is not None:
            return False
        return self.in_stage(step) % self.validate_steps == 0 or step in (self.frozen_steps, self.steps)
