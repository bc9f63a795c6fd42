"""A frozen LM gives a chunk the same vector every time, so it reads each once, for all epochs and trials."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch

from chartfuse.data.console import progress
from chartfuse.data.documents import fingerprint
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features, digest
from chartfuse.data.order import deal_in_order
from chartfuse.data.outputs import new_folder
from chartfuse.data.ragged import Array, Ragged
from chartfuse.data.text.packing import pack_chunks
from chartfuse.fusion.text.encoder import ChunkEncoder, NoteEncoder
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.training.engine import Engine

FILE = "vectors.npy"


def frozen_vectors(
    encoder: NoteEncoder, inputs: Inputs, features: Features, engine: Engine
) -> Callable[[Array], Array]:
    """Looks up the vectors of any of the features' chunks, in a file beside them."""
    text = inputs.recipe.text.model_dump(include={"layers", "pooling", "quantize"})
    code = digest(Path(__file__).resolve().parents[1].glob("fusion/text/*.py"))
    key = fingerprint(inputs.fingerprints["text.model"], text, engine.precision, code)
    folder = features.folder.with_name(f"{features.folder.name}-vectors-{key}")
    if not engine.from_first_rank(folder.is_dir):
        with ExitStack() as stack:
            if engine.rank == 0:
                path = stack.enter_context(new_folder(folder, keep_existing=True)) / FILE
                shape = len(features.arrays.chunks), encoder.width
                vectors = np.lib.format.open_memmap(path, "w+", np.float32, shape)
                stack.callback(vectors.flush)
            for shares in map(engine.gather, _pooled(encoder, features.arrays.chunks, engine)):
                for rows, own in shares if engine.rank == 0 else ():
                    vectors[rows] = own
        engine.settle()
        engine.gather(None)  # the file is in place
    return np.asarray(np.load(folder / FILE, mmap_mode="r")).__getitem__


@contextmanager
def reusing_vectors(encoder: ChunkEncoder | None, arrays: Arrays, samples: Array, engine: Engine) -> Iterator[None]:
    """Read these samples' notes once. Batches that are made meanwhile hold the vectors, and need no LM."""
    if encoder is not None:
        chunks = np.unique(arrays.note_chunks.take(arrays.sample_notes.take(samples).values).values)
        vectors = np.zeros((len(chunks), encoder.width), np.float32)
        for shares in map(engine.gather, _pooled(encoder, arrays.chunks.take(chunks), engine)):
            for rows, own in shares:
                vectors[rows] = own
        engine.settle()
        arrays.vectors = lambda wanted: vectors[np.searchsorted(chunks, wanted)]
    try:
        yield
    finally:
        arrays.vectors = None


def _pooled(encoder: ChunkEncoder, chunks: Ragged, engine: Engine) -> Iterator[tuple[Array, Array]]:
    order = np.array(sorted(range(len(chunks)), key=lambda row: chunks[row][:32].tobytes()), np.int64)
    hand = deal_in_order(order, chunks.lengths, engine.ranks, engine.token_budget)[engine.rank]
    with progress("reading notes once", len(hand), " batches") as bar:
        for micro in hand:
            packs, places = pack_chunks(chunks.take(micro.samples), encoder.layout, micro.slices)
            with torch.no_grad():
                pooled = torch.cat([encoder.pool(pack) for pack in engine.to_device(packs)])
            yield micro.samples, pooled.cpu().numpy()[places]
            bar.update()
