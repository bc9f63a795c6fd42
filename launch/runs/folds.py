"""A cross-validated run is a run on everyone, with a run for each fold inside it."""

import math
from pathlib import Path
from typing import Any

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


def fit_recipes(recipe: Recipe) -> list[Recipe]:
    """The fit on everyone, and then each fold under its own number."""
    return [recipe, *fold_recipes(recipe)]


def is_trained(recipe: Recipe) -> bool:
    """Whether only the conclusion is left of a run and its folds."""
    for fold in fold_recipes(recipe):
        run = RunFolder(fold.run_folder)
        if not run.metrics.exists() and not run.scores_so_far(fold):
            return False
    return bool(RunFolder(recipe.run_folder).scores_so_far(recipe))


def _fold_adapter(adapter: Path, fold: int) -> Path:
    """An `adapt` run under folds has an adapter for each. Any other serves them all, if it has seen none of them."""
    adapted = RunFolder(adapter.parent if adapter == RunFolder(adapter.parent).adapter else adapter)
    return adapted.fold(fold) if adapted.fold(fold).is_dir() else adapter
