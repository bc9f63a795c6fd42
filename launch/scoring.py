"""From a model to predictions, and from predictions to scores. `train`, `predict` and `evaluate` share all of it."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from chartfuse.data.batch import collate
from chartfuse.data.console import progress
from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.order import deal_in_order
from chartfuse.data.outputs import new_file
from chartfuse.data.ragged import Array
from chartfuse.data.target import Target
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.training.engine import Engine
from chartfuse.launch.training.loop import ahead


def model_outputs(model: FusedModel, engine: Engine, arrays: Arrays, samples: Array, budget: int) -> Array:
    """The logits of `samples`, in their order. Ranks share the work, and all get the whole result."""
    hand = deal_in_order(arrays.by_opening(samples), arrays.tokens, engine.ranks, budget)[engine.rank]
    done = []
    with progress("scoring", len(hand), " batches") as bar:
        for micro, batch in ahead(lambda micro: (micro, collate(arrays, micro, model.layout)), hand):
            done.append(engine.predict(batch)[: len(micro.samples)])
            bar.update()
    shares = engine.gather((np.concatenate([micro.samples for micro in hand]), torch.cat(done).cpu().numpy()))
    scored, outputs = (np.concatenate(column) for column in zip(*shares, strict=True))
    if not np.isfinite(outputs).all():
        raise InputError("The model's outputs are not finite. Train again with a lower train.lr and train.adapter_lr.")
    order = np.argsort(scored)
    return np.asarray(outputs[order[np.searchsorted(scored, samples, sorter=order)]])


def prediction_table(samples: pl.DataFrame, outputs: Array, target: Target) -> pl.DataFrame:
    probabilities = torch.from_numpy(outputs.astype(np.float64) + target.shift).softmax(dim=1).numpy()
    return samples.select(
        "id",
        "at",
        pl.Series("prediction", target.classes).gather(probabilities.argmax(axis=1)),
        *(pl.Series(f"p_{name}", column) for name, column in zip(target.classes, probabilities.T, strict=True)),
        *(name for name in ("split", "label") if name in samples.columns and samples[name].count()),
    )


def score(predictions: pl.DataFrame, target: Target) -> dict[str, Any]:
    """A label that the model does not know counts as a miss."""
    from sklearn.metrics import f1_score  # a second to import

    labels, chosen = predictions["label"].to_numpy(), predictions["prediction"].to_numpy()
    probabilities = predictions.select(pl.col(f"p_{name}") for name in target.classes).to_numpy()
    hits = np.array(target.classes, object)[np.argsort(-probabilities, axis=1, kind="stable")] == labels[:, None]
    scores = {f"top{k}": float(hits[:, :k].any(axis=1).mean()) for k in (1, 2, 3)}
    for mean in ("macro", "weighted"):
        scores[f"{mean}_f1"] = float(f1_score(labels, chosen, average=mean, zero_division=0))
    return {"n": len(labels), **(scores if len(set(labels)) > 1 else dict.fromkeys(scores))}


def selection_score(predictions: pl.DataFrame, target: Target) -> tuple[str, float]:
    return "top1", float((predictions["prediction"] == predictions["label"]).to_numpy().mean())


def write_predictions(predictions: pl.DataFrame, path: Path) -> None:
    with new_file(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            predictions.write_parquet(file)
        else:  # a spreadsheet would run a cell that starts like a formula
            text = pl.col(pl.String)
            formula = text.str.contains(r"^[=+\-@\t\r]") & text.cast(pl.Float64, strict=False).is_null()
            predictions.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep()).write_csv(file)
