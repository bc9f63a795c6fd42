"""The parts of a model that are fitted outside the loop, before its first step."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import torch

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batch, Batcher
from chartfuse.data.batching.order import MAX_SAMPLES, MicroBatch
from chartfuse.data.batching.packing import pack_chunks, token_places
from chartfuse.data.features.cache import Features
from chartfuse.data.features.fitting import PROFILED_PATIENTS
from chartfuse.fusion.comparators.views import Mogonet
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.preparation.assembly import fitted_buffers

STANDARDISING_TOKENS = 8192


def initialise_parts(model: FusedModel, features: Features, engine: Engine, seed: int) -> None:
    rng = np.random.default_rng(seed)
    if isinstance(model.encoder, NoteEncoder):
        _standardise(model.encoder, features, engine, rng)
    if any(isinstance(part, Mogonet) for part in model.modules()):
        _on_first_rank(lambda: _fit_prototypes(model, features, rng), model, engine)


def table_batches(features: Features, rows: Array) -> Iterator[Batch]:
    batcher = Batcher(features.arrays, features.spec, layout=None)
    for first in range(0, len(rows), MAX_SAMPLES):
        yield batcher.collate(MicroBatch(rows[first : first + MAX_SAMPLES], 1))


def _standardise(encoder: NoteEncoder, features: Features, engine: Engine, rng: np.random.Generator) -> None:
    arrays = features.arrays
    notes = arrays.sample_notes.take(features.rows("train")).values
    chunks = rng.permutation(arrays.note_chunks.take(notes).values)
    fitting = np.searchsorted(np.cumsum(arrays.chunks.lengths[chunks[:STANDARDISING_TOKENS]]), STANDARDISING_TOKENS)
    sample = arrays.chunks.take(chunks[: max(fitting, 64)])
    if len(sample):
        pack_count = math.ceil(len(sample.values) / engine.budget.scoring)
        packs, places = pack_chunks(sample, encoder.layout, pack_count)
        if encoder.pools_tokens:
            places = token_places(packs, places)
        encoder.standardise_on(engine.to_device(packs), torch.from_numpy(places))
        engine.settle()


def _fit_prototypes(model: FusedModel, features: Features, rng: np.random.Generator) -> None:
    _, first_places = np.unique(patient_numbers(features, features.rows("train")), return_index=True)
    first_per_patient = features.rows("train")[first_places]
    for part in model.modules():
        if isinstance(part, Mogonet):
            rows = rng.permutation(first_per_patient)[:PROFILED_PATIENTS]
            part.fit(list(table_batches(features, rows)))


def patient_numbers(features: Features, rows: Array) -> Array:
    patient_ids = features.samples["patient_id"].gather(rows)
    return (patient_ids.rank("dense").cast(pl.Int64) - 1).to_numpy()


def _on_first_rank(fit: Callable[[], None], model: FusedModel, engine: Engine) -> None:
    """The other ranks get the buffers that it has fitted."""

    def fitted() -> Weights:
        fit()
        return fitted_buffers(model)

    for name, buffer in engine.ranks.from_first(fitted).items():
        module, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(module), attribute, buffer.to(engine.device))
