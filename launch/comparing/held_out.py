"""What a finished run predicted for the patients that it held out."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.record import same_id
from chartfuse.data.store import Manifest
from chartfuse.data.tasks.identity import GENERATION
from chartfuse.data.tasks.target import Target
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.runs.run_folder import EVALUATION, RunFolder
from chartfuse.launch.runs.saved_model import ModelInfo

HELD_OUT = ("test", "external")


@dataclass(frozen=True)
class HeldOut:
    path: Path
    info: ModelInfo
    target: Target
    predictions: pl.DataFrame
    """With each sample's `patient_id`."""
    stays: pl.DataFrame
    """The `id` and `patient_id` of every stay of the run, and whether it `helped` to make the model."""
    manifest: Manifest | None
    """Of its store, if that is still there."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """`path` is a run's folder, or one that `evaluate` wrote."""
        run = RunFolder(path)
        if not all(part.is_file() for part in (run.predictions, run.split, run.metrics)):
            raise InputError(
                f"{path} is not a finished run. Give the folder that `train`, `fit` or `evaluate` wrote, "
                "with its predictions.parquet, split.parquet and metrics.json."
            )
        predictions = pl.read_parquet(run.predictions.read_bytes()).with_columns(same_id(pl.col("id")))
        model = run.model
        if (evaluation := path / EVALUATION).is_file():
            model = Path(json.loads(evaluation.read_bytes())["model"])
        else:
            predictions = predictions.filter(split="test")
        if predictions.is_empty():
            raise InputError(f"{path} has no test split, so it held no one out. Set split.test or split.folds.")

        record = pl.read_parquet(run.split.read_bytes()).with_columns(same_id(pl.col("id")))
        if GENERATION in record.columns:  # the others are of the run that it started from, whose ids are another site's
            record = record.filter(pl.col(GENERATION) == 0)
        helped = ~pl.col("split").is_in(HELD_OUT) & ~pl.col("id").is_in(predictions["id"].implode())
        stays = record.unique("id", keep="first", maintain_order=True).select("id", "patient_id", helped=helped)
        predictions = predictions.drop("patient_id", strict=False).join(
            stays.drop("helped"), "id", maintain_order="left"
        )
        return cls(path, ModelInfo.load(model), _target(model, predictions), predictions, stays, _manifest(run))

    @property
    def times(self) -> list[str]:
        """The recipe's prediction times, in its order, of which one is compared.

        There are none if a label table gave them, or if all are scored together, as an early warning's are.
        """
        if self.info.recipe.task.definition.warns:
            return []
        return [at for at in self.info.recipe.task.at if at in self.predictions["at"]]

    @property
    def subject(self) -> str:
        """What it predicts, in words."""
        return (
            f"the column {self.info.layout.label.name}"
            if self.info.layout
            else self.info.recipe.task.definition.subject
        )


def _target(model: Path, predictions: pl.DataFrame) -> Target:
    """Under cross-validation, only the classes that every fold learned are predicted."""
    target = FeatureSpec.load(model).target
    predicted = [name for name in target.classes if f"p_{name}" in predictions.columns]
    return target.shared_with([target.model_copy(update={"classes": predicted})])


def _manifest(run: RunFolder) -> Manifest | None:
    stores = [run.store]
    if run.config.is_file() and (store := load_recipe(run.config).store):
        stores.append(store)
    return next((Manifest.load(store) for store in stores if (store / Manifest.FILE).is_file()), None)
