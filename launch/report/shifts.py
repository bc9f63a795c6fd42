"""How new data differ from the training split."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.series import STAY_SUMMARIES
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.ragged import Array
from chartfuse.data.settings import MIN_PATIENTS
from chartfuse.launch.report.page import Block, Table, Text

LARGE_SHIFT, LARGE_GAP = 0.5, 0.2
RECORDED = "Variables that are recorded, or have a known category, much more or less often."
MOVED = "Variables whose mean has moved, in about standard deviations. A large move may be another unit."
UNSEEN = "Categories that the model does not know, and reads as missing."
Profile = dict[str, tuple[float, float | None]]


def variable_values(arrays: Arrays, rows: Array, spec: FeatureSpec) -> dict[str, Array]:
    """Each sample's scaled value or mean of each variable, and NaN where it has none. A known category is 0."""
    values = dict(zip(spec.static.categories, np.where(arrays["categories"][rows] > 0, 0, np.nan).T, strict=True))
    values |= dict(zip(spec.static.numbers, arrays["numbers"][rows].T, strict=True))
    if spec.series:
        means = arrays["summaries"][rows, :: len(STAY_SUMMARIES)].T
        values |= {
            name + " (series)" * (name in values): own for name, own in zip(spec.series.variables, means, strict=True)
        }
    return values


def profile(values: dict[str, Array]) -> Profile:
    """Each variable's share of samples that have it, and its mean if enough do."""
    present = {name: own[~np.isnan(own)] for name, own in values.items()}
    return {
        name: (
            float(f"{len(own) / len(values[name]):.2g}"),
            round(float(own.mean()), 2) if len(own) >= MIN_PATIENTS else None,
        )
        for name, own in present.items()
    }


@dataclass(frozen=True)
class Shifts:
    missing_variables: list[str]
    recorded_shares: dict[str, list[float]]
    shifted_variables: dict[str, float]
    unseen_categories: list[list[object]]

    @classmethod
    def between(cls, before: Profile, now: Profile, unseen: pl.DataFrame) -> Self:
        means = ((name, before[name][1], mean) for name, (_, mean) in now.items())
        moved = {name: round(new - old, 2) for name, old, new in means if old is not None and new is not None}
        shares = {name: [before[name][0], share] for name, (share, _) in now.items()}
        counted = unseen.group_by("name", "category").agg(patients=pl.len()).sort("name", "category")
        common = pl.when(pl.col("patients") >= MIN_PATIENTS).then("category").otherwise(pl.lit("(rare ones)"))
        return cls(
            [name for name, (_, share) in shares.items() if not share],
            {name: pair for name, pair in shares.items() if abs(pair[0] - pair[1]) >= LARGE_GAP},
            {
                name: moved[name]
                for name in sorted(moved, key=lambda n: -abs(moved[n]))
                if abs(moved[name]) >= LARGE_SHIFT
            },
            [list(row) for row in counted.group_by("name", common, maintain_order=True).agg(pl.sum("patients")).rows()],
        )

    def blocks(self) -> list[Block]:
        recorded = [[name, *shares] for name, shares in self.recorded_shares.items()]
        tables = [
            Table("recorded", RECORDED, ["variable", "share in training", "share here"], recorded),
            Table("shifts", MOVED, ["variable", "shift"], list(self.shifted_variables.items())),
            Table("unseen-categories", UNSEEN, ["field", "category", "patients"], self.unseen_categories, 2),
        ]
        blocks: list[Block] = [table for table in tables if table.rows]
        if self.missing_variables:
            blocks.insert(
                0, Text(f"No sample has {', '.join(self.missing_variables)}. Is it named otherwise here?", "caution")
            )
        return blocks or [Text("No variable is missing or much shifted, and there is no unseen category.")]
