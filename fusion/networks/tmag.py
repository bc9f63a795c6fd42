"""T-MAG: a gate fuses the static pair and each window's pair, and an LSTM reads them in order of time."""

import math

import torch
from torch import Tensor, nn

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.hierarchy import GroupAttention
from chartfuse.fusion.towers import (
    Modality,
    SeriesTower,
    StaticTower,
    SummaryTower,
    WindowLSTM,
    at_place,
    has_static_table,
    last_window,
    note_slots,
    two_layer_lstm,
)

EPSILON = 1e-6


class Gate(nn.Module):
    """g = sigmoid(W[main; aux] + b), H = g * (W_h aux) + b_h, E = main + min(beta |main| / |H|, 1) H.

    Without the main modality E = W_h aux, and without the other E = main.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(2 * width, width)
        self.shift = nn.Linear(width, width, bias=False)
        self.shift_bias = nn.Parameter(torch.zeros(width))
        self.log_beta = nn.Parameter(torch.zeros(1))

    def forward(self, main: Modality, aux: Modality) -> Tensor:
        shifted = self.shift(aux.vectors)
        h = self._opening(main, aux) * shifted + self.shift_bias
        alpha = (self.log_beta.exp() * _norm(main.vectors) / _norm(h)).clamp_max(1)
        has_aux = aux.present[..., None]
        return torch.where(main.present[..., None], main.vectors + alpha * h * has_aux, shifted * has_aux)

    def weights(self, main: Modality, aux: Modality) -> Tensor:
        """The mean of g, or NaN where there is no pair to fuse."""
        return self._opening(main, aux).mean(dim=-1).masked_fill(~(main.present & aux.present), torch.nan)

    def _opening(self, main: Modality, aux: Modality) -> Tensor:
        return torch.sigmoid(self.gate(torch.cat([main.vectors, aux.vectors], dim=-1)))


class Backtracking(nn.Module):
    """Causal self-attention over the windows, added to each. Padding comes last, so no real window sees it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 2 * width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, windows_SWD: Tensor) -> Tensor:
        earlier: Tensor = self.weights(windows_SWD) @ self.value(windows_SWD)
        return windows_SWD + earlier

    def weights(self, windows_SWD: Tensor) -> Tensor:
        query, key = self.project(windows_SWD).chunk(2, dim=-1)
        scores = query @ key.mT / math.sqrt(query.shape[-1])
        later = torch.ones_like(scores[0], dtype=torch.bool).triu(1)
        return torch.softmax(scores.masked_fill(later, -torch.inf), dim=-1)


class TMag(nn.Module):
    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._settings = settings
        self._needs = needs
        self._sizes = sizes
        width = settings.width
        dropout = settings.dropout
        temporal = needs.temporal_table or needs.temporal_notes

        self.notes = GroupAttention(width) if needs.notes else None
        self.static_tower = StaticTower(sizes, width, dropout) if needs.static_table else None
        self.series_tower = SeriesTower(sizes, width, dropout, settings.summaries) if needs.temporal_table else None
        self.note_windows = WindowLSTM(sizes.window_steps, width) if needs.temporal_notes else None

        self.static_gate = Gate(width) if needs.static_table and needs.static_notes else None
        self.temporal_gate = Gate(width) if needs.temporal_table and needs.temporal_notes else None
        self.backtracking = Backtracking(width) if temporal and settings.backtracking else None
        self.dropout = SampleDropout(dropout)
        self.lstm = two_layer_lstm(width, steps=1 + sizes.windows)

        summarised = needs.temporal_table and settings.summaries
        self.summary_tower = SummaryTower(sizes, width, dropout, needs.static_table) if summarised else None
        # Through four LSTM layers alone, too little gradient reaches the LM for it to keep up with the summaries.
        self.stay_notes = GroupAttention(width) if needs.notes and settings.summaries else None

        self.width = width
        if self.stay_notes is not None:
            self.width += 2 * width  # the static notes and the temporal notes
        if self.summary_tower is not None:
            self.width += self.summary_tower.width

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        vectors = [self._state_at_cutoff(batch, notes_ND)]
        if self.summary_tower is not None:
            vectors.append(self.summary_tower(batch))
        if self.stay_notes is not None and (notes := batch.notes) is not None:
            for of_kind in (notes.static_SM, ~notes.static_SM):
                vectors.append(self.stay_notes(notes_ND, notes.notes_SM.masked_fill(~of_kind, -1)))
        return torch.cat(vectors, dim=1)

    def _state_at_cutoff(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        """The LSTM reads the static pair as day 0, and then each window."""
        slots = None
        if self.notes is not None and batch.notes is not None:
            slots = note_slots(self.notes, batch.notes, notes_ND, self._sizes.steps)
        static = self._static(batch, slots)
        windows = self._windows(batch, slots)

        days = static[:, None]
        last = torch.zeros_like(batch.steps_S)
        if windows is not None:
            if self.backtracking is not None:
                windows = self.backtracking(windows)
            days = torch.cat([days, windows], dim=1)
            last = last_window(batch, self._sizes) + 1
        states = self.lstm(self.dropout(days, batch.noise_S))[0]
        return at_place(states, last)

    def _static(self, batch: Batch, slots: Modality | None) -> Tensor:
        pair = {}
        if self.static_tower is not None:
            pair["table"] = Modality(self.static_tower(batch), has_static_table(batch, self._sizes.first))
        if self._needs.static_notes and slots is not None:
            pair["notes"] = Modality(slots.vectors[:, 0], slots.present[:, 0])
        fused = _fuse(self.static_gate, pair, self._settings.static_main)
        if fused is None:
            return batch.weights_S.new_zeros(len(batch.weights_S), self._settings.width)
        return fused

    def _windows(self, batch: Batch, slots: Modality | None) -> Tensor | None:
        pair = {}
        if self.series_tower is not None and batch.series is not None:
            vectors = self.series_tower(batch.series, batch.steps_S, batch.noise_S)
            counts_STV = batch.series.counts_STV[..., : (self._sizes.first or self._sizes).variables]
            pair["table"] = Modality(vectors, self._by_window(counts_STV.any(dim=-1)))
        if self.note_windows is not None and slots is not None:
            vectors = self.note_windows(slots.vectors[:, 1:], batch.steps_S)
            pair["notes"] = Modality(vectors, self._by_window(slots.present[:, 1:]))
        return _fuse(self.temporal_gate, pair, self._settings.temporal_main)

    def _by_window(self, present_ST: Tensor) -> Tensor:
        return present_ST.unflatten(1, (self._sizes.windows, -1)).any(dim=-1)  # type: ignore[no-any-return]


def _fuse(gate: Gate | None, pair: dict[str, Modality], main: str) -> Tensor | None:
    if gate is not None:
        aux = "table" if main == "notes" else "notes"
        fused: Tensor = gate(pair[main], pair[aux])
        return fused
    if not pair:
        return None
    only = next(iter(pair.values()))
    return only.vectors * only.present[..., None]


def _norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=-1, keepdim=True) + EPSILON).sqrt()
