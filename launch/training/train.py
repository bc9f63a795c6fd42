"""`train` and `adapt`. A run claims its folder, is trained and scored on its devices, and is concluded on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGINT, SIGTERM, SIGUSR1
from typing import Any

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.ranks import Ranks
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.runs.folds import chosen_place, fold_recipes
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.training.adaptation import Adaptation
from chartfuse.launch.training.imputation import Imputation
from chartfuse.launch.training.objective import Objective
from chartfuse.launch.training.prediction import Prediction
from chartfuse.launch.training.trackers import check_trackers
from chartfuse.launch.training.trainer import Trainer, Watch

OBJECTIVES: dict[str, type[Objective]] = {"imputation": Imputation, "next-token": Adaptation}
"""By the task's name. Any other task is a `Prediction`."""


def train(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Train a model, score it on the held-out patients and write its report. Call it again to resume.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings that replace the recipe's. Each is a string as on the command line, such as
            `"train.epochs=5"`, or a dict such as `{"train.epochs": 5}`.
        **settings: More settings, such as `seed=1` or `train={"epochs": 5}`. `store` names the prepared data and `out`
            the run's folder. Both must be set, here or in the recipe.

    Returns:
        The contents of the run's `metrics.json`, such as `metrics["test"]["auroc"]`. Its `cautions` are also printed.
    """
    metrics = run_recipe(load_recipe(recipe, [*overrides, settings]).for_command("train"))
    tell(metrics.get("cautions", ()))
    return metrics


def adapt(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Fine-tune a LoRA adapter on a store's notes with the next-token loss. Call it again to resume.

    Args:
        recipe: A recipe with `task.name=next-token`, such as the shipped `adapt-notes`.
        *overrides: Settings that replace the recipe's, as for `train`.
        **settings: More settings, as for `train`.

    Returns:
        The contents of the run's `metrics.json`, such as `metrics["test"]["perplexity"]`. The adapter is in the run's
        `adapter/`.
    """
    metrics = run_recipe(load_recipe(recipe, [*overrides, settings]).for_command("adapt"))
    tell(metrics.get("cautions", ()))
    return metrics


def run_recipe(recipe: Recipe, watch: Watch | None = None, conclude: bool = True) -> dict[str, Any]:
    """Without `conclude`, the work that needs no device is left to `conclude_run`.

    Under cross-validation the folds come first, since they settle what validation would for the fit on everyone.
    """
    stop = StopWish()
    with stop.on(SIGUSR1):
        if folds := fold_recipes(recipe):
            if metrics := _begin_cross_validation(recipe):
                return metrics
            for fold in folds:
                say(f"Fold {fold.split.fold} of {len(folds)}.")
                run_fit(fold, stop, watch if fold is folds[0] else None, conclude)
            say("The fit on everyone.")
            watch = None
        return run_fit(recipe, stop, watch, conclude)


def run_fit(recipe: Recipe, stop: StopWish, watch: Watch | None = None, conclude: bool = True) -> dict[str, Any]:
    """One model's training, without that of its folds."""
    with _claimed(recipe) as (engine, inputs, run, metrics):
        if metrics:
            return metrics
        ranks = engine.ranks
        if not ranks.from_first(lambda: run.scores_so_far(inputs.recipe)):
            place = ranks.from_first(lambda: chosen_place(inputs.recipe))
            say(f"Training with {engine}.")
            build_trainer(inputs, engine, run, stop).fit(watch, place)
            engine.release()
        return ranks.from_first(lambda: _conclude(inputs, run)) if conclude else {}


def _begin_cross_validation(recipe: Recipe) -> dict[str, Any] | None:
    """The run's scores if it is finished. Otherwise it raises whatever would stop any of the fits."""
    with _claimed(recipe) as (engine, inputs, run, metrics):

        def begin() -> None:
            inputs.check_adapter()
            inputs.check_cohort()
            inputs.check_folds()
            if not run.has_results:
                run.begin(inputs.recipe, inputs.fingerprints)

        if not metrics:
            engine.ranks.from_first(begin)
        return metrics


@contextmanager
def _claimed(recipe: Recipe) -> Iterator[tuple[Engine, Inputs, RunFolder, dict[str, Any] | None]]:
    """Holds the run's folder. The last is the run's scores, if it is already finished."""
    run = RunFolder(recipe.run_folder)
    check_trackers(recipe.train)
    with Engine(recipe.train) as engine, run:
        inputs = shared_inputs(recipe, engine.ranks)
        if metrics := engine.ranks.from_first(lambda: run.claim(inputs.recipe, inputs.fingerprints)):
            say(f"{run.path} is already finished.")
        yield engine, inputs, run, metrics


def read_notes(recipe: Recipe, stop: StopWish) -> None:
    """Have the frozen LM read ahead of training, so that fits which run side by side need not each do so."""
    with Engine(recipe.train) as engine:
        trainer = build_trainer(shared_inputs(recipe, engine.ranks), engine, RunFolder(recipe.run_folder), stop)
        state = trainer.restore()
        with stop.on(SIGINT, SIGTERM):
            trainer.frozen_job(state)


def conclude_run(recipe: Recipe) -> dict[str, Any]:
    """Conclude a run that another job has trained and scored."""
    for fold in fold_recipes(recipe):
        conclude_run(fold)
    inputs = Inputs(recipe)
    with RunFolder(recipe.run_folder) as run:
        if metrics := run.claim(inputs.recipe, inputs.fingerprints):
            return metrics
        if not run.scores_so_far(inputs.recipe):
            raise InputError(f"{run.path} has not been trained to its end. Submit it again.")
        return _conclude(inputs, run)


def shared_inputs(recipe: Recipe, ranks: Ranks) -> Inputs:
    if ranks.count > 1:
        ranks.from_first(lambda: Inputs(recipe).lm)  # one rank downloads the LM
    return Inputs(recipe)


def build_trainer(inputs: Inputs, engine: Engine, run: RunFolder, stop: StopWish) -> Trainer:
    features = engine.ranks.from_first(inputs.features)
    objective = _objective_of(inputs.recipe)(inputs, features, engine)
    return Trainer(objective, inputs, engine, run, stop)


def _conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
    metrics = _objective_of(inputs.recipe).conclude(inputs, run) | run.scores_so_far(inputs.recipe)
    run.end(metrics)
    return metrics


def _objective_of(recipe: Recipe) -> type[Objective]:
    return OBJECTIVES.get(recipe.task.name, Prediction)
