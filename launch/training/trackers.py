"""TensorBoard, MLflow and Weights & Biases, through Accelerate. They get the settings and the log's numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from chartfuse.data.base.console import is_first_rank
from chartfuse.data.base.errors import require
from chartfuse.launch.recipe import Recipe, flatten
from chartfuse.launch.settings import TrainSettings

PROJECT = "chartfuse"


def check_trackers(settings: TrainSettings) -> None:
    """Accelerate would pass over a tracker that is not installed, without a word."""
    for name in settings.trackers:
        require(name, "train.trackers")


@contextmanager
def tracking(recipe: Recipe) -> Iterator[Callable[[dict[str, Any]], None]]:
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS  # `submit` checks trackers without waiting for torch

    folder = recipe.run_folder
    options: dict[str, dict[str, Any]] = {
        "tensorboard": {"run_name": "tensorboard", "logging_dir": folder},
        "mlflow": {"experiment_name": PROJECT, "run_name": folder.name},
        "wandb": {"run_name": PROJECT, "name": folder.name, "dir": folder},
    }
    trackers = []
    if is_first_rank():
        trackers = [LOGGER_TYPE_TO_CLASS[name](**options[name]) for name in recipe.train.trackers]
    for tracker in trackers:
        tracker.start()
        tracker.store_init_configuration({key: str(value) for key, value in flatten(recipe.model_dump(mode="json"))})

    def track(line: dict[str, Any]) -> None:
        for tracker in trackers:
            tracker.log({key: value for key, value in flatten(line) if key != "step"}, step=line["step"])

    try:
        yield track
    finally:
        for tracker in trackers:
            tracker.finish()
