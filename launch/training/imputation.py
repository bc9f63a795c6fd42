"""`task.name=imputation`: scores `series.fill` on measurements that were hidden from it."""

from pathlib import Path
from typing import Any

import numpy as np

from chartfuse.data.base.errors import InputError
from chartfuse.data.features.cache import Features
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.fusion.networks.imputers import Filling
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.preparation.assembly import build_filling
from chartfuse.launch.scoring.predictions import model_outputs, sample_job
from chartfuse.launch.training.trainer import Course

CLOSE = 0.5
"""A filled value counts as right within this much of the scaled truth: about half a standard deviation."""


class Imputation(Course):
    model: Filling

    def build(self, features: Path) -> None:
        self._features = own = Features(features)
        self.model, self.lm, self.chunk_tokens = build_filling(self.recipe, own.spec), None, 0
        self.job = sample_job(
            self.model, own, self.inputs, lambda: ("negative_mae", -self._scores("validation")["mae"])
        )

    def finish(self, best: Weights) -> dict[str, Any]:
        self.engine.assign(best)
        own = self._features
        scores = {split: self._scores(split) for split in SPLITS[1:] if len(own.rows(split))}
        return scores | {"excluded": own.excluded | own.left_out}

    def _scores(self, split: str) -> dict[str, Any]:
        arrays, rows = self._features.arrays, self._features.rows(split)
        errors = np.abs(model_outputs(self.model, self.engine, arrays, rows) - arrays["hidden"][rows])
        if not len(errors := errors[~np.isnan(errors)].astype(np.float64)):
            raise InputError(f"The {split} split has too few measurements to hide any. Prepare more stays.")
        scores = {"mae": errors.mean(), "rmse": (errors**2).mean() ** 0.5, "accuracy": (errors <= CLOSE).mean()}
        return {"n": len(errors)} | {name: float(value) for name, value in scores.items()}
