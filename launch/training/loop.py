"""The one training loop: restore, then step, validate and save until the schedule ends."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from chartfuse.data.console import progress, say
from chartfuse.data.errors import InputError
from chartfuse.data.order import MicroBatch, TrainingOrder, deal
from chartfuse.data.ragged import Array
from chartfuse.data.threads import ahead
from chartfuse.launch.training.checkpoints import Checkpoint
from chartfuse.launch.training.engine import Engine, Weights
from chartfuse.launch.training.run_folder import RunFolder
from chartfuse.launch.training.settings import TrainSettings


@dataclass(frozen=True)
class Job:
    """What the loop needs to know of the thing that it trains."""

    order: TrainingOrder
    tokens: Array
    """Each sample's cost."""
    collate: Callable[[MicroBatch, int], object]
    validate: Callable[[], tuple[str, float]]
    """The name and value of the score that chooses the checkpoint. Higher is better."""


class Loop:
    def __init__(self, job: Job, engine: Engine, settings: TrainSettings, run: RunFolder, state: Checkpoint) -> None:
        self._job, self._engine, self._settings, self._run, self._state = job, engine, settings, run, state
        self._steps = settings.max_steps or settings.epochs * job.order.steps_per_epoch
        self._saved_at = time.monotonic()
        self._began = self._saved_at - state.progress.seconds

    def fit(self) -> Weights:
        """Train, and return the weights that scored best on validation."""
        settings, engine, first = self._settings, self._engine, self._state.progress.step
        with progress("training", self._steps, "step", initial=first) as bar, self._run.log(first) as log:
            for step, (samples, batches) in enumerate(ahead(map(self._fetch, range(first, self._steps))), first + 1):
                if self._out_of_patience:
                    break
                started, rate = time.monotonic(), schedule(step, self._steps, settings.warmup)
                share = engine.step(batches, len(samples), rate)
                overdue = engine.rank == 0 and started - self._saved_at > 60 * settings.checkpoint_minutes
                loss, overdue_somewhere = engine.total(torch.stack([share, share.new_tensor(overdue)]))
                if not math.isfinite(loss):
                    raise InputError(f"The loss is {loss} at step {step}. Lower train.lr and train.adapter_lr.")
                speed = int(self._job.tokens[samples].sum() / (time.monotonic() - started))
                self._update(step=step, seconds=time.monotonic() - self._began)
                line = {"step": step, "loss": loss, "lr": rate * settings.lr, "tokens_per_second": speed}
                if step % (settings.validate_steps or self._job.order.steps_per_epoch) == 0 or step == self._steps:
                    line["validation"] = self._validate(step)
                log(line | {"seconds": round(self._state.progress.seconds, 3)})
                due = settings.checkpoint_steps and step % settings.checkpoint_steps == 0
                if due or overdue_somewhere or step == self._steps or self._out_of_patience:
                    self._save()
                bar.set_postfix_str(f"loss {loss:.3f}" + f", {speed:,} tokens/s" * (speed > 0), refresh=False)
                bar.update()
        if self._out_of_patience:
            say(f"Stopped early: no better score in {settings.patience} validations.")
        return self._state.best or engine.weights()

    def _fetch(self, steps_done: int) -> tuple[Array, list[object]]:
        samples = self._job.order.batch(steps_done)
        hand = deal(samples, self._job.tokens, self._engine.ranks, self._settings.token_budget)[self._engine.rank]
        return samples, [self._job.collate(micro, steps_done) for micro in hand]

    def _validate(self, step: int) -> Any:
        name, score = self._job.validate()
        before = self._state.progress
        if better := before.best_score is None or score > before.best_score:
            self._state.best = self._engine.weights()
            self._update(best_step=step, best_score=score, validations_since_best=0)
        else:
            self._update(validations_since_best=before.validations_since_best + 1)
        say(f"Step {step:,} of {self._steps:,}: validation {name} {score:.4f}{' (best so far)' * better}")
        return {name: score}

    def _save(self) -> None:
        state = self._state
        snapshot = Checkpoint(state.progress, self._engine.weights(), self._engine.moments(), state.best, state.buffers)
        self._engine.from_first_rank(lambda: snapshot.save(self._run.checkpoints))
        self._saved_at = time.monotonic()

    def _update(self, **changes: object) -> None:
        self._state.progress = self._state.progress.model_copy(update=changes)

    @property
    def _out_of_patience(self) -> bool:
        return self._state.progress.validations_since_best >= (self._settings.patience or math.inf)


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate at a step, counted from 1."""
    rising = max(round(steps * warmup), 1)
    return min(step / rising, (steps + 1 - step) / (steps + 1 - rising))


def parameter_groups(model: nn.Module, settings: TrainSettings, steps_per_epoch: int) -> list[dict[str, Any]]:
    decay = 1 / max((settings.decay_epochs or math.inf) * steps_per_epoch, 20) / settings.lr
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            key = (settings.adapter_lr, 0) if "lora_" in name else (settings.lr, decay * (parameter.dim() > 1))
            groups.setdefault(key, []).append(parameter)
    return [
        {"params": parameters, "lr": rate, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
