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
        tables = []
        network = []
        classical = []
        votes = []
        for fold in folds:
            tables.append(pl.read_parquet(fold.predictions.read_bytes()).filter(split="test"))
            source = FeatureSpec.load(fold.model).target
            with np.load(fold.test_outputs) as saved:
                network.append(target.translated(saved["network"], source))
                classical.append(target.translated(saved["classical"], source))
                votes.append(bool(saved["keeps_first"]))

        samples = pl.concat(tables, how="diagonal_relaxed")
        labels = np.array(OUTCOMES[target.kind].encode(samples, target))
        return cls(samples, labels, np.vstack(network), np.vstack(classical), keeps_first=2 * sum(votes) >= len(votes))
