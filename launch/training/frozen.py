"""A frozen LM gives a chunk the same states every time, so it reads each once, for all epochs, folds and trials."""

import shutil
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import numpy as np

from chartfuse.data.base.console import say
from chartfuse.data.base.documents import fingerprint
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batcher, ChunkValues
from chartfuse.data.features.cache import Features, digest, features_folder
from chartfuse.data.tasks.settings import SplitSettings
from chartfuse.fusion import text
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.memory import weight_count
from chartfuse.launch.distributed.passes import Keeping
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.scoring.scorer import read_chunks

DISK_SHARE = 0.5
"""Of the free space beside the features."""
GPU_WEIGHTS_PER_DIMENSION = 200_000
"""A GPU runs an LM with fewer weights for each dimension of its states sooner than the host can send it the states."""


class FrozenReading:
    """What is kept is each token's state where the pooling is learned, and otherwise each chunk's vector."""

    def __init__(self, encoder: NoteEncoder, inputs: Inputs, features: Features, engine: Engine) -> None:
        self._encoder = encoder
        self._engine = engine
        self._limit = inputs.recipe.train.kept_states_gb * 1e9
        self._arrays = features.arrays
        self._spec = features.spec
        self._lengths = self._arrays.chunks.lengths if encoder.pools_tokens else None

        settings = inputs.recipe.text.model_dump(include={"pooling", "quantize"})
        weights = [inputs.fingerprints.get(key) for key in ("text.model", "text.adapter", "train.init")]
        code = digest(Path(text.__file__).parent.glob("*.py"))
        key = fingerprint(weights, encoder.lm.layers, settings, engine.precision, code)
        any_split = inputs.settings.model_copy(update={"split": SplitSettings()})
        cohort = features_folder(inputs.store, inputs.recipe.cache_folder, any_split, inputs.vocabulary)
        self._folder = cohort.with_name(f"{cohort.name}-vectors-{key}")

    def is_worth_keeping(self) -> bool:
        """If not, the LM reads the notes again in each epoch, with the same result."""
        lm = self._encoder.lm
        layer_weights = sum(map(weight_count, lm.model.parameters())) - lm.vocabulary * lm.width
        is_quick = is_gpu(self._engine.device) and layer_weights < GPU_WEIGHTS_PER_DIMENSION * lm.width
        if self._encoder.pools_tokens and is_quick:
            return False

        needed = self._bytes(np.arange(len(self._arrays.tokens)))
        room = self._engine.ranks.from_first(self._room)
        if needed > room:
            say(
                f"The LM's states would take {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB are allowed, so it reads "
                "the notes in each epoch. Raise train.kept_states_gb, or put `cache` on a larger disk."
            )
        return needed <= room

    def batcher(self, samples: Array, stop: StopWish) -> Batcher:
        """For these samples alone. The LM reads those of their chunks that no run has kept yet."""
        chunks = self._arrays.chunks
        keeping = Keeping(self._folder, stop, self._chunk_keys)
        kept = read_chunks(
            self._encoder.read,
            self._encoder,
            chunks,
            self._arrays.chunks_of(samples),
            self._engine,
            keeping,
            self._lengths,
        )
        if (size := self._bytes(samples)) > 1e8:
            say(f"The LM's states take {size / 1e9:.1f} GB in {self._folder}, which may be deleted after the run.")
        return replace(self._batcher_of(kept), stand_in=samples[self._arrays.tokens[samples].argmin()])

    def as_if_kept(self) -> Batcher:
        """Its batches cost what those of `batcher` do, and hold random numbers."""
        rng = np.random.default_rng(0)
        width = self._encoder.lm.width
        return self._batcher_of(lambda chunks: rng.random((self._rows(chunks), width), np.float32))

    @cached_property
    def _chunk_keys(self) -> Array:
        """A chunk is kept under a digest of its tokens, since each split's features number it otherwise."""
        chunks = self._arrays.chunks
        spans = zip(chunks.starts.tolist(), (chunks.starts + chunks.lengths).tolist(), strict=True)
        tokens = chunks.values.data
        return np.frombuffer(
            b"".join(blake2b(tokens[start:end], digest_size=8).digest() for start, end in spans), "<i8"
        )

    def _batcher_of(self, kept: ChunkValues) -> Batcher:
        batcher = Batcher(self._arrays, self._spec, self._encoder.layout)
        return replace(batcher, states=kept) if self._encoder.pools_tokens else replace(batcher, vectors=kept)

    def _rows(self, chunks: Array) -> int:
        return len(chunks) if self._lengths is None else int(self._lengths[chunks].sum())

    def _bytes(self, samples: Array) -> int:
        lm = self._encoder.lm
        itemsize = lm.dtype.itemsize if self._encoder.pools_tokens else 4
        return self._rows(self._arrays.chunks_of(samples)) * lm.width * itemsize

    def _room(self) -> float:
        kept = sum(path.stat().st_size for path in self._folder.glob("part-*/values.npy"))
        return min(self._limit, DISK_SHARE * (shutil.disk_usage(self._folder.parent).free + kept))
