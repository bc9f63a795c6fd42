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
    spelled = [chunks[row].astype(">u4").tobytes() for row in range(len(chunks))]
    rows = {spelling: row for row, spelling in enumerate(spelled)}
    order = sorted(rows, key=len) if layout == "padded" else sorted(rows)
    distinct = chunks.take(np.array([rows[spelling] for spelling in order], np.int64))
    calls = slices * (PADDED_CALLS if layout == "padded" else 1)
    call_of = (distinct.starts + distinct.lengths // 2) * calls // max(distinct.lengths.sum(), 1)
    packs, places, taken = [], np.zeros(len(order), np.int64), 0
    for call in range(calls):
        members = np.flatnonzero(call_of == call)
        part = distinct.take(members) if len(members) else Ragged.from_rows([[0]])
        packs.append(padded(part) if layout == "padded" else _tree(part, causal=layout == "tree"))
        places[members] = taken + np.arange(len(members))
        taken += len(part)
    place_of = dict(zip(order, places.tolist(), strict=True))
    return packs, np.array([place_of[spelling] for spelling in spelled], np.int64)


def padded(chunks: Ragged) -> Pack:
    tokens = chunks.padded()
    real = tokens >= 0
    pack = _pack(tokens.clip(0), np.tile(np.arange(tokens.shape[1]), (len(tokens), 1)), np.flatnonzero(real), chunks)
    pack.mask_RL = torch.from_numpy(real)
    return pack


def _tree(chunks: Ragged, causal: bool) -> Pack:
    """Nodes are numbered depth first, which sorted chunks give for free."""
    tokens = chunks.padded()
    real = tokens >= 0
    new = real.copy()
    if causal:
        new[1:] &= ~np.logical_and.accumulate(tokens[1:] == tokens[:-1], axis=1)
    paths = np.maximum.accumulate(np.where(new, np.cumsum(new).reshape(new.shape) - 1, -1), axis=0)
    added = new.sum(axis=1)
    count = int(added.sum())
    lengths = chunks.lengths
    block = next((size for size, most in BLOCKS.items() if lengths.mean() <= most[0] and lengths.max() <= most[1]), 0)
    # Few distinct sizes let matrix libraries reuse their plans. These nodes are a path apart.
    spare = -count % (block or min(BLOCKS))
    node_tokens, depths = (np.pad(values, (0, spare))[None] for values in (tokens[new], new.nonzero()[1]))
    pack = _pack(node_tokens, depths, paths[real], chunks)
    counts = [[*own.tolist(), *[spare] * bool(spare)] for own in (added, chunks.lengths)]
    query_starts, key_starts = (torch.tensor([0, *accumulate(own)], dtype=torch.int32) for own in counts)
    blocks = _blocks(paths[real], added, lengths, causal, block) if block else None
    keys = torch.cat([pack.paths, torch.arange(count, count + spare)])
    pack.visibility = Visibility(causal, keys, tuple(counts[0]), tuple(counts[1]), query_starts, key_starts, blocks)
    return pack


def _blocks(paths: Array, added: Array, lengths: Array, causal: bool, size: int) -> Blocks:
    """In depth-first order, the nodes that see a node are a range."""
    ends = np.cumsum(added)
    nodes = np.arange(ends[-1] + -ends[-1] % size)
    seen_from, seen_until = nodes.copy(), nodes + 1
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
    tensor, ends = torch.from_numpy, chunks.starts + chunks.lengths
    return Pack(tensor(tokens), tensor(positions), tensor(paths), tensor(chunks.starts), tensor(ends))
