"""The tabular features as plain named columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.series import STAY_SUMMARIES
from chartfuse.data.features.spec import FeatureSpec

ARRAYS = ("numbers", "categories", "summaries")


@dataclass(frozen=True)
class Columns:
    names: list[str]
    """Of the numbers, and then of the categories."""
    numbers: Array
    categories: Array
    """Each field's value by its id among all fields' values, or 0."""
    values: int

    @classmethod
    def of(cls, arrays: Any, rows: Array, spec: FeatureSpec) -> Self:
        """Those that the model reads."""
        static = spec.needs.static_table or spec.needs.words
        fields = slice(None if static else 0)
        names, numbers = list(spec.static.numbers)[fields], [arrays["numbers"][rows, fields]]
        if spec.series:
            names += [f"{variable} ({summary})" for variable in spec.series.variables for summary in STAY_SUMMARIES]
            numbers.append(arrays["summaries"][rows])
        names += list(spec.static.categories)[fields]
        return cls(names, np.hstack(numbers), arrays["categories"][rows, fields], spec.sizes.categories * static)
