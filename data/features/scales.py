"""Robust scaling: a few impossible values neither move it nor reach the model at full size."""

from typing import Self

import numpy as np

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.ragged import Array


class Scale(Settings):
    center: float = 0
    spread: float = 1

    @classmethod
    def fit(cls, values: Array) -> Self:
        lowest, low, center, high, highest = np.quantile(values.astype(np.float64), [0.01, 0.25, 0.5, 0.75, 0.99])
        spread = (high - low) / 1.35 or (highest - lowest) / 2 or 1.0
        return cls(center=float(f"{center:.4g}"), spread=float(f"{spread:.4g}"))


def standardise(values: Array, center: Array | float, spread: Array | float) -> Array:
    """Close to a z-score near the centre, and logarithmic far from it."""
    scaled: Array = 2 * np.arcsinh((values - center) / spread / 2)
    return scaled.astype(np.float32)
