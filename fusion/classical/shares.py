"""The share that each of two models gets in their mix."""

from collections.abc import Callable

import numpy as np
from scipy import special

SHARES = np.linspace(0, 1, 21)
PRIOR_SPREAD = 0.2


def likely_share(deviance: Callable[[float], float], expected: float) -> float:
    """The mean of the share's posterior, from a normal prior about the `expected` one and the validation `deviance`.

    A small validation split leaves it near what was expected, and a large one takes it to where the loss is least.
    """
    deviances = np.array([deviance(share) for share in SHARES])
    posterior = special.softmax(-(deviances + ((SHARES - expected) / PRIOR_SPREAD) ** 2) / 2)
    return round(float(posterior @ SHARES), 2)
