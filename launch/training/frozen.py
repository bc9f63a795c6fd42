"""A frozen LM gives a chunk the same vector every time, so it reads each once, for all epochs and trials."""

from pathlib import Path

import numpy as np

from chartfuse.data.base.documents import fingerprint
from chartfuse.data.features.cache import Features, digest
from chartfuse.fusion import text
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.passes import Keeping, Values
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.scoring.scorer import pooled_vectors


def frozen_vectors(encoder: NoteEncoder, inputs: Inputs, features: Features, engine: Engine, stop: StopWish) -> Values:
    """The vectors of all the features' chunks, from a folder beside them that is filled if need be."""
    settings = inputs.recipe.text.model_dump(include={"layers", "pooling", "quantize"})
    code = digest(Path(text.__file__).parent.glob("*.py"))
    key = fingerprint(inputs.fingerprints["text.model"], settings, engine.precision, code)
    folder = features.folder.with_name(f"{features.folder.name}-vectors-{key}")
    chunks = features.arrays.chunks
    return pooled_vectors(encoder, chunks, np.arange(len(chunks)), engine, Keeping(folder, stop))
