"""The objective of `task.name=imputation`: to score `series.fill` on measurements that were hidden from it."""

from pathlib import Path
from typing import Any

import numpy as np

from chartfuse.data.base.errors import InputError
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.windows import hidden_values
from chartfuse.data.features.cache import Features
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import build_filling
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.scoring.scorer import Scorer
from chartfuse.launch.training.objective import Job, Objective
from chartfuse.launch.training.sample_job import sample_job, say_sample_counts

CLOSE = 0.5
"""A filled value counts as right within this much of the scaled truth: about half a standard deviation."""


class Imputation(Objective):
    def __init__(self, inputs: Inputs, features: Path, engine: Engine) -> None:
        self._inputs = inputs
        self._engine = engine
        self._features = Features(features)
        self._batcher = Batcher(self._features.arrays, self._features.spec, layout=None)
        self.model = build_filling(inputs.recipe, self._features.spec)
        self.lm = None
        self.chunk_tokens = 0
        say_sample_counts(self._features)

    def job(self) -> Job:
        return sample_job(self._inputs, self._features, self._engine, self._batcher, self._validate)

    def finish(self, best: Weights, lm_changed: bool, run: RunFolder, stop: StopWish) -> dict[str, Any]:
        self._engine.assign(best)
        features = self._features
        scorer = Scorer(self._engine, self._batcher)
        scores = {split: self._scores(scorer, split) for split in features.held_out_rows()}
        return scores | {"excluded": features.excluded | features.left_out}

    def _validate(self, scorer: Scorer) -> tuple[str, float]:
        return "negative_mae", -self._scores(scorer, "validation")["mae"]

    def _scores(self, scorer: Scorer, split: str) -> dict[str, Any]:
        rows = self._features.rows(split)
        errors = np.abs(scorer.outputs(rows) - hidden_values(self._features.arrays, rows, self._features.spec))
        errors = errors[~np.isnan(errors)].astype(np.float64)
        if not len(errors):
            raise InputError(f"The {split} split has too few measurements to hide any. Prepare more stays.")
        scores = {"mae": errors.mean(), "rmse": (errors**2).mean() ** 0.5, "accuracy": (errors <= CLOSE).mean()}
        return {"n": len(errors)} | {name: float(value) for name, value in scores.items()}
