"""Comparators that read each sequence with a dense, convolutional or recurrent network."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.comparators.streams import Read, Streams
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.networks.tmag import Gate
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.towers import Modality, at_place, two_layer_lstm


class Dense(nn.Module):
    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(slots * width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())

    def forward(self, slots_STD: Tensor, valid_ST: Tensor) -> Tensor:
        vectors: Tensor = self.layers(slots_STD.flatten(1))
        return vectors


class Convolutions(nn.Module):
    """Two layers, then the maximum over time."""

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, slots_STD: Tensor, valid_ST: Tensor) -> Tensor:
        states = slots_STD.mT
        for layer in self.layers:
            states = layer(states).relu() * valid_ST[:, None]
        return states.amax(dim=2)


class Recurrent(nn.Module):
    """Two LSTM layers, and their last state before the cut-off."""

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.lstm = two_layer_lstm(width)

    def forward(self, slots_STD: Tensor, valid_ST: Tensor) -> Tensor:
        return at_place(self.lstm(slots_STD)[0], valid_ST.sum(dim=1) - 1)


class Bidirectional(nn.Module):
    """The maximum over time of an LSTM's states in each direction. The backward one starts at the cut-off."""

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        halves = (width // 2, width - width // 2)
        self.lstms = nn.ModuleList(nn.LSTM(width, half, batch_first=True) for half in halves)

    def forward(self, slots_STD: Tensor, valid_ST: Tensor) -> Tensor:
        reversed_places = valid_ST.sum(dim=1, keepdim=True) - valid_ST.cumsum(1)
        reversed_STD = slots_STD.take_along_dim(reversed_places[..., None], dim=1)
        forwards, backwards = self.lstms
        states = torch.cat([forwards(slots_STD)[0], backwards(reversed_STD)[0]], dim=2)
        return states.masked_fill(~valid_ST[..., None], -1).amax(dim=1)


class Dnn(nn.Module):
    """The static vector and every step's vectors, end to end."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.streams = Streams(settings, needs, sizes)
        self.width = settings.width
        self.dropout = SampleDropout(settings.dropout)
        self.dense = Dense(self.width, 1 + len(self.streams.names) * self.streams.slots)

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        static, timed, valid = self.streams(batch, notes_ND)
        slots = torch.cat([static.vectors[:, None], *(stream.vectors for stream in timed.values())], dim=1)
        vectors: Tensor = self.dense(self.dropout(slots, batch.noise_S), valid)
        return vectors


class Lstm(nn.Module):
    """Each step's table and notes side by side, after the static pair as day 0."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.streams = Streams(settings, needs, sizes)
        self.width = 2 * settings.width if needs.notes else settings.width
        self.dropout = SampleDropout(settings.dropout)
        self.recurrent = Recurrent(self.width, self.streams.slots)

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        static, timed, valid = self.streams(batch, notes_ND)
        tables = nn.functional.pad(static.vectors[:, None], (0, 0, 0, valid.shape[1] - 1))
        if "series" in timed:
            tables = tables + timed.pop("series").vectors
        slots = torch.cat([tables, *(stream.vectors for stream in timed.values())], dim=2)
        vectors: Tensor = self.recurrent(self.dropout(slots, batch.noise_S), valid)
        return vectors


class Concatenation(nn.Module):
    """Each sequence becomes a vector by itself, and the vectors are joined."""

    def __init__(self, reader: type[nn.Module], settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.streams = Streams(settings, needs, sizes)
        self.readers = nn.ModuleList(reader(settings.width, self.streams.slots) for _ in self.streams.names)
        self.width = settings.width * (1 + len(self.streams.names))

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        modalities = self._modalities(self.streams(batch, notes_ND))
        return torch.cat([modality.vectors for modality in modalities], dim=1)

    def _modalities(self, read: Read) -> list[Modality]:
        """A vector for the notes and for the series, where the model reads them, and then the static table's."""
        modalities = []
        for reader, stream in zip(self.readers, read.timed.values(), strict=True):
            modalities.append(Modality(reader(stream.vectors, read.valid_ST), stream.present.any(dim=1)))
        return [*modalities, read.static]


class Mag(Concatenation):
    """The notes are the main modality, which each of the others shifts through a gate."""

    def __init__(self, reader: type[nn.Module], settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__(reader, settings, needs, sizes)
        self.width = settings.width
        self.gates = nn.ModuleList(Gate(settings.width) for _ in self.readers)

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        main, *others = self._modalities(self.streams(batch, notes_ND))
        for gate, aux in zip(self.gates, others, strict=True):
            main = Modality(gate(main, aux), main.present | aux.present)
        return main.vectors


def glaucoma_notes(settings: ModelSettings, needs: Needs, sizes: Sizes) -> nn.Module:
    """Glaucoma-fusion's network. Boosted trees read its tables."""
    return Concatenation(Convolutions, settings, replace(needs, static_table=False, temporal_table=False), sizes)
