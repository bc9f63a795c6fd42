"""Lays a micro-batch's chunks out for the language model: as one prefix tree, or padded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.ragged import Array, Ragged

Layout = Literal["tree", "packed", "padded"]
"""`tree` shares prefixes, for causal LMs; `packed` joins whole chunks, for bidirectional ones; `padded` fits any."""

PADDED_CALLS = 4


@dataclass
class Visibility:
    """Who attends to whom. Nodes are taken in blocks, and a block needs only a few other nodes as keys."""

    keys_BK: Tensor
    mask_BQK: Tensor
    causal: bool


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
    pack = _pack(tokens.clip(0), np.indices(tokens.shape)[1], np.flatnonzero(real), chunks)
    pack.mask_RL = torch.from_numpy(real)
    return pack


def _tree(chunks: Ragged, causal: bool) -> Pack:
    """Nodes are numbered depth first, which sorted chunks give for free. So those that see a node are a range."""
    tokens = chunks.padded()
    real = tokens >= 0
    new = real.copy()
    if causal:
        new[1:] &= ~np.logical_and.accumulate(tokens[1:] == tokens[:-1], axis=1)
    paths = np.maximum.accumulate(np.where(new, np.cumsum(new).reshape(new.shape) - 1, -1), axis=0)
    added = new.sum(axis=1)
    ends, count = np.cumsum(added), int(added.sum())

    block = 32 if tokens.shape[1] <= 128 else 64
    nodes = np.arange(count + -count % block)
    seen_from, seen_until = nodes.copy(), nodes + 1  # the nodes that fill the last block see only themselves
    np.maximum.at(seen_until, paths[real], np.repeat(ends, chunks.lengths))
    if not causal:
        seen_from[:count] = np.repeat(ends - added, added)

    queries = nodes.reshape(-1, block)
    needed = (seen_from <= queries[:, -1:]) & (seen_until > queries[:, :1])
    keys = Ragged.of(np.nonzero(needed)[1], needed.sum(axis=1)).padded()
    mask = (seen_from[keys][:, None] <= queries[..., None]) & (queries[..., None] < seen_until[keys][:, None])
    mask &= (keys >= 0)[:, None]

    node_tokens, depths = (np.pad(values, (0, len(nodes) - count))[None] for values in (tokens[new], new.nonzero()[1]))
    pack = _pack(node_tokens, depths, paths[real], chunks)
    pack.visibility = Visibility(torch.from_numpy(keys.clip(0)), torch.from_numpy(mask), causal)
    return pack


def _pack(tokens: Array, positions: Array, paths: Array, chunks: Ragged) -> Pack:
    tensor, ends = torch.from_numpy, chunks.starts + chunks.lengths
    return Pack(tensor(tokens), tensor(positions), tensor(paths), tensor(chunks.starts), tensor(ends))
