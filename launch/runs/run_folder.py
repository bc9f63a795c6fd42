"""A run's folder. The same command resumes the run in it; any other run is refused."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from chartfuse.data.base.console import is_first_rank
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import write_json, write_text
from chartfuse.launch.recipe import Recipe, flatten, load_recipe
from chartfuse.launch.runs.lock import Claim
from chartfuse.launch.settings import FREE_KEYS

if TYPE_CHECKING:
    import polars as pl

    from chartfuse.launch.runs.checkpoints import Checkpoint

EVALUATION = "evaluation.json"
"""It marks a folder that `evaluate` wrote, and names its model."""

# The store, the LM and other files may move: their contents are compared instead.
_FREE = {
    "store",
    "out",
    "cache",
    "text.model",
    "task.labels",
    "split.file",
    "text.dictionary",
    "text.glossary",
    "text.adapter",
    "report.enabled",
    "report.thresholds",
    "report.sensitivities",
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
        self.adapter = path / "adapter"
        self.baseline = path / "baseline"
        self.report = path / "report.html"
        self.folds = path / "folds"
        self.held_out = path / "held-out"
        """What a fold keeps in place of a report, for the report on all the folds."""
        self.test_outputs = path / "test-outputs.npz"
        """A fold's, before any blend or calibration. The fit on everyone settles its own on those of all the folds."""
        self.slurm = path / "slurm"
        self.store = path / "table-store"
        self.store_cache = path / "table-store.cache"
        """`fit` keeps its store and features in the run."""
        self.steps = path / "log.jsonl"
        self.scoring = path / "scoring"
        """The final scoring's work so far. It goes when the run ends, or takes another step."""
        self.network = self.scoring / "network"
        self._scores = self.scoring / "scores.json"
        self._claim = Claim(path)

    def fold(self, number: int) -> Path:
        return self.folds / f"fold-{number}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._claim.release()

    def claim(self, recipe: Recipe, inputs: dict[str, str]) -> dict[str, Any] | None:
        """Take the folder for this run, or return its scores if it is already done."""
        if metrics := self.finished_metrics(recipe, inputs):
            return metrics
        self._claim.take()
        return self.finished_metrics(recipe, inputs)  # another job may have ended while this one watched it

    def finished_metrics(self, recipe: Recipe, inputs: dict[str, str]) -> dict[str, Any] | None:
        """Check that the folder is free for this run, and return its scores if it is already done."""
        self.check_is_a_run_or_empty()
        if not self.has_results:
            return None

        earlier = load_recipe(self.config)
        self._check_same_run(earlier, recipe, inputs)
        if _schedule(earlier) != _schedule(recipe) or _operating_points(earlier) != _operating_points(recipe):
            return None
        report = self.held_out if recipe.split.fold else self.report
        reported = report.exists() or not recipe.predicts or not recipe.report.enabled
        return json.loads(self.metrics.read_bytes()) if self.metrics.exists() and reported else None

    def check_is_a_run_or_empty(self) -> None:
        before_config = {self.inputs, self.folds, self.slurm, self.store, self.store_cache}
        if not self.config.is_file() and (self.path.is_file() or set(self.path.glob("[!.]*")) - before_config):
            raise InputError(f"out={self.path} holds other files. Choose a new or empty folder.")

    @property
    def has_results(self) -> bool:
        """An attempt that failed before it saved anything has none."""
        results = (self.metrics, self.model, self.scoring, *self.checkpoints.glob("step-*"))
        if not self.config.is_file():
            return False
        folds = map(RunFolder, self.folds.glob("fold-*"))
        return any(path.exists() for path in results) or any(fold.has_results for fold in folds)

    def _check_same_run(self, earlier: Recipe, recipe: Recipe, inputs: dict[str, str]) -> None:
        changes = changed_settings(earlier, recipe)
        earlier_inputs = json.loads(self.inputs.read_bytes())
        for key in inputs | earlier_inputs:
            if earlier_inputs.get(key) != inputs.get(key):
                changes.append(f"the contents of {key} have changed")
        if changes:
            raise InputError(
                f"out={self.path} holds a different run: {'; '.join(sorted(changes))}. Choose a new folder."
            )

    def scores_so_far(self, recipe: Recipe) -> dict[str, Any]:
        """What `keep_scores` was given for this recipe. There are none while the devices have work left."""
        if not self._scores.exists():
            return {}
        earlier = load_recipe(self.config)
        if _schedule(earlier) != _schedule(recipe) or earlier.report != recipe.report:
            return {}
        return dict(json.loads(self._scores.read_bytes()))

    def keep_scores(self, metrics: dict[str, Any]) -> None:
        self._claim.check()
        write_json(self._scores, metrics)

    def begin(self, recipe: Recipe, inputs: dict[str, str]) -> None:
        self._scores.unlink(missing_ok=True)
        self.metrics.unlink(missing_ok=True)  # it is written last, and so marks a finished run
        self.report.unlink(missing_ok=True)
        shutil.rmtree(self.held_out, ignore_errors=True)
        write_json(self.inputs, inputs)
        write_text(self.config, recipe.as_yaml())

    def save(self, checkpoint: Checkpoint) -> None:
        self._claim.check()
        if self.scoring.exists():
            shutil.rmtree(self.scoring)
        checkpoint.save(self.checkpoints)

    def end(self, metrics: dict[str, Any]) -> None:
        self._claim.check()
        write_json(self.metrics, metrics)
        self._scores.unlink()
        shutil.rmtree(self.scoring, ignore_errors=True)  # NFS keeps a file that is still open

    def read_split(self) -> pl.DataFrame | None:
        """Its record of its patients, unless the model came without it."""
        import polars as pl

        return pl.read_parquet(self.split.read_bytes()) if self.split.is_file() else None

    def logged(self) -> list[dict[str, Any]]:
        """The log's whole lines. Its run may be writing the last one."""
        lines = self.steps.read_text().splitlines(keepends=True) if self.steps.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    @contextmanager
    def log(self, steps_done: int) -> Iterator[Callable[[dict[str, Any]], object]]:
        """Append to `log.jsonl`, less the steps that were lost since the checkpoint."""
        if not is_first_rank():
            yield lambda line: None
            return
        write_text(self.steps, "".join(json.dumps(line) + "\n" for line in self.logged()[:steps_done]))
        with self.steps.open("a", buffering=1) as file:
            yield lambda line: file.write(json.dumps(line) + "\n")


def _schedule(recipe: Recipe) -> tuple[int, int | None]:
    return recipe.train.epochs, recipe.train.max_steps


def _operating_points(recipe: Recipe) -> tuple[list[float], list[float]]:
    return recipe.report.thresholds, recipe.report.sensitivities


def changed_settings(earlier: Recipe, recipe: Recipe, also: Sequence[str] = ()) -> list[str]:
    """The differences that make another run. Of the keys that are free to change, those in `also` count."""
    before = dict(flatten(earlier.model_dump(mode="json")))
    now = dict(flatten(recipe.model_dump(mode="json")))
    keys = sorted(now.keys() - (_FREE - set(also)))
    return [f"{key} was {before[key]} and is now {now[key]}" for key in keys if before[key] != now[key]]
