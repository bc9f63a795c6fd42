"""The parts of a submitted run, each of which is a job or a job array's task."""

import os
from collections.abc import Callable
from signal import SIGUSR1
from typing import Any

from chartfuse.data.base.console import say
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.runs.folds import fold_recipes
from chartfuse.launch.training.train import conclude_run, read_notes, run_fit


def run_part(recipe: Recipe, part: str) -> dict[str, Any]:
    """The run's scores, if this part ends it."""
    if part == "conclusion":
        return conclude_run(recipe)
    stop = StopWish()
    with stop.on(SIGUSR1):
        PARTS[part](recipe, stop)
    return {}


def _network(recipe: Recipe, stop: StopWish) -> None:
    run_fit(recipe, stop, conclude=False)
    say("The network is trained and scored. A job that follows concludes the run.")


def _fold_network(recipe: Recipe, stop: StopWish) -> None:
    _network(_this_task(recipe), stop)


def _fold_conclusion(recipe: Recipe, stop: StopWish) -> None:
    conclude_run(_this_task(recipe))


def _this_task(recipe: Recipe) -> Recipe:
    return fold_recipes(recipe)[int(os.environ["SLURM_ARRAY_TASK_ID"]) - 1]


PARTS: dict[str, Callable[[Recipe, StopWish], None]] = {
    "notes": read_notes,
    "network": _network,
    "fold-network": _fold_network,
    "fold-conclusion": _fold_conclusion,
}
