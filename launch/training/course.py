"""The course of every run, whatever it trains: check the folder, claim it, resume, fit and finish."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from chartfuse.data.console import say
from chartfuse.data.errors import InputError
from chartfuse.fusion.text.backbone import Backbone, in_lm
from chartfuse.fusion.text.probe import try_compiling
from chartfuse.launch.assembly import own_buffers, probe
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.saved_model import load_weights
from chartfuse.launch.training.checkpoints import Checkpoint, newest_whole
from chartfuse.launch.training.engine import Engine, Weights
from chartfuse.launch.training.loop import Job, Loop, parameter_groups
from chartfuse.launch.training.run_folder import RunFolder
from chartfuse.launch.training.trackers import check_trackers, tracking

Watch = Callable[[], None]
"""Runs on the first rank after each validation is logged, and may end the run by raising `StoppedError`."""


class Course(ABC):
    model: nn.Module
    lm: Backbone | None
    chunk_tokens: int
    job: Job

    def __init__(self, inputs: Inputs, features: Path, engine: Engine, run: RunFolder) -> None:
        self.inputs, self.recipe, self.engine, self.run = inputs, inputs.recipe, engine, run
        self.build(features)

    @abstractmethod
    def build(self, features: Path) -> None:
        """Set the model, its LM, the longest chunk and the job."""

    def initialise(self, resumed: bool) -> None:  # noqa: B027
        """Whatever comes between the probe and the first step."""

    @abstractmethod
    def finish(self, best: Weights) -> dict[str, Any]:
        """Write the run's outputs, and return its scores."""

    @classmethod
    def follow(cls, recipe: Recipe, watch: Watch | None = None) -> dict[str, Any]:
        run = RunFolder(recipe.run_folder)
        check_trackers(recipe.train)
        engine = Engine(recipe.train)
        if engine.ranks > 1:
            engine.from_first_rank(lambda: Inputs(recipe).lm)  # one rank downloads the LM
        inputs = Inputs(recipe)
        try:
            if metrics := engine.from_first_rank(lambda: run.claim(inputs.recipe, inputs.fingerprints)):
                say(f"{run.path} is already finished.")
                return metrics
            say(f"Training with {engine}.")
            return cls(inputs, engine.from_first_rank(inputs.features), engine, run)._fit(watch)
        finally:
            run.release()

    def _fit(self, watch: Watch | None) -> dict[str, Any]:
        if trained := _parameter_counts(self.model):
            say(f"Trainable parameters: {trained}.")
        state, engine = self._start(), self.engine
        with self.run.log(state.progress.step) as write, tracking(self.recipe) as track:

            def log(line: dict[str, Any]) -> None:
                write(line)
                track(line)
                if watch and "validation" in line:
                    engine.from_first_rank(watch)

            best = Loop(self.job, engine, self.recipe.train, self.run, state).fit(log) if trained else {}
        metrics = self.finish(best)
        metrics["training"] = {"steps": state.progress.step, "best_step": state.progress.best_step}
        engine.from_first_rank(lambda: self.run.end(metrics))
        return metrics

    def _start(self) -> Checkpoint:
        """Hand the model to the engine, with the newest checkpoint's state if there is one."""
        engine, settings, steps_per_epoch = self.engine, self.recipe.train, self.job.order.steps_per_epoch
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
        if self.lm is not None and settings.gradient_checkpointing:
            self.lm.checkpoint_layers()
        engine.prepare(self.model, parameter_groups(self.model, settings, steps_per_epoch))
        probe(self.lm, self.chunk_tokens, engine)
        engine.start_from(state.progress.step, state.moments)
        self.initialise(resumed=bool(path))
        self._compile()
        engine.from_first_rank(lambda: self.run.begin(self.recipe, self.inputs.fingerprints))
        return Checkpoint(state.progress, best=state.best, buffers=own_buffers(self.model))

    def _compile(self) -> None:
        engine, lm, asked = self.engine, self.lm, self.recipe.train.compile
        if lm is None or not lm.adapted or asked is False or (asked is None and engine.device.type == "cpu"):
            return
        if (
            engine.zero_stage < 3
            and not self.recipe.text.quantize
            and try_compiling(lm, self.chunk_tokens, engine.device)
        ):
            engine.compiled = True
            say("The LM's layers are compiled.")
        else:
            say("The LM's layers run uncompiled: that does not work with ZeRO-3 or 4 bits, or the probe found a fault.")


def _parameter_counts(model: nn.Module) -> str:
    counts: Counter[str] = Counter()
    for name, parameter in model.named_parameters():
        part = name.replace(".fusion.", ".").split(".")[2 * name.startswith("members.")]
        part = "LoRA" if "lora_" in name else "added tokens" if in_lm(name) else part
        size = getattr(parameter, "ds_numel", parameter.numel())
        counts[part.replace("_", " ") if parameter.requires_grad else "frozen"] += size
    frozen = counts.pop("frozen", 0)
    return ", ".join(f"{part} {count:,}" for part, count in counts.items()) + f"; frozen LM {frozen:,}" * (frozen > 0)
