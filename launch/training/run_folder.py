"""A run's folder. The same command resumes the run in it; any other run is refused."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chartfuse.data.console import is_first_rank
from chartfuse.data.documents import dump_yaml
from chartfuse.data.errors import InputError
from chartfuse.data.outputs import PRIVATE, write_json, write_text
from chartfuse.launch.recipe import Recipe, flatten, load_recipe
from chartfuse.launch.training.settings import FREE_KEYS

# The store, the LM and other files may move: their contents are compared instead.
_FREE = {
    "store",
    "out",
    "cache",
    "text.model",
    "task.labels",
    "split.file",
    "text.dictionary",
    *(f"train.{key}" for key in FREE_KEYS),
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.inputs = path / "inputs.json"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.split = path / "split.parquet"
        self.predictions = path / "predictions.parquet"
        self.metrics = path / "metrics.json"

    def finished_metrics(self, recipe: Recipe, inputs: dict[str, str]) -> dict[str, Any] | None:
        """Check that the folder is free for this run, and return its scores if it is already done."""
        if not self.config.is_file():
            if self.path.is_file() or any(path != self.inputs for path in self.path.glob("[!.]*")):
                raise InputError(f"out={self.path} holds other files. Choose a new or empty folder.")
            return None
        if not self.metrics.exists() and not any(self.checkpoints.glob("step-*")) and not self.model.exists():
            return None  # an attempt that failed before it saved anything
        earlier = load_recipe(self.config)
        before, now = (dict(flatten(one.model_dump(mode="json"))) for one in (earlier, recipe))
        changes = [
            f"{key} was {before[key]} and is now {now[key]}" for key in now.keys() - _FREE if before[key] != now[key]
        ]
        known = json.loads(self.inputs.read_bytes())
        changes += [
            f"the contents of {key} have changed" for key in inputs | known if known.get(key) != inputs.get(key)
        ]
        if changes:
            raise InputError(
                f"out={self.path} holds a different run: {'; '.join(sorted(changes))}. Choose a new folder."
            )
        if (earlier.train.epochs, earlier.train.max_steps) != (recipe.train.epochs, recipe.train.max_steps):
            return None
        return json.loads(self.metrics.read_bytes()) if self.metrics.exists() else None

    def begin(self, recipe: Recipe, inputs: dict[str, str]) -> None:
        self.path.mkdir(PRIVATE, parents=True, exist_ok=True)
        self.metrics.unlink(missing_ok=True)  # it is written last, and so marks a finished run
        write_json(self.inputs, inputs)
        write_text(self.config, dump_yaml(recipe.model_dump(mode="json")))

    @contextmanager
    def log(self, steps_done: int) -> Iterator[Callable[[dict[str, Any]], object]]:
        """Append to `log.jsonl`, less the steps that were lost since the checkpoint."""
        if not is_first_rank():
            yield lambda line: None
            return
        path = self.path / "log.jsonl"
        kept = path.read_text().splitlines(keepends=True)[:steps_done] if path.exists() else []
        write_text(path, "".join(kept))
        with path.open("a", buffering=1) as file:
            yield lambda line: file.write(json.dumps(line) + "\n")
