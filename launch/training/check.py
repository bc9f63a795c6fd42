"""`check`: a rehearsal of a job on the devices that it will use. It runs the trainer itself, and leaves no run."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import scratch_folder
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.order import deal_in_order
from chartfuse.fusion.devices import device_name
from chartfuse.fusion.text.backbone import in_lm
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import BETAS, Engine, Weights
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import notes_path
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.runs.checkpoints import Checkpoint, newest_whole
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.training.objective import Job
from chartfuse.launch.training.trackers import check_trackers
from chartfuse.launch.training.train import build_trainer, shared_inputs
from chartfuse.launch.training.trainer import Trainer

TIMED_SECONDS = 20
TIMED_STEPS = range(2, 11)
TIMED_MICRO_BATCHES = 2
"""For each rank. A batch that is larger is timed in part."""
COMPARED_TOKENS = 2048
"""For each rank. The stock model pads, and keeps more activations."""
TOLERANCE = {"fp32": 0.002, "bf16": 0.2}
"""Of the relative difference between the fast path and the stock model, which round differently."""


@dataclass(frozen=True)
class Rehearsal:
    engine: str
    devices: list[str]
    """Each rank's."""
    notes_path: str | None
    loss_error: float | None
    gradient_error: float | None
    """Both are relative to the stock model's. They are None without an LM."""
    longest_sample: int
    """In tokens."""
    peak_memory_gb: float
    """Of the fullest rank, before the stock model ran."""
    tokens_per_second: float
    samples_per_second: float
    steps: int
    hours: float
    """For all of the steps, validations and final scoring. Early stopping may need fewer."""
    advice: list[str]


def check(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> Rehearsal:
    """Rehearse `train` or `adapt` for a few steps on this machine's devices. It writes no run.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings that replace the recipe's, as for `train`.
        **settings: More settings, as for `train`. `out` is optional, and chooses the disk on which saving is tried.

    Returns:
        What was measured, including `peak_memory_gb`, `tokens_per_second`, the projected `hours`, and `advice` on
        settings that waste the ranks. A failed check raises `InputError`.
    """
    resolved = load_recipe(recipe, [*overrides, settings])
    check_trackers(resolved.train)
    with Engine(resolved.train) as engine, ExitStack() as stack:
        inputs = shared_inputs(resolved, engine.ranks)
        say(f"Checking with {engine}.")
        if resolved.out:
            run = RunFolder(resolved.run_folder)
            engine.ranks.from_first(lambda: run.finished_metrics(inputs.recipe, inputs.fingerprints))
        if resolved.split.fold_numbers:
            engine.ranks.from_first(inputs.check_folds)
            inputs = inputs.folds[0]  # unlike the fit on everyone, it validates and is scored
        engine.ranks.from_first(inputs.features)  # it makes the cache's folder, where the scratch run may lie

        def scratch() -> Path:  # on the disk that the run will use
            beside = resolved.run_folder if resolved.out else resolved.cache_folder / "check"
            folder = next(parent for parent in beside.parents if parent.is_dir()) / beside.name
            return stack.enter_context(scratch_folder(folder)) / "run"

        run = stack.enter_context(RunFolder(engine.ranks.from_first(scratch)))
        engine.ranks.from_first(lambda: run.claim(inputs.recipe, inputs.fingerprints))
        return _Check(build_trainer(inputs, engine, run, StopWish())).rehearse()


class _Check:
    def __init__(self, trainer: Trainer) -> None:
        if not trainer.has_weights_to_train:
            raise InputError("This recipe trains no network, so there is nothing to rehearse. Run `train`.")
        self._trainer = trainer
        self._engine = trainer.engine
        self._settings = trainer.recipe.train
        self._state = trainer.restore()

    def rehearse(self) -> Rehearsal:
        engine = self._engine
        objective = self._trainer.objective
        job = objective.job()
        training = job.rows("train")
        longest = training[np.argsort(-job.costs[training], kind="stable")[: engine.ranks.count]]
        say("Stepping on the longest samples, and then on ordinary batches.")
        self._step(job, longest)

        schedule = self._trainer.schedule(self._state)
        steps_per_epoch = job.order.steps_per_epoch
        frozen_job, tokens_read_ahead = objective.as_if_frozen(schedule.frozen_steps / steps_per_epoch)
        advice = self._trainer.advice(job if schedule.lora_steps else frozen_job)

        training_seconds = 0.0
        seconds = 0.0
        for stage, steps in ((frozen_job, schedule.frozen_steps), (job, schedule.lora_steps)):
            if steps:
                training_seconds += _cost(stage.costs, training) / self._training_rate(stage) * steps / steps_per_epoch
                validations = math.ceil(steps / schedule.validate_steps)
                seconds += validations * self._scoring_seconds(stage, job.rows("validation"))
        held_out = np.concatenate([job.rows("validation"), job.rows("test")])
        seconds += self._scoring_seconds(job, held_out) * (1 + tokens_read_ahead / _cost(job.costs, held_out))
        seconds += training_seconds
        epoch_seconds = training_seconds * steps_per_epoch / schedule.steps

        peak_memory = max(engine.ranks.gather(engine.peak_memory()))
        self._save_and_reload(job)
        path: str | None = None
        loss_error: float | None = None
        gradient_error: float | None = None
        if objective.lm:
            path = notes_path(objective.lm, engine)
            loss_error, gradient_error = self._compare_with_stock()
        return Rehearsal(
            engine=str(engine),
            devices=engine.ranks.gather(device_name(engine.device)),
            notes_path=path,
            loss_error=loss_error,
            gradient_error=gradient_error,
            longest_sample=int(job.costs[longest[0]]),
            peak_memory_gb=peak_memory / 1e9,
            tokens_per_second=int(job.costs[training].sum()) / epoch_seconds,
            samples_per_second=len(training) / epoch_seconds,
            steps=schedule.steps,
            hours=seconds / 3600,
            advice=advice,
        )

    def _step(self, job: Job, samples: Array, rate: float = 1) -> float:
        """One optimizer step, and its loss."""
        engine = self._engine
        share = engine.step(job.micro_batches(samples, 0, engine), job.count(samples), rate, rate)
        (loss,) = engine.ranks.sum(share[None])
        if not np.isfinite(loss):
            raise InputError(f"The loss is {loss} within the first steps. Lower train.lr and train.adapter_lr.")
        return loss

    def _training_rate(self, job: Job) -> float:
        """The cost that all ranks get through in a second. The first step, which may compile, is not timed."""
        engine = self._engine
        most = TIMED_MICRO_BATCHES * engine.ranks.count * engine.budget.training
        cost = 0.0
        seconds = 0.0
        for step in range(TIMED_STEPS.stop):
            samples = _first(job.order.batch(step), job.costs, most, engine.ranks.count)
            started = time.perf_counter()
            self._step(job, samples, rate=0.1)
            if step:
                cost += _cost(job.costs, samples)
                seconds += max(engine.ranks.gather(time.perf_counter() - started))
            if step in TIMED_STEPS and seconds > TIMED_SECONDS:
                break
        return cost / seconds

    def _scoring_seconds(self, job: Job, rows: Array) -> float:
        """For all of these rows, from the time of one full batch on each rank."""
        engine = self._engine
        costs = job.costs
        first_turn = [share[0] for share in deal_in_order(rows, costs, engine.ranks.count, engine.budget.scoring)]
        started = time.perf_counter()
        engine.predict(job.collate(first_turn[engine.ranks.index], 0)).cpu()
        seconds = max(engine.ranks.gather(time.perf_counter() - started))
        return seconds * _cost(costs, rows) / sum(_cost(costs, micro.samples) for micro in first_turn)

    def _save_and_reload(self, job: Job) -> None:
        engine = self._engine
        self._trainer.loop(job, job, self._trainer.schedule(self._state), self._state).save()
        path = engine.ranks.from_first(lambda: newest_whole(self._trainer.run.checkpoints))
        assert path is not None
        if not engine.ranks.all_agree(path.is_dir()):
            raise InputError(f"Not every node sees {path.parent}. Put `out` on a file system that they share.")
        before = engine.weights() | engine.moments()
        saved = Checkpoint.load(path)
        engine.start_from(1, saved.moments)
        after = saved.weights | engine.moments()
        if not engine.ranks.all_agree(all(torch.equal(before[name], after[name]) for name in before)):
            raise InputError(f"A checkpoint read from {path.parent} is not the one that was written. Try another disk.")

    def _compare_with_stock(self) -> tuple[float, float]:
        """The relative differences in the loss and in the gradients. The steps so far have moved LoRA off zero."""
        engine = self._engine
        lm = self._trainer.objective.lm
        job = self._trainer.objective.job()
        assert lm is not None
        say("Comparing the fast path with the stock model.")
        for part in self._trainer.objective.model.modules():
            if isinstance(part, NoteEncoder):
                part.average_token_features()
        samples = _first(job.order.batch(0), job.costs, engine.ranks.count * COMPARED_TOKENS, engine.ranks.count)
        loss, gradients = self._loss_and_gradients(samples)
        engine.settle()
        lm.as_stock()
        stock_loss, stock_gradients = self._loss_and_gradients(samples)

        loss_error = abs(loss - stock_loss) / abs(stock_loss)
        lm_names = [name for name in gradients if in_lm(name)]
        other_names = [name for name in gradients if not in_lm(name)]
        gradient_error = max(
            _relative_error(gradients, stock_gradients, names) for names in (lm_names, other_names) if names
        )
        if not max(loss_error, gradient_error) < TOLERANCE[engine.precision]:
            raise InputError(
                f"On this device the fast path differs from the stock model: by {loss_error:.2%} in the loss, and by "
                f"{gradient_error:.2%} in the gradients. Do not trust a run here. "
                "Check again with train.compile=false, and then with train.precision=fp32."
            )
        return loss_error, gradient_error

    def _loss_and_gradients(self, samples: Array) -> tuple[float, Weights]:
        """The gradients that reach the optimizer, on any layout, are Adam's first moment after a step from zero."""
        engine = self._engine
        engine.start_from(1, {name: torch.zeros_like(moment) for name, moment in engine.moments().items()})
        loss = self._step(self._trainer.objective.job(), samples, rate=0)
        clipped_by = max(engine.gradient_norm() / self._settings.clip, 1) if self._settings.clip else 1
        first_moments = {name: moment for name, moment in engine.moments().items() if name.startswith("exp_avg/")}
        scale = clipped_by / (1 - BETAS[0])
        return loss, {name.removeprefix("exp_avg/"): scale * moment for name, moment in first_moments.items()}


def _cost(costs: Array, samples: Array) -> int:
    """Their tokens, and one for each sample, as the ranks are dealt them."""
    return int(costs[samples].sum()) + len(samples)


def _first(samples: Array, costs: Array, tokens: int, at_least: int) -> Array:
    """The leading samples that fit in `tokens`."""
    fitting = int(np.searchsorted(np.cumsum(costs[samples]), tokens, side="right"))
    return samples[: max(fitting, at_least)]


def _relative_error(ours: Weights, theirs: Weights, names: list[str]) -> float:
    difference = torch.cat([(ours[name] - theirs[name]).flatten() for name in names]).norm()
    size = torch.cat([theirs[name].flatten() for name in names]).norm()
    return float(difference / size.clamp_min(torch.finfo(size.dtype).tiny))
