"""The folds' held-out predictions as one table, with its scores."""

import json
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from chartfuse.data.base.cautions import listed
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.tasks.splits import fold_unit
from chartfuse.data.tasks.target import Target
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.scoring.predictions import pooled, score_cautions, score_splits


@dataclass(frozen=True)
class PooledFolds:
    target: Target
    """What all the folds predict."""
    predictions: pl.DataFrame
    """In the store's order."""
    metrics: dict[str, Any]
    fold_cautions: dict[str, list[int]]
    """The folds that have each."""

    @classmethod
    def of(cls, inputs: Inputs, runs: list[RunFolder], target: Target) -> Self:
        """`target` is that of the fit on everyone."""
        recipe = inputs.recipe
        shared_target = target.shared_with([FeatureSpec.load(run.model).target for run in runs])
        rows = pooled([pl.read_parquet(run.predictions.read_bytes()) for run in runs])
        rows = rows.drop([f"p_{name}" for name in target.classes if name not in shared_target.classes], strict=False)
        predictions = {"validation": _apart_by_fold(rows.filter(split="validation")), "test": rows.filter(split="test")}

        fold_metrics = {fold: json.loads(run.metrics.read_bytes()) for fold, run in enumerate(runs, 1)}
        metrics = score_splits(predictions, shared_target, recipe.task)
        metrics["cross_validation"] = {
            "by": fold_unit(inputs.store, recipe.split),
            "folds": [{"fold": fold, **scores["test"]} for fold, scores in fold_metrics.items()],
        }
        metrics["cautions"] = score_cautions(predictions, metrics, shared_target)
        if unscored := [name for name in target.classes if name not in shared_target.classes]:
            caution = f"Too rare for some folds to learn, and so neither scored nor calibrated: {listed(unscored)}."
            metrics["cautions"].append(caution)

        fold_cautions: dict[str, list[int]] = {}
        for fold, scores in fold_metrics.items():
            for caution in scores["cautions"]:
                fold_cautions.setdefault(caution, []).append(fold)
        in_order = inputs.store.stays.select("id").join(predictions["test"], "id", maintain_order="left_right")
        return cls(shared_target, in_order, metrics, fold_cautions)

    def seen_beside(self, final: pl.DataFrame) -> pl.DataFrame:
        """Each stay's `split`. Those that a cap kept out of the `final` samples have still been through the folds."""
        others = self.predictions.join(final, "id", "anti", maintain_order="left")
        return pl.concat([final.select("id", "split"), others.select("id", split=pl.lit("train"))])

    def metrics_beside(self, final_cautions: list[str]) -> dict[str, Any]:
        """The run's scores, with the cautions of the fit on everyone and of each fold."""
        cautions = list(dict.fromkeys([*self.metrics["cautions"], *final_cautions]))
        for caution, folds in self.fold_cautions.items():
            if caution not in cautions:
                where = "Fold" if len(folds) == 1 else "Folds"
                cautions.append(f"{where} {', '.join(map(str, folds))}: {caution}")
        return self.metrics | {"cautions": cautions}


def _apart_by_fold(validation: pl.DataFrame) -> pl.DataFrame:
    """A patient may validate in several folds. Scores by patient must not add up the alerts of their models."""
    if "patient_id" not in validation.columns:
        return validation
    return validation.with_columns(patient_id=pl.concat_str("fold", "patient_id", separator=":"))
