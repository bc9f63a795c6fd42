"""The course of every run, whatever it trains: claim the folder, resume, fit, score and conclude."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGINT, SIGTERM, SIGUSR1
from typing import Any

from torch import nn

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.text.backbone import Backbone, in_lm
from chartfuse.fusion.text.probe import try_compiling
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.memory import weight_count
from chartfuse.launch.distributed.passes import Keeping
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import own_buffers, probe
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.runs.checkpoints import Checkpoint, newest_whole
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import load_weights
from chartfuse.launch.training.advice import wasteful_settings
from chartfuse.launch.training.loop import Job, Loop, parameter_groups
from chartfuse.launch.training.trackers import check_trackers, tracking

type Watch = Callable[[], None]
"""Runs on the first rank after each validation is logged, and may end the run by raising `StoppedError`."""


class Course(ABC):
    model: nn.Module
    lm: Backbone | None
    chunk_tokens: int
    job: Job

    def __init__(self, inputs: Inputs, features: Path, engine: Engine, run: RunFolder, stop: StopWish) -> None:
        self.inputs = inputs
        self.recipe = inputs.recipe
        self.engine = engine
        self.run = run
        self.stop = stop
        self.build(features)

    @abstractmethod
    def build(self, features: Path) -> None:
        """Set the model, its LM, the longest chunk and the job."""

    def initialise(self, resumed: bool) -> None:  # noqa: B027
        """Whatever short work comes between the probe and the first step."""

    def read_ahead(self) -> None:  # noqa: B027
        """Whatever long work comes before the first step. It may be stopped, and `check` leaves it out."""

    @contextmanager
    def as_if_read_ahead(self) -> Iterator[int]:
        """Meanwhile steps cost what they will after `read_ahead`. Gives the number of tokens that it would read."""
        yield 0

    @abstractmethod
    def finish(self, best: Weights) -> dict[str, Any]:
        """Do all that needs the devices once training is over, and return the scores so far."""

    @staticmethod
    def conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        """Do the rest, in one process and on its CPU, and return the further scores."""
        return {}

    @classmethod
    def follow(cls, recipe: Recipe, watch: Watch | None = None, conclude: bool = True) -> dict[str, Any]:
        """Without `conclude`, the work that needs no device is left to `follow_up`."""
        run = RunFolder(recipe.run_folder)
        stop = StopWish()
        check_trackers(recipe.train)
        with stop.on(SIGUSR1), Engine(recipe.train) as engine, run:
            inputs = shared_inputs(recipe, engine)
            if metrics := engine.from_first_rank(lambda: run.claim(inputs.recipe, inputs.fingerprints)):
                say(f"{run.path} is already finished.")
                return metrics
            if not engine.from_first_rank(lambda: run.scores_so_far(inputs.recipe)):
                say(f"Training with {engine}.")
                cls(inputs, engine.from_first_rank(inputs.features), engine, run, stop)._fit(watch)
                engine.release()
            return engine.from_first_rank(lambda: cls._end(inputs, run)) if conclude else {}

    @classmethod
    def follow_up(cls, recipe: Recipe) -> dict[str, Any]:
        """Conclude a run that another job has trained and scored."""
        inputs = Inputs(recipe)
        with RunFolder(recipe.run_folder) as run:
            if metrics := run.claim(inputs.recipe, inputs.fingerprints):
                return metrics
            if not run.scores_so_far(inputs.recipe):
                raise InputError(f"{run.path} has not been trained to its end. Submit it again.")
            return cls._end(inputs, run)

    def start(self) -> Checkpoint:
        """Hand the model to the engine, with the newest checkpoint's state if there is one."""
        engine, settings, steps_per_epoch = self.engine, self.recipe.train, self.job.order.steps_per_epoch
        if self.trains:
            say(f"Trainable parameters: {_parameter_counts(self.model)}.")
        path = engine.from_first_rank(lambda: newest_whole(self.run.checkpoints))
        state = Checkpoint.load(path) if path else Checkpoint()
        if state.progress.step > settings.steps(steps_per_epoch):
            raise InputError(
                f"{self.run.path} has already taken {state.progress.step:,} steps. "
                "train.epochs and train.max_steps may grow, but not shrink."
            )
        if path:
            say(f"Resuming from step {state.progress.step:,}.")
            load_weights(self.model, state.weights | state.buffers, path)
        engine.prepare(self.model, parameter_groups(self.model, settings, steps_per_epoch))
        probe(self.lm, self.chunk_tokens, engine)
        engine.start_from(state.progress.step, state.moments)
        self.initialise(resumed=bool(path))
        self._compile()
        return Checkpoint(state.progress, best=state.best, buffers=own_buffers(self.model))

    @property
    def trains(self) -> bool:
        return any(parameter.requires_grad for parameter in self.model.parameters())

    def advice(self) -> list[str]:
        return wasteful_settings(self.model, self.job.order, self.job.costs, self.engine) if self.trains else []

    def keeping(self, name: str) -> Keeping:
        """For a pass of the final scoring, which a stop then does not lose."""
        return Keeping(self.run.scoring / name, self.stop)

    def _fit(self, watch: Watch | None) -> None:
        engine, state = self.engine, self.start()
        with self.stop.on(SIGINT, SIGTERM):
            self.read_ahead()
            for advice in self.advice():
                say(advice)
            engine.from_first_rank(lambda: self.run.begin(self.recipe, self.inputs.fingerprints))
            with self.run.log(state.progress.step) as write, tracking(self.recipe) as track:

                def log(line: dict[str, Any]) -> None:
                    write(line)
                    track(line)
                    if watch and "validation" in line:
                        engine.from_first_rank(watch)

                loop = Loop(self.job, engine, self.recipe.train, self.run, state, self.stop)
                best = loop.fit(log) if self.trains else {}
            metrics = self.finish(best)
            metrics["training"] = {"steps": state.progress.step, "best_step": state.progress.best_step}
            engine.from_first_rank(lambda: self.run.keep_scores(metrics))

    @classmethod
    def _end(cls, inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        metrics = cls.conclude(inputs, run) | run.scores_so_far(inputs.recipe)
        run.end(metrics)
        return metrics

    def _compile(self) -> None:
        engine, lm, asked = self.engine, self.lm, self.recipe.train.compile
        if lm is None or not lm.adapted or not (is_gpu(engine.device) if asked is None else asked):
            return
        if engine.zero_stage == 3 or self.recipe.text.quantize:
            say("The LM's layers run uncompiled: that does not work with ZeRO-3 or 4 bits.")
        elif try_compiling(lm, self.chunk_tokens, engine.device):
            engine.compiled = True
            say("The LM's layers are compiled.")
        else:
            say("The LM's layers run uncompiled: they could not be compiled, or gave other results.")


def shared_inputs(recipe: Recipe, engine: Engine) -> Inputs:
    if engine.ranks > 1:
        engine.from_first_rank(lambda: Inputs(recipe).lm)  # one rank downloads the LM
    return Inputs(recipe)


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
