"""What a model uses: its scores without each modality, and its loss with each variable exchanged between samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch

from chartfuse.data.base.console import progress
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching import edits
from chartfuse.data.batching.batch import Batch, Batcher
from chartfuse.data.batching.order import MAX_SAMPLES, MicroBatch
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.codes import ALL_CODES
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.fusion.classical.model import ClassicalModel
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.networks.modalities import without
from chartfuse.fusion.settings import MODALITIES
from chartfuse.launch.scoring.scorer import Scorer

Edit = Callable[[Batch], Batch]


@dataclass(frozen=True)
class Importance:
    """The model's outputs for a subsample, as it is and changed."""

    rows: Array
    whole: Array
    without: dict[str, Array]
    exchanged: dict[str, Array]

    def combined(self, other: Self, combine: Callable[[Array, Array], Array]) -> Self:
        """The importance of a model whose outputs `combine` those of two."""
        return replace(
            self,
            whole=combine(self.whole, other.whole),
            without={name: combine(outputs, other.without[name]) for name, outputs in self.without.items()},
            exchanged={name: combine(outputs, other.exchanged[name]) for name, outputs in self.exchanged.items()},
        )


def network_importance(model: FusedModel, scorer: Scorer, spec: FeatureSpec, rows: Array, size: int) -> Importance:
    """The LM reads the subsample's notes once. After that, all ranks do the same light work."""
    rows = _subsample(rows, size)
    scorer = scorer.having_read(model.encoder, rows)
    return _importance(scorer.engine.predict, _batches(scorer.batcher, rows), spec, rows)


def classical_importance(
    model: ClassicalModel, arrays: Arrays, spec: FeatureSpec, rows: Array, size: int
) -> Importance:
    """On the same subsample as a network's. Most edits leave a batch's notes alone, so their words are counted once."""
    rows = _subsample(rows, size)
    batches = _batches(Batcher(arrays, spec, layout=None), rows)
    word_counts = {id(batch.notes): model.word_counts(batch) for batch in batches}

    def predict(batch: Batch) -> torch.Tensor:
        return batch.weights_S.new_tensor(model.outputs(batch, word_counts.get(id(batch.notes))))

    return _importance(predict, batches, spec, rows)


def _subsample(rows: Array, size: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[:size]


def _batches(batcher: Batcher, rows: Array) -> list[Batch]:
    parts = np.array_split(rows, max(math.ceil(len(rows) / MAX_SAMPLES), 1))
    return [batcher.collate(MicroBatch(part, 1)) for part in parts]


def _importance(
    predict: Callable[[Batch], torch.Tensor], batches: list[Batch], spec: FeatureSpec, rows: Array
) -> Importance:
    modalities = {name: partial(_without, place) for place, name in enumerate(MODALITIES) if spec.needs.reads(name)}
    variables = dict(variable_edits(spec, edits.from_a_neighbour))
    with progress("what the model uses", 1 + len(modalities) + len(variables), " passes") as bar:

        def outputs(edit: Edit) -> Array:
            bar.update()
            return torch.cat([predict(edit(batch)) for batch in batches]).cpu().numpy()[: len(rows)]

        return Importance(
            rows,
            whole=outputs(lambda batch: batch),
            without={name: outputs(edit) for name, edit in modalities.items()},
            exchanged={name: outputs(edit) for name, edit in variables.items()},
        )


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
