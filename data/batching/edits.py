"""A batch with one variable or note taken away or exchanged, to see what the model makes of it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from chartfuse.data.batching.batch import Batch, Codes, Series

Change = Callable[[Tensor, float], Tensor]
"""Takes a variable's part of a tensor, and the value that means missing there."""


def from_a_neighbour(values: Tensor, missing: float) -> Tensor:
    return values.roll(1, dims=0)


def change_field(batch: Batch, number: int | None, category: int | None, change: Change) -> Batch:
    """A static field may be a number, a category, or both."""
    numbers = batch.numbers_SF
    if number is not None:
        numbers = _changed(numbers, number, numbers.shape[1], torch.nan, change)
    categories = batch.categories_SF
    if category is not None:
        categories = _changed(categories, category, categories.shape[1], 0, change)
    return replace(batch, numbers_SF=numbers, categories_SF=categories)


def change_variable(batch: Batch, variable: int, change: Change) -> Batch:
    series = batch.series
    assert series is not None
    count = series.counts_STV.shape[-1]
    changed = Series(
        values_STV=_changed(series.values_STV, variable, count, torch.nan, change),
        counts_STV=_changed(series.counts_STV, variable, count, 0, change),
        summaries_SWF=_changed(series.summaries_SWF, variable, count, torch.nan, change),
        summaries_SF=_changed(series.summaries_SF, variable, count, torch.nan, change),
    )
    return replace(batch, series=changed)


def change_codes(batch: Batch, change: Change) -> Batch:
    codes = batch.codes
    assert codes is not None
    return replace(batch, codes=Codes(change(codes.ids_SWK, 0), change(codes.counts_SWK, 0)))


def _changed(values: Tensor, place: int, count: int, missing: float, change: Change) -> Tensor:
    by_variable: Tensor = values.clone().unflatten(-1, (count, -1))
    by_variable[..., place, :] = change(by_variable[..., place, :], missing)
    return by_variable.flatten(-2)
