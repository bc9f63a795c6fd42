"""What most comparators read: a vector for the static table, and a sequence each for the series and the notes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.hierarchy import GroupAttention
from chartfuse.fusion.towers import Modality, StaticTower, before_cutoff, has_static_table, note_slots, step_inputs


class Read(NamedTuple):
    static: Modality
    """Zeros, if the model reads no static table."""
    timed: dict[str, Modality]
    """Slot 0 holds the static notes, and slot t + 1 is step t. Slots after the cut-off hold zeros."""
    valid_ST: Tensor


class Streams(nn.Module):
    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._width = settings.width
        self.slots = 1 + sizes.steps
        self.names: list[str] = []
        if needs.notes:
            self.names.append("notes")
        if needs.temporal_table:
            self.names.append("series")

        self.dropout = SampleDropout(settings.dropout / 2)
        self.static_tower = StaticTower(sizes, self._width, settings.dropout) if needs.static_table else None
        self.notes = GroupAttention(self._width) if needs.notes else None
        self.step = nn.Linear(3 * sizes.variables, self._width) if needs.temporal_table else None

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Read:
        valid = before_cutoff(batch.steps_S + 1, self.slots)
        static = Modality(batch.weights_S.new_zeros(len(valid), self._width), torch.zeros_like(valid[:, 0]))
        if self.static_tower is not None:
            static = Modality(self.static_tower(batch), has_static_table(batch))

        timed = {}
        if self.notes is not None and batch.notes is not None:
            timed["notes"] = note_slots(self.notes, batch.notes, notes_ND, self.slots - 1)
        if self.step is not None and batch.series is not None:
            kept = self.dropout(torch.ones_like(batch.series.values_STV[:, :1]), batch.noise_S)
            steps = self.step((step_inputs(batch.series) * kept[..., None]).flatten(-2)).relu()
            measured = functional.pad(batch.series.counts_STV.any(dim=-1), (1, 0))
            timed["series"] = Modality(functional.pad(steps, (0, 0, 1, 0)) * valid[..., None], measured & valid)
        return Read(static, timed, valid)
