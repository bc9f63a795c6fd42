"""A batch with one variable or note taken away or exchanged, to see what the model makes of it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from chartfuse.data.batching.batch import Batch, Series

Change = Callable[[Tensor, float], Tensor]
"""Takes a variable's part of a tensor, and the value that means missing there."""


def removed(values: Tensor, missing: float) -> Tensor:
    return torch.full_like(values, missing)


def from_a_neighbour(values: Tensor, missing: float) -> Tensor:
    return values.roll(1, dims=0)


def change_field(batch: Batch, number: int | None, category: int | None, change: Change) -> Batch:
    """A static field may be a number, a category, or both."""
    numbers, categories = batch.numbers_SF, batch.categories_SF
    return replace(
        batch,
        numbers_SF=numbers if number is None else _changed(numbers, number, numbers.shape[1], torch.nan, change),
        categories_SF=categories
        if category is None
        else _changed(categories, category, categories.shape[1], 0, change),
    )


def change_variable(batch: Batch, variable: int, change: Change) -> Batch:
    series = batch.series
    assert series is not None
    count = series.counts_STV.shape[-1]
    parts = (
        (series.values_STV, torch.nan),
        (series.counts_STV, 0),
        (series.summaries_SWF, torch.nan),
        (series.summaries_SF, torch.nan),
    )
    return replace(
        batch, series=Series(*(_changed(values, variable, count, missing, change) for values, missing in parts))
    )


def without_note(batch: Batch, note: int) -> Batch:
    notes = batch.notes
    assert notes is not None
    by_sample, by_group = (members.masked_fill(members == note, -1) for members in (notes.notes_SM, notes.notes_GM))
    groups = notes.groups_ST.masked_fill((by_group < 0).all(dim=1)[notes.groups_ST], -1)
    return replace(batch, notes=replace(notes, notes_SM=by_sample, notes_GM=by_group, groups_ST=groups))


def _changed(values: Tensor, place: int, count: int, missing: float, change: Change) -> Tensor:
    by_variable: Tensor = values.clone().unflatten(-1, (count, -1))
    by_variable[..., place, :] = change(by_variable[..., place, :], missing)
    return by_variable.flatten(-2)
