"""A batch without some of its samples' modalities, as if they had never been recorded."""

from dataclasses import replace

import torch
from torch import Tensor

from chartfuse.data.batching.batch import Batch, Series
from chartfuse.data.batching.edits import change_codes
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.dropout import uniform
from chartfuse.fusion.settings import MODALITIES


def without(batch: Batch, absent_SM: Tensor) -> Batch:
    """`absent_SM` has a column for each of `MODALITIES`."""
    static_table, static_notes, temporal_table, temporal_notes = absent_SM.T[..., None]

    series = batch.series
    if series is not None:
        gone = temporal_table[..., None]
        series = Series(
            series.values_STV.masked_fill(gone, torch.nan),
            series.counts_STV.masked_fill(gone, 0),
            series.summaries_SWF.masked_fill(gone, torch.nan),
            series.summaries_SF.masked_fill(temporal_table, torch.nan),
        )

    notes = batch.notes
    if notes is not None:
        first_slot = torch.arange(notes.groups_ST.shape[1], device=absent_SM.device) == 0
        notes = replace(
            notes,
            notes_SM=notes.notes_SM.masked_fill(torch.where(notes.static_SM, static_notes, temporal_notes), -1),
            groups_ST=notes.groups_ST.masked_fill(torch.where(first_slot, static_notes, temporal_notes), -1),
        )

    if batch.codes is not None:
        batch = change_codes(batch, lambda values, missing: values.masked_fill(temporal_table[..., None], missing))

    numbers = batch.numbers_SF.masked_fill(static_table, torch.nan)
    categories = batch.categories_SF * ~static_table
    return replace(batch, numbers_SF=numbers, categories_SF=categories, series=series, notes=notes)


def drop_modalities(batch: Batch, needs: Needs, rate: float) -> Batch:
    """Modality dropout. A sample that would lose every modality that the model reads loses none."""
    read = batch.weights_S.new_tensor([needs.reads(name) for name in MODALITIES]).bool()
    absent = uniform(batch.noise_S, 0, torch.Size([len(batch.noise_S), len(MODALITIES)])) < rate
    keeps_some = (read & ~absent).any(dim=1, keepdim=True)
    return without(batch, absent & keeps_some)
