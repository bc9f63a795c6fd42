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

NEIGHBOURS = 3
VIEW_SCORES = 8


class Views(nn.Module):
    """The static table, the series' summaries and the notes, of which `widths` lists those that there are."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._reads_static = needs.static_table
        self._one_hot_width = sizes.categories + 1
        self.widths: list[int] = []
        if needs.static_table:
            self.widths.append(sizes.numbers + self._one_hot_width)
        if needs.temporal_table:
            self.widths.append(sizes.stay_summaries)
        if needs.notes:
            self.widths.append(settings.width)
        self.notes = GroupAttention(settings.width) if needs.notes else None

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> list[Tensor]:
        views = [view.nan_to_num() for view in self.tables(batch)]
        if self.notes and batch.notes:
            views.append(self.notes(notes_ND, batch.notes.notes_SM))
        return views

    def tables(self, batch: Batch) -> list[Tensor]:
        tables = []
        if self._reads_static:
            zeros = batch.weights_S.new_zeros(len(batch.weights_S), self._one_hot_width)
            one_hot = zeros.scatter(1, batch.categories_SF.long(), 1)
            tables.append(torch.cat([batch.numbers_SF, one_hot], dim=1))
        if batch.series:
            tables.append(batch.series.summaries_SF)
        return tables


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
        self.views = Views(settings, needs, sizes)
        self.width = settings.width
        table_count = sum([needs.static_table, needs.temporal_table])
        widths = self.views.widths
        self.dropouts = nn.ModuleList(SampleDropout(settings.dropout / 2) for _ in widths)
        self.graphs = nn.ModuleList(
            ViewGraph(inputs, self.width, learned=index >= table_count) for index, inputs in enumerate(widths)
        )
        self.across = nn.Sequential(nn.Linear(VIEW_SCORES ** len(widths), self.width), nn.LeakyReLU(0.25))

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        product = batch.weights_S.new_ones(len(batch.weights_S), 1)
        for dropout, graph, view in zip(self.dropouts, self.graphs, self.views(batch, notes_ND), strict=True):
            scores = graph(dropout(view, batch.noise_S))
            product = (product[:, :, None] * scores[:, None]).flatten(1)
        vectors: Tensor = self.across(product)
        return vectors

    def fit(self, patients: Sequence[Batch]) -> None:
        """Form the tables' prototypes, from one sample of each training patient. Those left over stay zero."""
        by_table = zip(*map(self.views.tables, patients), strict=True)
        for graph, parts in zip(self.graphs, by_table, strict=False):
            means = torch.from_numpy(fit_prototypes(torch.cat(parts).numpy())).nan_to_num()
            graph.get_buffer("prototypes")[: len(means)].copy_(means)


class Adnn(nn.Module):
    """Attention weighs each feature, and a deep network reads the weighted features."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self.views = Views(settings, needs, sizes)
        self.width = settings.width
        features = sum(self.views.widths)
        width = settings.width
        self.dropout = SampleDropout(settings.dropout / 2)
        self.attention = nn.Sequential(nn.Linear(features, width), nn.Tanh(), nn.Linear(width, features), nn.Softmax(1))
        self.deep = nn.Sequential(
            nn.Linear(features, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
        )

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> Tensor:
        features = self.dropout(torch.cat(self.views(batch, notes_ND), dim=1), batch.noise_S)
        vectors: Tensor = self.deep(features * self.attention(features) * features.shape[1])
        return vectors
