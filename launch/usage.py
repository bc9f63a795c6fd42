"""What a model uses: its scores without each modality, and its loss with each variable exchanged between samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from chartfuse.data.batch import Batch, collate
from chartfuse.data.console import progress
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.order import MAX_SAMPLES, MicroBatch
from chartfuse.data.ragged import Array
from chartfuse.fusion import edits
from chartfuse.fusion.modalities import without
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.settings import MODALITIES
from chartfuse.launch.frozen import reusing_vectors
from chartfuse.launch.training.engine import Engine

Edit = Callable[[Batch], Batch]


@dataclass(frozen=True)
class Usage:
    """The model's outputs for a subsample, as it is and changed."""

    rows: Array
    whole: Array
    without: dict[str, Array]
    exchanged: dict[str, Array]


def measure_usage(
    model: FusedModel, engine: Engine, arrays: Arrays, spec: FeatureSpec, rows: Array, size: int
) -> Usage:
    """The LM reads the subsample's notes once. After that, all ranks do the same light work."""
    rows = np.random.default_rng(0).permutation(rows)[:size]
    with reusing_vectors(model.encoder, arrays, rows, engine):
        parts = np.array_split(rows, max(-(-len(rows) // MAX_SAMPLES), 1))
        batches = [collate(arrays, MicroBatch(part, 1), model.layout) for part in parts]
    modalities = {name: partial(_without, place) for place, name in enumerate(MODALITIES) if getattr(spec.needs, name)}
    variables = dict(variable_edits(spec, edits.from_a_neighbour))
    with progress("what the model uses", 1 + len(modalities) + len(variables), " passes") as bar:

        def outputs(edit: Edit) -> Array:
            bar.update()
            return torch.cat([engine.predict(edit(batch)) for batch in batches]).cpu().numpy()[: len(rows)]

        changed = ({name: outputs(edit) for name, edit in each.items()} for each in (modalities, variables))
        return Usage(rows, outputs(lambda batch: batch), *changed)


def variable_edits(spec: FeatureSpec, change: edits.Change) -> Iterator[tuple[str, Edit]]:
    numbers, categories = (
        {name: n for n, name in enumerate(names)} for names in (spec.static.numbers, spec.static.categories)
    )
    variables = list(spec.series.variables) if spec.series else []
    for name in {**numbers, **categories} if spec.needs.static_table else ():
        edit = partial(edits.change_field, number=numbers.get(name), category=categories.get(name), change=change)
        yield f"{name} (static)" if name in variables else name, edit
    for place, name in enumerate(variables):
        yield name, partial(edits.change_variable, variable=place, change=change)


def _without(modality: int, batch: Batch) -> Batch:
    return without(batch, (torch.arange(len(MODALITIES)) == modality).expand(len(batch.weights_S), -1))
