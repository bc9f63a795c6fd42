"""What a model uses: its scores without each modality, and its loss with each variable exchanged between samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from chartfuse.data.base.console import progress
from chartfuse.data.base.errors import StoppedError
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching import edits
from chartfuse.data.batching.batch import Batch, Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.codes import ALL_CODES
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.fusion.classical.model import ClassicalModel
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.networks.modalities import without
from chartfuse.fusion.settings import MODALITIES
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.scoring.scorer import Scorer

Edit = Callable[[Batch], Batch]

BATCH_SIZE = 125
MEASURED_VARIABLES = 15
"""Every variable is exchanged in the first batch. So many of them, which move the outputs most, go on to the others."""


@dataclass(frozen=True)
class Importance:
    """The model's outputs for a subsample, as it is and changed."""

    rows: Array
    whole: Array
    without: dict[str, Array]
    exchanged: dict[str, Array]
    """Where there are many variables, those that move the outputs least have only the first batch."""

    @property
    def measured(self) -> dict[str, Array]:
        """`exchanged`, less the variables that were screened out. From one batch, their rise would be mostly noise."""
        screened = min(map(len, self.exchanged.values()), default=len(self.rows))
        if screened == len(self.rows):
            return self.exchanged
        firsts = {name: outputs[:screened] for name, outputs in self.exchanged.items()}
        return {name: self.exchanged[name] for name in _moving_most(firsts, self.whole[:screened])}

    def combined(self, other: Self, combine: Callable[[Array, Array], Array]) -> Self:
        """The importance of a model whose outputs `combine` those of two."""
        return replace(
            self,
            whole=combine(self.whole, other.whole),
            without={name: combine(outputs, other.without[name]) for name, outputs in self.without.items()},
            exchanged={name: combine(outputs, other.exchanged[name]) for name, outputs in self.exchanged.items()},
        )


def network_importance(
    model: FusedModel, scorer: Scorer, spec: FeatureSpec, rows: Array, size: int, stop: StopWish | None = None
) -> Importance:
    """The LM reads the subsample's notes once. After that, all ranks do the same work."""
    ranks = scorer.engine.ranks
    rows = _subsample(rows, size)
    scorer = scorer.having_read(model.encoder, rows)

    def predict(batch: Batch) -> torch.Tensor:
        if stop and any(ranks.gather(stop.is_made)):
            raise StoppedError("Stopped while finding what the model uses. The same command resumes the run.")
        return scorer.engine.predict(batch)

    def screen(firsts: dict[str, Array], whole: Array) -> list[str]:
        return ranks.from_first(lambda: _moving_most(firsts, whole))  # rounding must not part the ranks

    return _importance(predict, _batches(scorer.batcher, rows), spec, rows, screen)


def classical_importance(
    model: ClassicalModel, arrays: Arrays, spec: FeatureSpec, rows: Array, size: int, network: Importance | None
) -> Importance:
    """On the same samples as the `network`. Most edits leave a batch's notes alone, so their words are counted once."""
    rows = _subsample(rows, size)
    batches = _batches(Batcher(arrays, spec, layout=None), rows)
    word_counts = {id(batch.notes): model.word_counts(batch) for batch in batches}

    def predict(batch: Batch) -> torch.Tensor:
        return batch.weights_S.new_tensor(model.outputs(batch, word_counts.get(id(batch.notes))))

    def screen(firsts: dict[str, Array], whole: Array) -> list[str]:
        if network is None:
            return _moving_most(firsts, whole)
        return [name for name, outputs in network.exchanged.items() if len(outputs) == len(rows)]

    return _importance(predict, batches, spec, rows, screen)


def _moving_most(exchanged: dict[str, Array], whole: Array) -> list[str]:
    """Labels play no part, so the choice does not inflate the rise in loss of those that are chosen."""
    return sorted(exchanged, key=lambda name: -np.linalg.norm(exchanged[name] - whole))[:MEASURED_VARIABLES]


def _subsample(rows: Array, size: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[:size]


def _batches(batcher: Batcher, rows: Array) -> list[Batch]:
    parts = np.array_split(rows, max(len(rows) // BATCH_SIZE, 1))
    return [batcher.collate(MicroBatch(part, 1)) for part in parts]


def _importance(
    predict: Callable[[Batch], torch.Tensor],
    batches: list[Batch],
    spec: FeatureSpec,
    rows: Array,
    screen: Callable[[dict[str, Array], Array], list[str]],
) -> Importance:
    modalities = {name: partial(_without, place) for place, name in enumerate(MODALITIES) if spec.needs.reads(name)}
    variables = dict(variable_edits(spec, edits.from_a_neighbour))
    further = min(MEASURED_VARIABLES, len(variables)) * (len(batches) - 1)
    total = (1 + len(modalities)) * len(batches) + len(variables) + further
    with progress("what the model uses", total, " batches") as bar:

        def outputs(edit: Edit, chosen: list[Batch]) -> list[Array]:
            bar.update(len(chosen))
            return [predict(edit(batch)).cpu().numpy()[: len(rows)] for batch in chosen]

        whole = outputs(lambda batch: batch, batches)
        hidden = {name: np.vstack(outputs(edit, batches)) for name, edit in modalities.items()}
        exchanged = {name: outputs(edit, batches[:1])[0] for name, edit in variables.items()}
        for name in screen(exchanged, whole[0]):
            exchanged[name] = np.vstack([exchanged[name], *outputs(variables[name], batches[1:])])
    return Importance(rows, np.vstack(whole), hidden, exchanged)


def variable_edits(spec: FeatureSpec, change: edits.Change) -> Iterator[tuple[str, Edit]]:
    numbers = {name: place for place, name in enumerate(spec.static.numbers)}
    categories = {name: place for place, name in enumerate(spec.static.categories)}
    variables = list(spec.series.variables) if spec.series else []
    if spec.needs.static_table:
        for name in numbers | categories:
            edit = partial(edits.change_field, number=numbers.get(name), category=categories.get(name), change=change)
            label = f"{name} (static)" if name in variables else name
            yield label, edit
    for place, name in enumerate(variables):
        yield name, partial(edits.change_variable, variable=place, change=change)
    if spec.codes:
        yield ALL_CODES, partial(edits.change_codes, change=change)


def _without(modality: int, batch: Batch) -> Batch:
    hidden = torch.arange(len(MODALITIES)) == modality
    return without(batch, hidden.expand(len(batch.weights_S), -1))
