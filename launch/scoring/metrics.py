"""From predictions to scores. `train` and `evaluate` share it."""

from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.featurizer import holds
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.data.tasks.target import Target

HEADLINE = {"binary": "auroc", "multilabel": "auroc", "multiclass": "top1", "regression": "mae"}
LOWER_IS_BETTER = ("mae", "rmse", "brier", "perplexity", "bits_per_byte")
NAMES = {
    **{name: name.upper() for name in ("auroc", "auprc", "f1", "mae", "rmse")},
    **{f"top{k}": f"Top-{k} accuracy" for k in (1, 2, 3)},
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "r2": "R²",
    "perplexity": "Perplexity",
    "bits_per_byte": "Bits per byte",
}
RETROSPECTIVE = "Retrospective: the inputs run to discharge, so these scores are not those of a forecast."


def score_splits(predictions: dict[str, pl.DataFrame], target: Target, task: TaskSettings) -> dict[str, Any]:
    """Each split's scores at the first prediction time, and under `by_time` those at each of several."""
    times = [at for at in task.at if any(at in split["at"] for split in predictions.values())]
    if len(task.at) == 1 or not times:  # one time, or a label table's own
        metrics: dict[str, Any] = {name: score(split, target) for name, split in predictions.items()}
    else:
        by_time = {
            at: {name: score(split.filter(at=at), target) for name, split in predictions.items()} for at in task.at
        }
        metrics = by_time[task.at[0]] | {"by_time": by_time}
    return metrics | ({"retrospective": True, "caution": RETROSPECTIVE} if task.retrospective else {})


def score(predictions: pl.DataFrame, target: Target) -> dict[str, Any]:
    """Scores are null where there is one class. A class that the model does not know counts as a miss."""
    scorer, names = _SCORERS[target.kind]
    scores = scorer(predictions, target) if predictions["label"].n_unique() > 1 else [None] * len(names)
    return {"n": predictions.height} | {
        name: None if x is None else float(x) for name, x in zip(names, scores, strict=True)
    }


def selection_score(predictions: pl.DataFrame, target: Target) -> tuple[str, float]:
    """The score that chooses the checkpoint; higher is better. With few events, AUROC is too noisy to choose by."""
    if target.kind == "multiclass":
        return "top1", float((predictions["prediction"] == predictions["label"]).to_numpy().mean())
    if target.kind == "regression":
        return "negative_mae", -float((predictions["prediction"] - predictions["label"]).abs().to_numpy().mean())
    truth, probabilities = flags(predictions, target)
    return "log_likelihood", float(np.log(np.where(truth, probabilities, 1 - probabilities).clip(1e-12)).mean())


def _multiclass(predictions: pl.DataFrame, target: Target) -> list[Any]:
    labels, chosen = predictions["label"].to_numpy(), predictions["prediction"].to_numpy()
    ranked = np.array(target.classes, object)[
        np.argsort(-class_probabilities(predictions, target), axis=1, kind="stable")
    ]
    tops = [(ranked[:, :k] == labels[:, None]).any(axis=1).mean() for k in (1, 2, 3)]
    return tops + [_sklearn().f1_score(labels, chosen, average=mean, zero_division=0) for mean in ("macro", "weighted")]


def _binary(predictions: pl.DataFrame, target: Target) -> list[Any]:
    labels, probabilities, metrics = predictions["label"], predictions["probability"], _sklearn()
    areas = [area(labels, probabilities) for area in (metrics.roc_auc_score, metrics.average_precision_score)]
    f1 = metrics.f1_score(labels, predictions["prediction"], zero_division=0)
    return [*areas, f1, metrics.brier_score_loss(labels, probabilities)]


def _multilabel(predictions: pl.DataFrame, target: Target) -> list[Any]:
    """The areas are means over the labels that both hold and fail in the split."""
    (truth, probabilities), metrics = flags(predictions, target), _sklearn()
    varied = np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))
    areas = [
        np.mean([area(truth[:, k], probabilities[:, k]) for k in varied]) if len(varied) else None
        for area in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    chosen = holds(predictions["prediction"], target)
    f1 = [metrics.f1_score(*pair, zero_division=0) for pair in zip(truth.T, chosen.T, strict=True)]
    return [*areas, np.mean(f1), np.average(f1, weights=truth.sum(axis=0)) if truth.any() else None]


def _regression(predictions: pl.DataFrame, target: Target) -> list[Any]:
    metrics = _sklearn()
    errors = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    return [error(predictions["label"], predictions["prediction"]) for error in errors]


def flags(predictions: pl.DataFrame, target: Target) -> tuple[Array, Array]:
    if target.kind == "binary":
        return predictions.select("label").to_numpy() == 1, predictions.select("probability").to_numpy()
    return holds(predictions["label"], target), class_probabilities(predictions, target)


def class_probabilities(predictions: pl.DataFrame, target: Target) -> Array:
    return np.column_stack([predictions[f"p_{name}"].to_numpy() for name in target.classes])


def _sklearn() -> Any:
    from sklearn import metrics  # a second to import, and `predict` scores nothing

    return metrics


_SCORERS = {
    "multiclass": (_multiclass, ("top1", "top2", "top3", "macro_f1", "weighted_f1")),
    "binary": (_binary, ("auroc", "auprc", "f1", "brier")),
    "multilabel": (_multilabel, ("auroc", "auprc", "macro_f1", "weighted_f1")),
    "regression": (_regression, ("mae", "rmse", "r2")),
}
