"""Comparators that read one flat vector for each modality: MOGONET and ADNN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.filling import PROTOTYPES, fit_prototypes
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.hierarchy import GroupAttention

NEIGHBOURS, VIEW_SCORES = 3, 8


class Views(nn.Module):
    """The static table, the series' summaries and the notes, of which `widths` lists those that there are."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._static, self._values = needs.static_table, sizes.categories + 1
        self.widths = [sizes.numbers + self._values] * self._static + [sizes.stay_summaries] * needs.temporal_table
        self.widths += [settings.width] * needs.notes
        self.notes = GroupAttention(settings.width) if needs.notes else None

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> list[Tensor]:
        views = [view.nan_to_num() for view in self.tables(batch)]
        return views + ([self.notes(notes_ND, batch.notes.notes_SM)] if self.notes and batch.notes else [])

    def tables(self, batch: Batch) -> list[Tensor]:
        one_hot = batch.weights_S.new_zeros(len(batch.weights_S), self._values)
        static = torch.cat([batch.numbers_SF, one_hot.scatter(1, batch.categories_SF.long(), 1)], dim=1)
        return [static] * self._static + ([batch.series.summaries_SF] if batch.series else [])


class ViewGraph(nn.Module):
    """Two graph convolutions. A sample's neighbours are its most similar prototypes, and never other samples."""

    prototypes: Tensor

    def __init__(self, inputs: int, width: int, learned: bool) -> None:
        super().__init__()
        if learned:  # the notes' vectors move in training, so their prototypes must too
            self.prototypes = nn.Parameter(0.1 * torch.randn(PROTOTYPES, inputs))
        else:
            self.register_buffer("prototypes", torch.zeros(PROTOTYPES, inputs))
        self.layers = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width)])
        self.scores = nn.Linear(width, VIEW_SCORES)

    def forward(self, view_SD: Tensor) -> Tensor:
        nodes = torch.cat([self.prototypes, view_SD])
        directions = functional.normalize(nodes, eps=1e-6)
        similarity = (directions @ directions[:PROTOTYPES].T).relu()
        edges = similarity * (similarity >= similarity.topk(NEIGHBOURS).values[:, -1:])
        edges = edges / (edges.sum(dim=1, keepdim=True) + 1)
        for layer in self.layers:  # each node also has an edge of weight 1 to itself
            mixed = nodes * (1 - edges.sum(dim=1, keepdim=True)) + edges @ nodes[:PROTOTYPES]
            nodes = functional.leaky_relu(layer(mixed), 0.25)
        return torch.sigmoid(self.scores(nodes[PROTOTYPES:]))


class Mogonet(nn.Module):
    """A graph network scores each view, and a dense one reads the outer product of the views' scores."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.views, self.width = Views(settings, needs, sizes), settings.width
        tables, widths = needs.static_table + needs.temporal_table, self.views.widths
        self.dropouts = nn.ModuleList(SampleDropout(settings.dropout / 2) for _ in widths)
        self.graphs = nn.ModuleList(ViewGraph(own, self.width, n >= tables) for n, own in enumerate(widths))
        self.across = nn.Sequential(nn.Linear(VIEW_SCORES ** len(widths), self.width), nn.LeakyReLU(0.25))

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        product = batch.weights_S.new_ones(len(batch.weights_S), 1)
        for dropout, graph, view in zip(self.dropouts, self.graphs, self.views(batch, notes_ND), strict=True):
            product = (product[:, :, None] * graph(dropout(view, batch.noise_S))[:, None]).flatten(1)
        vectors: Tensor = self.across(product)
        return vectors

    def fit(self, patients: Sequence[Batch]) -> None:
        """Form the tables' prototypes, from one sample of each training patient. Those left over stay zero."""
        for graph, parts in zip(self.graphs, zip(*map(self.views.tables, patients), strict=True), strict=False):
            means = torch.from_numpy(fit_prototypes(torch.cat(parts).numpy())).nan_to_num()
            graph.get_buffer("prototypes")[: len(means)].copy_(means)


class Adnn(nn.Module):
    """Attention weighs each feature, and a deep network reads the weighted features."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.views, self.width = Views(settings, needs, sizes), settings.width
        features, width = sum(self.views.widths), settings.width
        self.dropout = SampleDropout(settings.dropout / 2)
        self.attention = nn.Sequential(nn.Linear(features, width), nn.Tanh(), nn.Linear(width, features), nn.Softmax(1))
        layers = (nn.Linear(inputs, width) for inputs in (features, width, width))
        self.deep = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        features = self.dropout(torch.cat(self.views(batch, notes_ND), dim=1), batch.noise_S)
        vectors: Tensor = self.deep(features * self.attention(features) * features.shape[1])
        return vectors
