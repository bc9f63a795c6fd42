"""The outputs on which a model's blend, calibration and thresholds are settled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.target import Target
from chartfuse.launch.runs.run_folder import RunFolder


@dataclass(frozen=True)
class Tuning:
    """Samples that were not learned from: the validation split or, for the fit on everyone, what each fold held out."""

    samples: pl.DataFrame
    labels: Array
    network: Array
    classical: Array
    """The outputs of the two halves of a blend. A model that has only one gives it for both."""
    keeps_first: bool
    """Under `train.init`, whether the classical half is the first run's."""

    def save(self, path: Path) -> None:
        np.savez(path, network=self.network, classical=self.classical, keeps_first=self.keeps_first)

    @classmethod
    def out_of_fold(cls, folds: list[RunFolder], target: Target) -> Self:
        """What the folds saved, in the terms of `target`."""
        sources = [FeatureSpec.load(fold.model).target for fold in folds]
        shared = target.shared_with(sources)
        tables = []
        halves: dict[str, list[Array]] = {"network": [], "classical": []}
        votes = []
        for fold, source in zip(folds, sources, strict=True):
            tables.append(pl.read_parquet(fold.predictions.read_bytes()).filter(split="test"))
            with np.load(fold.test_outputs) as saved:
                votes.append(bool(saved["keeps_first"]))
                for half, outputs in halves.items():
                    outputs.append(target.translated(shared.translated(saved[half], source), shared))

        samples = pl.concat(tables, how="diagonal_relaxed")
        labels = np.array(OUTCOMES[target.kind].encode(samples, target))
        if shared.classes != target.classes:  # a label that a fold lacks has no outputs, so it must not be calibrated
            labels *= np.isin(target.classes, shared.classes)
        network, classical = map(np.vstack, halves.values())
        return cls(samples, labels, network, classical, keeps_first=2 * sum(votes) >= len(votes))
