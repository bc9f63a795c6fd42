"""The batch of next-token training."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Layout, Pack, pack_chunks
from chartfuse.data.features.arrays import Arrays


@dataclass
class Predictions:
    """P is the number of tokens to predict. Notes that start alike share theirs, by weight."""

    pack: Pack
    places_P: Tensor
    """The states to predict from, among the pack's flattened rows."""
    targets_P: Tensor
    weights_P: Tensor


@dataclass
class TextBatch:
    parts: list[Predictions]
    sliced: bool
    tokens: tuple[int, int]


def collate_text(arrays: Arrays, micro: MicroBatch, layout: Layout) -> TextBatch:
    windows = arrays.chunks.take(arrays.note_chunks.take(micro.samples).values)
    packs, places = pack_chunks(windows, layout, micro.slices)
    sizes = [len(pack.path_starts) for pack in packs]
    repeats = np.split(np.bincount(places, minlength=sum(sizes)), np.cumsum(sizes)[:-1])
    parts = list(map(_predictions, packs, repeats, strict=True))
    computed = sum(pack.tokens_RL.numel() for pack in packs)
    return TextBatch(parts, sliced=micro.slices > 1, tokens=(len(windows.values), computed))


def _predictions(pack: Pack, repeats: np.ndarray) -> Predictions:
    paths = pack.paths.numpy()
    lengths = (pack.path_ends - pack.path_starts).numpy()
    weights = np.repeat(repeats, lengths)
    weights[pack.path_starts.numpy()] = 0  # a window's first token is given

    nodes, first, node_of = np.unique(paths, return_index=True, return_inverse=True)
    totals = np.bincount(node_of, weights)
    kept = np.flatnonzero(totals) if totals.any() else np.zeros(1, np.int64)  # a stand-in, so that the head still runs
    places = torch.from_numpy(paths[first[kept] - 1])
    targets = pack.tokens_RL.flatten()[nodes[kept]]
    return Predictions(pack, places, targets, torch.from_numpy(totals[kept]).float())
