"""Towers turn tables into vectors."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import FirstInputs, Sizes
from chartfuse.data.batching.batch import Batch, Notes, Series
from chartfuse.fusion.dropout import SampleDropout

TYPICAL_DISTANCE = 0.7
SHORT_SEQUENCE = 25
"""An LSTM learns to remember this many steps by itself."""
SUMMARY_WIDENING = 4


class Modality(NamedTuple):
    vectors: Tensor
    present: Tensor


def note_slots(attention: nn.Module, notes: Notes, notes_ND: Tensor | None, steps: int) -> Modality:
    """One vector for the static notes, then one for each step's notes."""
    groups = functional.pad(notes.groups_ST, (0, 1 + steps - notes.groups_ST.shape[1]), value=-1)
    vectors = functional.embedding(groups.clamp_min(0), attention(notes_ND, notes.notes_GM))
    return Modality(vectors * (groups >= 0)[..., None], groups >= 0)


def has_static_table(batch: Batch, first: FirstInputs | None = None) -> Tensor:
    ids = batch.categories_SF
    if first is None:
        return (ids > 0).any(dim=1) | batch.numbers_SF.isfinite().any(dim=1)
    has_category = torch.isin(ids, ids.new_tensor(first.categories)).any(dim=1)
    return has_category | batch.numbers_SF[:, : first.numbers].isfinite().any(dim=1)


def step_inputs(series: Series) -> Tensor:
    """Three numbers for each step and variable: its value, whether it was measured, and how fresh it is."""
    measured = series.counts_STV > 0
    now = torch.arange(measured.shape[1], device=measured.device)[:, None]
    latest = torch.where(measured, now, -1).cummax(dim=1).values
    # 1 for a fresh value, less as it ages, and 0 where there has been none: so no value is mistaken for a zero.
    freshness = (latest >= 0) / (1 + (now - latest).log1p())
    return torch.stack([series.values_STV.nan_to_num(), measured, freshness], dim=-1)


def before_cutoff(steps_S: Tensor, steps: int) -> Tensor:
    return torch.arange(steps, device=steps_S.device) < steps_S[:, None]


def last_window(batch: Batch, sizes: Sizes) -> Tensor:
    return (batch.steps_S - 1) // sizes.window_steps


def at_place(states_STD: Tensor, places_S: Tensor) -> Tensor:
    return states_STD.take_along_dim(places_S[:, None, None], dim=1)[:, 0]


def head_count(width: int) -> int:
    return math.gcd(width, 4)


def feed_forward(width: int) -> nn.Module:
    """The second half of a Transformer's layer, without its residual."""
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def number_pieces(numbers: Tensor) -> Tensor:
    """Each scaled number, and how much further than usual it is from normal, since too low is often as bad as too high.

    A linear layer over these gives each number an embedding. Only a missing number has two zeros.
    """
    return torch.stack([numbers, numbers.abs() - TYPICAL_DISTANCE], dim=-1).nan_to_num()


class StaticEmbedding(nn.Module):
    """A linear layer over the one-hot categories and reference-range bins, and the numbers' pieces."""

    def __init__(self, sizes: Sizes, width: int) -> None:
        super().__init__()
        self.categories = nn.Embedding(sizes.categories + 1, width)
        nn.init.normal_(self.categories.weight, std=0.1)
        self.numbers = nn.Linear(2 * sizes.numbers + 1, width, bias=False)
        nn.init.normal_(self.numbers.weight, std=0.1)

    def forward(self, batch: Batch) -> Tensor:
        one_hot = (self.categories(batch.categories_SF) * (batch.categories_SF > 0)[..., None]).sum(dim=1)
        pieces = functional.pad(number_pieces(batch.numbers_SF).flatten(1), (0, 1), value=1)
        vectors: Tensor = one_hot + self.numbers(pieces)
        return vectors


class StaticTower(nn.Module):
    def __init__(self, sizes: Sizes, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = StaticEmbedding(sizes, width)
        self.dropout = SampleDropout(dropout)
        self.output = nn.Sequential(nn.GELU(), nn.Linear(width, width))

    def forward(self, batch: Batch) -> Tensor:
        vectors: Tensor = self.output(self.dropout(self.embedding(batch), batch.noise_S))
        return vectors


class SummaryTower(nn.Module):
    """One wide layer over each variable's summaries for the whole stay, and perhaps over the static fields."""

    def __init__(self, sizes: Sizes, width: int, dropout: float, static: bool) -> None:
        super().__init__()
        self.width = SUMMARY_WIDENING * width
        self.dropout = SampleDropout(dropout / 2)
        self.summaries = nn.Linear(2 * sizes.stay_summaries, self.width)
        self.static = StaticEmbedding(sizes, self.width) if static else None

    def forward(self, batch: Batch) -> Tensor:
        assert batch.series is not None
        numbers = batch.series.summaries_SF
        kept = self.dropout(torch.ones_like(numbers), batch.noise_S)
        hidden = self.summaries((number_pieces(numbers) * kept[..., None]).flatten(1))
        return functional.gelu(hidden if self.static is None else hidden + self.static(batch))


def two_layer_lstm(width: int, steps: int = 1) -> nn.LSTM:
    """Starts by passing its input on and remembering it. By default, four layers would pass on almost nothing.

    Over many `steps`, its units start with memories of all spans up to that (Tallec and Ollivier, 2018).
    """
    lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
    log_spans = torch.linspace(0, math.log(steps) if steps > SHORT_SEQUENCE else 0, width)
    for name, parameter in lstm.named_parameters():
        entry, forget, cell, output = parameter.data.chunk(4)
        if name.startswith("bias_ih"):
            entry.sub_(log_spans)
            forget.copy_(0.5 + log_spans)
            output.fill_(1)
        elif name.startswith("weight_ih"):
            nn.init.orthogonal_(cell)
    return lstm


class WindowLSTM(nn.Module):
    """Two LSTM layers read each window's steps, and the state at its last step before the cut-off stands for it."""

    def __init__(self, window_steps: int, width: int) -> None:
        super().__init__()
        self._steps = window_steps
        self.lstm = two_layer_lstm(width)

    def forward(self, steps_STD: Tensor, steps_S: Tensor) -> Tensor:
        windows = steps_STD.unflatten(1, (-1, self._steps))
        states = self.lstm(windows.flatten(0, 1))[0].view(windows.shape)
        starts = torch.arange(windows.shape[1], device=steps_S.device) * self._steps
        last = (steps_S[:, None] - 1 - starts).clamp(0, self._steps - 1)
        ends: Tensor = states.take_along_dim(last[..., None, None], dim=2)[:, :, 0]
        return ends


class SeriesTower(nn.Module):
    """A vector per window, from each step's values, masks and times since the last measurement."""

    def __init__(self, sizes: Sizes, width: int, dropout: float, summaries: bool) -> None:
        super().__init__()
        self.dropout = SampleDropout(dropout / 2)
        self.step = nn.Sequential(nn.Linear(3 * sizes.variables, width), nn.ReLU())
        self.windows = WindowLSTM(sizes.window_steps, width)
        self.summaries = nn.Linear(sizes.window_summaries, width) if summaries else None

    def forward(self, series: Series, steps_S: Tensor, noise_S: Tensor) -> Tensor:
        inputs = step_inputs(series)
        kept = self.dropout(torch.ones_like(series.values_STV[:, :1]), noise_S)
        vectors: Tensor = self.windows(self.step((inputs * kept[..., None]).flatten(-2)), steps_S)
        if self.summaries is not None:
            by_variable = series.summaries_SWF.nan_to_num().unflatten(-1, (inputs.shape[2], -1))
            vectors = vectors + self.summaries((by_variable * kept[..., None]).flatten(-2)).tanh()
        return vectors


class CodeTower(nn.Module):
    """Each window's codes are a bag of embeddings. An LSTM reads the bags in order, and their sum stands beside it."""

    def __init__(self, sizes: Sizes, width: int, dropout: float) -> None:
        super().__init__()
        self.width = 2 * width
        self._sizes = sizes
        self.dropout = SampleDropout(dropout / 2)
        self.embedding = nn.EmbeddingBag(sizes.codes + 1, width, mode="sum", padding_idx=0)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.lstm = two_layer_lstm(width)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.codes is not None
        ids_SWK = batch.codes.ids_SWK
        every_code = self.embedding.weight.new_ones(len(ids_SWK), 1, self._sizes.codes + 1)
        kept = self.dropout(every_code, batch.noise_S).take_along_dim(ids_SWK, dim=2)
        weights = kept * batch.codes.counts_SWK.to(kept.dtype).log1p()
        bags = self.embedding(ids_SWK.flatten(0, 1), per_sample_weights=weights.flatten(0, 1))
        bags_SWD = bags.unflatten(0, ids_SWK.shape[:2])

        # Divided by the root of their number, a thousand codes are as long a vector as ten.
        last_counted = (self._sizes.first or self._sizes).codes
        sizes_SW1 = ((ids_SWK > 0) & (ids_SWK <= last_counted)).sum(dim=2, keepdim=True)
        whole = bags_SWD.sum(dim=1) / sizes_SW1.sum(dim=1).clamp_min(1).sqrt()
        states = self.lstm(bags_SWD / sizes_SW1.clamp_min(1).sqrt())[0]
        return torch.cat([at_place(states, last_window(batch, self._sizes)), whole], dim=1)
