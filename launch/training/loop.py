"""The one training loop: restore, then step, validate and save until the schedule ends."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from chartfuse.data.base.console import progress, say
from chartfuse.data.base.errors import InputError, StoppedError
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.threads import ahead
from chartfuse.fusion.text.backbone import in_lm
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.runs.checkpoints import Checkpoint
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.settings import TrainSettings
from chartfuse.launch.training.objective import Counted, Job
from chartfuse.launch.training.schedule import Schedule

type Log = Callable[[dict[str, Any]], None]

MOST_DECAY = 5.0
"""Adam moves a weight by at most the learning rate in a step, so a decay of d holds every weight under 1/d.
With much more, as few steps in an epoch would give, no signal passes the towers and the network learns a constant."""
TOKEN_DECAY_EPOCHS = 0.25
"""A token feature forgets within this long what only one note has taught it. Otherwise it learns the notes by heart."""


class Loop:
    def __init__(
        self,
        frozen_job: Job,
        lora_job: Job,
        schedule: Schedule,
        engine: Engine,
        settings: TrainSettings,
        run: RunFolder,
        state: Checkpoint,
        stop: StopWish,
    ) -> None:
        self._frozen_job = frozen_job
        self._lora_job = lora_job
        self._schedule = schedule
        self._engine = engine
        self._settings = settings
        self._run = run
        self._state = state
        self._stop = stop
        self._steps = schedule.last_step
        self._saved_at = self._stepped_at = time.monotonic()
        self._began = self._saved_at - state.progress.seconds

    def fit(self, log: Log) -> Weights:
        """Train, and return the weights that scored best on validation or, where the folds chose a step, the last."""
        settings = self._settings
        steps_done = self._state.progress.step
        if self._schedule.chosen_step is not None:
            self._update(best_step=self._steps)
        elif settings.init and not steps_done:
            self._validate(0)  # the weights that it starts from stay, unless later ones score better
        with progress("training", self._steps, "step", initial=steps_done) as bar:
            remaining = range(steps_done, self._steps)
            for step, (samples, batches) in enumerate(ahead(map(self._fetch, remaining)), steps_done + 1):
                if self._out_of_patience:
                    break
                if step > 1 and self._schedule.in_stage(step) == 1:
                    say(f"LoRA trains from step {step:,} on.")
                    self._engine.start_from(0, {})  # Adam would take LoRA's idle steps for ones with small gradients
                line, overdue, stop = self._step(step, samples, batches)
                if self._schedule.validates(step):
                    line["validation"] = self._validate(step)
                log(line)

                due = settings.checkpoint_steps and step % settings.checkpoint_steps == 0
                if due or overdue or stop or step == self._steps or self._out_of_patience:
                    self.save()
                if stop:
                    raise StoppedError(f"Saved and stopped at step {step:,}. The same command resumes the run.")

                speed = f", {line['tokens_per_second']:,} tokens/s" if "tokens_per_second" in line else ""
                bar.set_postfix_str(f"loss {line['loss']:.3f}{speed}", refresh=False)
                bar.update()
                self._stepped_at = time.monotonic()
        if self._state.progress.step < self._steps:
            say(f"Stopped early: no better score in {settings.patience} validations.")
        return self._state.best or self._engine.weights()

    def _job(self, step: int) -> Job:
        return self._frozen_job if self._schedule.is_frozen(step) else self._lora_job

    def _fetch(self, steps_done: int) -> tuple[Array, list[Counted]]:
        job = self._job(steps_done + 1)
        samples = job.order.batch(steps_done)
        return samples, job.micro_batches(samples, steps_done, self._engine)

    def _step(self, step: int, samples: Array, batches: Sequence[Counted]) -> tuple[dict[str, Any], bool, bool]:
        """The step's line for the log, and whether any rank finds a checkpoint overdue or wishes to stop."""
        settings = self._settings
        engine = self._engine
        started = time.monotonic()
        towers_rate, lora_rate = self._schedule.rates(step)
        loss_share = engine.step(batches, self._job(step).count(samples), towers_rate, lora_rate)

        # One message carries all that the ranks must agree on.
        is_overdue = engine.ranks.is_first and started - self._saved_at > 60 * settings.checkpoint_minutes
        token_counts = [sum(counts) for counts in zip(*(batch.tokens for batch in batches), strict=True)]
        message = torch.cat([loss_share[None], loss_share.new_tensor([is_overdue, self._stop.is_made, *token_counts])])
        loss, overdue_ranks, stopping_ranks, tokens, computed_tokens = engine.ranks.sum(message)
        if not math.isfinite(loss):
            raise InputError(f"The loss is {loss} at step {step}. Lower train.lr and train.adapter_lr.")

        now = time.monotonic()
        step_seconds = now - self._stepped_at
        self._update(step=step, frozen_steps=min(step, self._schedule.frozen_steps), seconds=now - self._began)
        line = {
            "step": step,
            "loss": loss,
            "gradient_norm": engine.gradient_norm(),
            "rate": self._schedule.rate(step),
            "lr": towers_rate * settings.lr,
            "adapter_lr": lora_rate * settings.adapter_lr,
            "seconds": round(now - self._began, 3),
        }
        if tokens:
            line["tokens_per_second"] = int(tokens / step_seconds)
            line["tokens_saved"] = round(1 - computed_tokens / tokens, 4)
        line["waiting_for_data"] = round((started - self._stepped_at) / step_seconds, 4)
        line["peak_memory_gb"] = round(engine.peak_memory() / 1e9, 3)
        return line, overdue_ranks > 0, stopping_ranks > 0

    def _validate(self, step: int) -> dict[str, float]:
        name, score = self._job(step).validate()
        before = self._state.progress
        message = f"Step {step:,} of {self._steps:,}: validation {name} {score:.4f}"
        if before.best_score is None or score > before.best_score:
            message += " (best so far)"
            self._state.best = self._engine.weights()
            self._update(best_step=step, best_score=score, validations_since_best=0)
        elif not self._schedule.awaits_lora(step):
            self._update(validations_since_best=before.validations_since_best + 1)
        say(message)
        return {name: score}

    def save(self) -> None:
        state = self._state
        snapshot = Checkpoint(state.progress, self._engine.weights(), self._engine.moments(), state.best, state.buffers)
        self._engine.ranks.from_first(lambda: self._run.save(snapshot))
        self._saved_at = time.monotonic()

    def _update(self, **changes: object) -> None:
        self._state.progress = self._state.progress.model_copy(update=changes)

    @property
    def _out_of_patience(self) -> bool:
        return self._state.progress.validations_since_best >= (self._settings.patience or math.inf)


def parameter_groups(model: nn.Module, settings: TrainSettings, steps_per_epoch: int) -> list[dict[str, Any]]:
    def decay_within(epochs: float) -> float:
        return 1 / max(epochs * steps_per_epoch, 20) / settings.lr

    groups: dict[tuple[bool, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if settings.init or in_lm(name) or parameter.dim() < 2:  # decay would erase what was learned before
            decay = 0.0
        elif "token_features" in name:
            decay = decay_within(TOKEN_DECAY_EPOCHS)
        else:
            decay = min(decay_within(settings.decay_epochs or math.inf), MOST_DECAY)
        groups.setdefault((in_lm(name), decay), []).append(parameter)
    return [
        {"params": parameters, "in_lm": is_lora, "weight_decay": decay}
        for (is_lora, decay), parameters in groups.items()
    ]
