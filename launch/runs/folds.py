"""A cross-validated run is a run on everyone, with a run for each fold inside it."""

import json
import math
import statistics
from pathlib import Path
from typing import Any

from chartfuse.data.base.errors import InputError
from chartfuse.launch.recipe import Recipe, load_recipe
from chartfuse.launch.runs.run_folder import RunFolder


def fold_recipes(recipe: Recipe) -> list[Recipe]:
    """None, unless the recipe cross-validates."""
    folds = recipe.split.fold_numbers
    recipes = []
    for fold in folds:
        settings: dict[str, Any] = {
            "split.fold": fold,
            "report.subsample": math.ceil(recipe.report.subsample / len(folds)),
            "out": recipe.out and RunFolder(recipe.out).fold(fold),
            "text.adapter": recipe.text.adapter and _fold_adapter(recipe.text.adapter, fold),
        }
        recipes.append(load_recipe(recipe, [settings]))
    return recipes


def chosen_place(recipe: Recipe) -> float | None:
    """For the fit on everyone: where in the schedule the median fold scored best. An adapter validates by itself."""
    if not (recipe.split.fold_numbers and recipe.predicts):
        return None
    places: list[float] = []
    for fold in fold_recipes(recipe):
        if not (scores := _scores(fold)):
            raise InputError(f"{fold.run_folder} has not been trained to its end. Submit it again.")
        places.append(scores["training"]["best_place"])
    return statistics.median_low(places)


def is_trained(recipe: Recipe) -> bool:
    """Whether only the conclusion is left of a run and its folds."""
    return all(map(_scores, fold_recipes(recipe))) and bool(RunFolder(recipe.run_folder).scores_so_far(recipe))


def _scores(fold: Recipe) -> dict[str, Any]:
    """Those of a fold that is trained, whether or not it is concluded."""
    run = RunFolder(fold.run_folder)
    return dict(json.loads(run.metrics.read_bytes())) if run.metrics.exists() else run.scores_so_far(fold)


def _fold_adapter(adapter: Path, fold: int) -> Path:
    """An `adapt` run under folds has an adapter for each. Any other serves them all, if it has seen none of them."""
    adapted = RunFolder(adapter.parent if adapter == RunFolder(adapter.parent).adapter else adapter)
    return adapted.fold(fold) if adapted.fold(fold).is_dir() else adapter
