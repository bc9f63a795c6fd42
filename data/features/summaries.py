"""Each variable's summaries over all that a sample knows."""

from collections.abc import Callable

import numpy as np

from chartfuse.data.base.ragged import Array

# "Recent" is the later half of the steps. Totals matter for amounts, such as urine and doses.
STAY_SUMMARIES = ("mean", "min", "max", "first", "last", "recent mean", "count", "recent count", "recent total")
WINDOW_SUMMARIES = STAY_SUMMARIES[:3]


def window_summaries(cells: Array, values: Array, size: int) -> Array:
    """[size, `WINDOW_SUMMARIES`], from each measurement's cell and its value. A cell without any has NaN."""
    summaries = [means(cells, values, size), _extreme(np.fmin.at, cells, values, size)]
    return np.stack([*summaries, _extreme(np.fmax.at, cells, values, size)], axis=-1, dtype=np.float32)


def stay_summaries(cells: Array, values: Array, amounts: Array, places: Array, recent: Array, size: int) -> Array:
    """[size, `STAY_SUMMARIES`]. `places` give the order in which a cell's values were measured."""
    places = places.astype(np.float64)
    first_and_last = np.full((2, size), np.nan)
    for chosen, extreme in zip(first_and_last, (np.fmin.at, np.fmax.at), strict=True):
        is_extreme = places == _extreme(extreme, cells, places, size)[cells]
        chosen[cells[is_extreme]] = values[is_extreme]

    counts = np.bincount(cells, minlength=size)
    recent_cells = cells[recent]
    others = [
        *first_and_last,
        means(recent_cells, values[recent], size),
        np.log1p(counts),
        np.log1p(np.bincount(recent_cells, minlength=size)),
        np.where(counts > 0, np.arcsinh(np.bincount(recent_cells, amounts[recent], size)), np.nan),
    ]
    return np.column_stack([window_summaries(cells, values, size), *others]).astype(np.float32)


def means(cells: Array, values: Array, size: int) -> Array:
    counts = np.bincount(cells, minlength=size)
    return np.divide(np.bincount(cells, values, size), counts, out=np.full(size, np.nan), where=counts > 0)


def _extreme(reduce_at: Callable[[Array, Array, Array], None], cells: Array, values: Array, size: int) -> Array:
    extremes = np.full(size, np.nan, values.dtype)
    reduce_at(extremes, cells, values)
    return extremes
