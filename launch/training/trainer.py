"""The trainer: restore, fit and score an objective on the job's devices."""

from collections import Counter
from collections.abc import Callable
from signal import SIGINT, SIGTERM
from typing import Any

from torch import nn

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.text.backbone import in_lm
from chartfuse.fusion.text.probe import try_compiling
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.memory import weight_count
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import fitted_buffers, probe
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.checkpoints import Checkpoint, newest_whole
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import load_weights
from chartfuse.launch.training.advice import wasteful_settings
from chartfuse.launch.training.loop import Loop, parameter_groups
from chartfuse.launch.training.objective import Job, Objective
from chartfuse.launch.training.schedule import Schedule
from chartfuse.launch.training.trackers import tracking

type Watch = Callable[[], None]
"""Runs on the first rank after each validation is logged, and may end the run by raising `StoppedError`."""


class Trainer:
    def __init__(self, objective: Objective, inputs: Inputs, engine: Engine, run: RunFolder, stop: StopWish) -> None:
        self.objective = objective
        self.recipe = inputs.recipe
        self.engine = engine
        self.run = run
        self.stop = stop
        self._fingerprints = inputs.fingerprints

    @property
    def has_weights_to_train(self) -> bool:
        return any(parameter.requires_grad for parameter in self.objective.model.parameters())

    def fit(self, watch: Watch | None = None, place: float | None = None) -> None:
        """Train or resume, and leave the scores so far in the run's folder.

        With a `place` in the schedule, it trains up to there, and validates nothing.
        """
        ranks = self.engine.ranks
        state = self.restore()
        schedule = self.schedule(state)
        if place is not None:
            schedule = schedule.ending_at(place, state.progress.step)
        with self.stop.on(SIGINT, SIGTERM):
            lora_job = self.objective.job()
            frozen_job = self.frozen_job(state) or lora_job
            for advice in self.advice(lora_job if schedule.lora_steps else frozen_job):
                say(advice)
            ranks.from_first(lambda: self.run.begin(self.recipe, self._fingerprints))
            with self.run.log(state.progress.step) as write, tracking(self.recipe) as track:

                def log(line: dict[str, Any]) -> None:
                    write(line)
                    track(line)
                    if watch and "validation" in line:
                        ranks.from_first(watch)

                loop = self.loop(frozen_job, lora_job, schedule, state)
                best = loop.fit(log) if self.has_weights_to_train else {}
            lm_changed = not schedule.is_frozen(state.progress.best_step)
            if schedule.lora_steps and not lm_changed:
                say("LoRA gave no better validation score, so the model keeps the LM as it was.")
            metrics = self.objective.finish(best, lm_changed, self.run, self.stop)
            metrics["training"] = {"steps": state.progress.step, "best_step": state.progress.best_step}
            if self.recipe.split.fold:
                metrics["training"]["best_place"] = schedule.place(state.progress.best_step)
            ranks.from_first(lambda: self.run.keep_scores(metrics))

    def restore(self) -> Checkpoint:
        """Hand the model to the engine, with the newest checkpoint's state if there is one."""
        engine = self.engine
        objective = self.objective
        steps_per_epoch = objective.job().order.steps_per_epoch
        if self.has_weights_to_train:
            say(f"Trainable parameters: {_parameter_counts(objective.model)}.")

        path = engine.ranks.from_first(lambda: newest_whole(self.run.checkpoints))
        state = Checkpoint.load(path) if path else Checkpoint()
        if state.progress.step > self.recipe.train.steps(steps_per_epoch):
            raise InputError(
                f"{self.run.path} has already taken {state.progress.step:,} steps. "
                "train.epochs and train.max_steps may grow, but not shrink."
            )
        if path:
            say(f"Resuming from step {state.progress.step:,}.")
            load_weights(objective.model, state.weights | state.buffers, path)

        engine.prepare(objective.model, parameter_groups(objective.model, self.recipe.train, steps_per_epoch))
        probe(objective.lm, objective.chunk_tokens, engine)
        engine.start_from(self.schedule(state).in_stage(state.progress.step), state.moments)
        objective.initialise(resumed=bool(path))
        self._compile()
        return Checkpoint(state.progress, best=state.best, buffers=fitted_buffers(objective.model))

    def schedule(self, state: Checkpoint) -> Schedule:
        steps_per_epoch = self.objective.job().order.steps_per_epoch
        return Schedule.of(self.recipe.train, steps_per_epoch, self.objective.lora_share, state.progress)

    def frozen_job(self, state: Checkpoint) -> Job | None:
        """The job for the steps with the LM frozen, if any are left. The LM first reads the notes for them."""
        schedule = self.schedule(state)
        if not schedule.is_frozen(state.progress.step + 1):
            return None
        return self.objective.frozen_job(schedule.frozen_steps / self.objective.job().order.steps_per_epoch, self.stop)

    def loop(self, frozen_job: Job, lora_job: Job, schedule: Schedule, state: Checkpoint) -> Loop:
        return Loop(frozen_job, lora_job, schedule, self.engine, self.recipe.train, self.run, state, self.stop)

    def advice(self, job: Job) -> list[str]:
        if not self.has_weights_to_train:
            return []
        return wasteful_settings(self.objective.model, job.order, job.costs, self.engine)

    def _compile(self) -> None:
        engine = self.engine
        lm = self.objective.lm
        wanted = self.recipe.train.compile
        if wanted is None:
            wanted = is_gpu(engine.device)
        if not wanted or lm is None or not lm.adapted:
            return
        if engine.zero_stage == 3 or self.recipe.text.quantize:
            say("The LM's layers run uncompiled: that does not work with ZeRO-3 or 4 bits.")
        elif try_compiling(lm, self.objective.chunk_tokens, engine.device):
            engine.compiled = True
            say("The LM's layers are compiled.")
        else:
            say("The LM's layers run uncompiled: they could not be compiled, or gave other results.")


def _parameter_counts(model: nn.Module) -> str:
    counts: Counter[str] = Counter()
    frozen = 0
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            frozen += weight_count(parameter)
        elif in_lm(name):
            counts["LoRA" if "lora_" in name else "added tokens"] += weight_count(parameter)
        else:
            path = name.replace(".fusion.", ".").split(".")
            part = path[2] if path[0] == "members" else path[0]
            counts[part.replace("_", " ")] += weight_count(parameter)
    trained = ", ".join(f"{part} {count:,}" for part, count in counts.items())
    return f"{trained}; frozen LM {frozen:,}" if frozen else trained
