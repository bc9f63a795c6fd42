"""The parts of a model that are fitted outside the loop: before its first step, or after its last."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import torch

from chartfuse.data.batch import Batch, collate
from chartfuse.data.console import say
from chartfuse.data.features.cache import Features
from chartfuse.data.features.fitting import PROFILED_PATIENTS
from chartfuse.data.order import MAX_SAMPLES, MicroBatch
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS
from chartfuse.data.text.packing import pack_chunks
from chartfuse.fusion.comparators.views import Mogonet
from chartfuse.fusion.losses import sample_losses
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.assembly import own_buffers
from chartfuse.launch.calibration import Calibration
from chartfuse.launch.training.engine import Engine, Weights

STANDARDISING_TOKENS = 8192
HALVINGS = 4


def fit_parts(model: FusedModel, features: Features, engine: Engine, seed: int) -> None:
    chance = np.random.default_rng(seed)
    if isinstance(model.encoder, NoteEncoder):
        _standardise(model.encoder, features, engine, chance)
    if any(isinstance(part, Mogonet) for part in model.modules()):
        _on_first_rank(lambda: _fit_prototypes(model, features, chance), model, engine)


def fit_plain(model: FusedModel, features: Features, engine: Engine) -> None:
    """It follows the last step, so the first does not wait for it, and the network alone chooses its checkpoint."""
    if (plain := model.plain) is not None:
        say("Fitting the linear model or the trees.")
        rows, kind = np.concatenate([features.rows(split) for split in SPLITS[:2]]), features.spec.target.kind
        labels = features.arrays["labels"][rows]
        _on_first_rank(lambda: plain.fit(_batches(features, rows), labels, kind, _patients(features)), model, engine)


def blend_share(model: FusedModel, features: Features, outputs: Array) -> tuple[float, Array]:
    """The blend's share, halved for as long as that lowers the validation loss beyond its noise, and the outputs then.

    Counted words cannot stand in for an LM, so a fixed share would dilute what it finds in the notes.
    """
    assert model.plain is not None
    target, rows = features.spec.target, features.rows("validation")
    labels, plain = features.arrays["labels"][rows], np.vstack([*map(model.plain.outputs, _batches(features, rows))])

    def losses(mixed: Array) -> Array:
        logits = mixed if target.kind == "regression" else Calibration.fit(mixed, labels, target).linear(mixed, target)
        return sample_losses(target.kind, torch.tensor(logits).float(), torch.tensor(labels), gamma=0).numpy()

    share, towards_plain = model.share, (plain - outputs) / (1 - model.share)
    before = losses(outputs)
    for _ in range(HALVINGS):
        halved = outputs - share / 2 * towards_plain
        gains = before - (after := losses(halved))
        if gains.mean() <= gains.std() / len(gains) ** 0.5:
            break
        share, outputs, before = share / 2, halved, after
    return share, outputs


def _batches(features: Features, rows: Array) -> Iterator[Batch]:
    for first in range(0, len(rows), MAX_SAMPLES):
        yield collate(features.arrays, MicroBatch(rows[first : first + MAX_SAMPLES], 1), None)


def _standardise(encoder: NoteEncoder, features: Features, engine: Engine, chance: np.random.Generator) -> None:
    arrays = features.arrays
    notes = arrays.sample_notes.take(features.rows("train")).values
    chunks = chance.permutation(arrays.note_chunks.take(notes).values)
    fitting = np.searchsorted(np.cumsum(arrays.chunks.lengths[chunks[:STANDARDISING_TOKENS]]), STANDARDISING_TOKENS)
    sample = arrays.chunks.take(chunks[: max(fitting, 64)])
    if len(sample):
        packs, places = pack_chunks(sample, encoder.layout, -(-len(sample.values) // engine.token_budget))
        encoder.standardise_on(engine.to_device(packs), torch.from_numpy(places))
        engine.settle()


def _fit_prototypes(model: FusedModel, features: Features, chance: np.random.Generator) -> None:
    each_once = features.rows("train")[np.unique(_patients(features), return_index=True)[1]]
    for part in model.modules():
        if isinstance(part, Mogonet):
            part.fit(list(_batches(features, chance.permutation(each_once)[:PROFILED_PATIENTS])))


def _patients(features: Features) -> Array:
    """Each training sample's patient, by number."""
    return (features.samples["patient_id"].gather(features.rows("train")).rank("dense").cast(pl.Int64) - 1).to_numpy()


def _on_first_rank(fit: Callable[[], None], model: FusedModel, engine: Engine) -> None:
    """The other ranks get the buffers that it has fitted."""

    def fitted() -> Weights:
        fit()
        return own_buffers(model)

    for name, buffer in engine.from_first_rank(fitted).items():
        owner, _, own = name.rpartition(".")
        setattr(model.get_submodule(owner), own, buffer.to(engine.device))
