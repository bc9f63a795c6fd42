"""Scores under many weightings of the samples at once: a bootstrap over patients, or a survey's weights."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.featurizer import holds
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.metrics import class_probabilities, flags

RESAMPLES = 1000
CELLS = 2_000_000
Scores = dict[str, Array]


def bootstrap(predictions: pl.DataFrame, target: Target, weighted: bool = False) -> Scores:
    """Each score in each resample of the `patient_id`s. The same patients get the same resamples, so models pair up."""
    base = predictions["weight"].fill_null(0).to_numpy() if weighted else 1.0
    blocks = [weighted_scores(predictions, target, counts * base) for counts in _resamples(predictions["patient_id"])]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def interval(values: Array) -> list[float] | None:
    """The central 95%. There is none if many resamples have no score, as when they lack an event."""
    finite = values[np.isfinite(values)]
    return list(map(float, np.percentile(finite, [2.5, 97.5]))) if len(finite) >= 0.9 * len(values) else None


def weighted_scores(predictions: pl.DataFrame, target: Target, weights: Array) -> Scores:
    """`weights` has a row for each weighting. The scores are those of `metrics.score`."""
    weights = weights.astype(np.float64)

    def mean(values: Array) -> Array:
        return np.asarray(weights @ values / weights.sum(axis=1))

    with np.errstate(divide="ignore", invalid="ignore"):
        labels, chosen = predictions["label"], predictions["prediction"]
        if target.kind == "regression":
            errors, centred = (chosen - labels).to_numpy(), (labels - labels.mean()).to_numpy()
            spread = mean(centred**2) - mean(centred) ** 2
            return {"mae": mean(np.abs(errors)), "rmse": mean(errors**2) ** 0.5, "r2": 1 - mean(errors**2) / spread}
        if target.kind == "multiclass":
            both = (pl.concat([labels, chosen]).rank("dense").to_numpy() - 1).reshape(2, -1, 1)
            truth, picked = both == np.arange(both.max() + 1)
            places = labels.replace_strict({name: n for n, name in enumerate(target.classes)}, default=-1).to_numpy()
            ranked = (
                np.argsort(-class_probabilities(predictions, target), axis=1, kind="stable")[:, :3] == places[:, None]
            )
            return {f"top{k}": mean(ranked[:, :k].any(axis=1)) for k in (1, 2, 3)} | _f1(truth, picked, weights, np.nan)
        truth, probabilities = flags(predictions, target)
        each = np.ma.masked_invalid([_areas(*pair, weights) for pair in zip(truth.T, probabilities.T, strict=True)])
        areas = dict(zip(("auroc", "auprc"), each.mean(axis=0).filled(np.nan), strict=True))
        if target.kind == "multilabel":
            return areas | _f1(truth, holds(chosen, target), weights, 0)
        f1 = _f1(truth, chosen.to_numpy()[:, None] == 1, weights, 0)["macro_f1"]
        return areas | {"f1": f1, "brier": mean((probabilities - truth)[:, 0] ** 2)}


def _resamples(patients: pl.Series) -> Iterator[Array]:
    owners, chance = patients.rank("dense").to_numpy() - 1, np.random.default_rng(0)
    count, size = int(owners.max()) + 1, max(CELLS // len(owners), 1)
    for start in range(0, RESAMPLES, size):
        draws = chance.integers(count, size=(min(size, RESAMPLES - start), count))
        yield np.stack([np.bincount(row, minlength=count) for row in draws])[:, owners]


def _areas(truth: Array, probabilities: Array, weights: Array) -> tuple[Array, Array]:
    order = np.argsort(-probabilities, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(probabilities[order])), len(order) - 1)
    weights = weights[:, order]
    hits, flagged = (weights * truth[order]).cumsum(axis=1)[:, ends], weights.cumsum(axis=1)[:, ends]
    gains, events, others = np.diff(hits, prepend=0), hits[:, -1], (flagged - hits)[:, -1]
    auroc = (np.diff(flagged - hits, prepend=0) * (hits - gains / 2)).sum(axis=1) / (events * others)
    return auroc, np.where(np.isfinite(auroc), (gains * np.nan_to_num(hits / flagged)).sum(axis=1) / events, np.nan)


def _f1(truth: Array, picked: Array, weights: Array, absent: float) -> Scores:
    """A class that is neither true nor picked scores `absent`."""
    support = weights @ truth
    f1 = np.nan_to_num(2 * (weights @ (truth & picked)) / (support + weights @ picked), nan=absent)
    return {"macro_f1": np.nanmean(f1, axis=1), "weighted_f1": np.nansum(f1 * support, axis=1) / support.sum(axis=1)}
