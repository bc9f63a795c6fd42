"""Lays a micro-batch's chunks out for the language model: as one prefix tree, or padded."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.base.ragged import Array, Ragged

Layout = Literal["tree", "packed", "padded"]
"""`tree` shares prefixes, for causal LMs; `packed` joins whole chunks, for bidirectional ones; `padded` fits any."""

PADDED_CALLS = 4
BLOCKS = {32: (48, 160), 64: (144, 288)}
"""The nodes in a block, for chunks up to this mean and this longest length."""


@dataclass
class Blocks:
    """Nodes in blocks, each of which needs only a few other nodes as keys."""

    keys_BK: Tensor
    mask_BQK: Tensor


@dataclass
class Visibility:
    """Who attends to whom. The nodes that a chunk adds to the tree are its queries, and its whole path is its keys."""

    causal: bool
    keys: Tensor
    query_counts: tuple[int, ...]
    key_counts: tuple[int, ...]
    query_starts: Tensor
    key_starts: Tensor
    blocks: Blocks | None
    """The same again, where chunks are too short to be worth a call each."""


@dataclass
class Pack:
    """The input of one call to the LM. `paths` lists each chunk's tokens, by their places in the flattened rows."""

    tokens_RL: Tensor
    positions_RL: Tensor
    paths: Tensor
    path_starts: Tensor
    path_ends: Tensor
    visibility: Visibility | None = None
    mask_RL: Tensor | None = None


def pack_chunks(chunks: Ragged, layout: Layout, slices: int) -> tuple[list[Pack], Array]:
    """Pack the distinct chunks, and return the place of each given chunk among the packs' paths.

    The number of packs depends on `layout` and `slices` alone, because all ranks must call the LM equally often.
    """
    keys = [chunks[row].astype(">u4").tobytes() for row in range(len(chunks))]  # big-endian, to sort as the tokens do
    row_of = {key: row for row, key in enumerate(keys)}
    sorted_keys = sorted(row_of, key=len) if layout == "padded" else sorted(row_of)
    distinct = chunks.take(np.array([row_of[key] for key in sorted_keys], np.int64))

    calls = slices * (PADDED_CALLS if layout == "padded" else 1)
    midpoints = distinct.starts + distinct.lengths // 2
    call_of = midpoints * calls // max(distinct.lengths.sum(), 1)

    packs = []
    places = np.zeros(len(sorted_keys), np.int64)
    paths_before = 0
    for call in range(calls):
        members = np.flatnonzero(call_of == call)
        part = distinct.take(members) if len(members) else Ragged.from_rows([[0]])
        packs.append(padded(part) if layout == "padded" else _tree(part, causal=layout == "tree"))
        places[members] = paths_before + np.arange(len(members))
        paths_before += len(part)

    place_of = dict(zip(sorted_keys, places.tolist(), strict=True))
    return packs, np.array([place_of[key] for key in keys], np.int64)


def token_places(packs: list[Pack], places: Array) -> Array:
    """The place of each token of the chunks at `places`, among all of the packs' paths."""
    lengths = torch.cat([pack.path_ends - pack.path_starts for pack in packs]).numpy()
    return Ragged.of(np.arange(lengths.sum()), lengths).take(places).values


def padded(chunks: Ragged) -> Pack:
    tokens = chunks.padded()
    real = tokens >= 0
    positions = np.tile(np.arange(tokens.shape[1]), (len(tokens), 1))
    pack = _pack(tokens.clip(0), positions, np.flatnonzero(real), chunks)
    pack.mask_RL = torch.from_numpy(real)
    return pack


def _tree(chunks: Ragged, causal: bool) -> Pack:
    """Nodes are numbered depth first, which sorted chunks give for free."""
    tokens = chunks.padded()
    real = tokens >= 0
    new = real.copy()
    if causal:
        new[1:] &= ~np.logical_and.accumulate(tokens[1:] == tokens[:-1], axis=1)
    # A token of a shared prefix takes the node of the chunk above it.
    new_nodes = np.where(new, np.cumsum(new).reshape(new.shape) - 1, -1)
    paths = np.maximum.accumulate(new_nodes, axis=0)[real]
    added = new.sum(axis=1)

    # Few distinct sizes let matrix libraries reuse their plans. The padding is a path of its own.
    block_size = _block_size(chunks.lengths)
    padding = -int(added.sum()) % (block_size or min(BLOCKS))
    node_tokens = np.pad(tokens[new], (0, padding))
    depths = np.pad(new.nonzero()[1], (0, padding))

    pack = _pack(node_tokens[None], depths[None], paths, chunks)
    blocks = _blocks(paths, added, chunks.lengths, causal, block_size) if block_size else None
    pack.visibility = _visibility(pack.paths, added, chunks.lengths, causal, padding, blocks)
    return pack


def _block_size(lengths: Array) -> int:
    """0 if the chunks are too long for blocks."""
    for size, (mean_length, longest) in BLOCKS.items():
        if lengths.mean() <= mean_length and lengths.max() <= longest:
            return size
    return 0


def _visibility(
    paths: Tensor, added: Array, lengths: Array, causal: bool, padding: int, blocks: Blocks | None
) -> Visibility:
    query_counts = added.tolist()
    key_counts = lengths.tolist()
    if padding:
        query_counts.append(padding)
        key_counts.append(padding)

    node_count = int(added.sum())
    return Visibility(
        causal=causal,
        keys=torch.cat([paths, torch.arange(node_count, node_count + padding)]),
        query_counts=tuple(query_counts),
        key_counts=tuple(key_counts),
        query_starts=torch.tensor([0, *accumulate(query_counts)], dtype=torch.int32),
        key_starts=torch.tensor([0, *accumulate(key_counts)], dtype=torch.int32),
        blocks=blocks,
    )


def _blocks(paths: Array, added: Array, lengths: Array, causal: bool, size: int) -> Blocks:
    """In depth-first order, the nodes that see a node are a range."""
    ends = np.cumsum(added)
    nodes = np.arange(ends[-1] + -ends[-1] % size)
    seen_from = nodes.copy()
    seen_until = nodes + 1
    np.maximum.at(seen_until, paths, np.repeat(ends, lengths))
    if not causal:
        seen_from[: ends[-1]] = np.repeat(ends - added, added)

    queries = nodes.reshape(-1, size)
    needed = (seen_from <= queries[:, -1:]) & (seen_until > queries[:, :1])
    keys = Ragged.of(np.nonzero(needed)[1], needed.sum(axis=1)).padded()
    keys = np.pad(keys, ((0, 0), (0, -keys.shape[1] % 16)), constant_values=-1)
    mask = (seen_from[keys][:, None] <= queries[..., None]) & (queries[..., None] < seen_until[keys][:, None])
    return Blocks(torch.from_numpy(keys.clip(0)), torch.from_numpy(mask & (keys >= 0)[:, None]))


def _pack(tokens: Array, positions: Array, paths: Array, chunks: Ragged) -> Pack:
    return Pack(
        tokens_RL=torch.from_numpy(tokens),
        positions_RL=torch.from_numpy(positions),
        paths=torch.from_numpy(paths),
        path_starts=torch.from_numpy(chunks.starts),
        path_ends=torch.from_numpy(chunks.starts + chunks.lengths),
    )
