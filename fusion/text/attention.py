"""Attention over a prefix tree, as a function for Transformers' `AttentionInterface`.

Tensors are [nodes, heads, size]. Short chunks are taken in blocks of nodes, and long ones a path at a time.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.batching.packing import Blocks, Pack, Visibility
from chartfuse.fusion.devices import has_fused_attention, is_gpu

NAME = "chartfuse_tree"
EAGER_KEYS = 1024
"""Up to this many keys, a path in bf16 on a CPU takes eager attention."""
EAGER_QUERIES = 128
"""Eager attention takes a path's queries this many at a time."""
FUSED_HEAD_SIZES = range(8, 257, 8)


@dataclass(frozen=True)
class Rules:
    scale: float
    causal: bool
    window: int | None
    softcap: float | None


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pack: Pack,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Each node attends to its own path. Takes [1, heads, nodes, size] and gives [1, nodes, heads, size]."""
    visibility = pack.visibility
    assert visibility is not None
    if others.get("s_aux") is not None or getattr(module, "is_causal", None) is (not visibility.causal):
        raise NotImplementedError("this attention has sinks, or runs in the other direction")

    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    rules = Rules(scale, visibility.causal, sliding_window, softcap)
    query = _nodes_first(query).to(value.dtype)
    key = _nodes_first(key).to(value.dtype)
    value = _nodes_first(value)

    fused = key.shape[-1] == value.shape[-1] and not _why_not_fused(query.device, query.dtype, key.shape[-1], softcap)
    if visibility.blocks is not None and not fused:
        return _by_blocks(query, key, value, visibility.blocks, pack.positions_RL[0], rules)[None], None
    if len(visibility.keys) > len(key):
        key = key.index_select(0, visibility.keys)
        value = value.index_select(0, visibility.keys)
    attend = _fused if fused else _by_paths
    return attend(query, key, value, visibility, rules)[None], None


def kernel_name(device: torch.device, dtype: torch.dtype, head_size: int, softcap: float | None) -> str:
    if reason := _why_not_fused(device, dtype, head_size, softcap):
        return f"attention by blocks and paths (the fused kernel needs {reason})"
    return "fused variable-length attention"


def _nodes_first(states: Tensor) -> Tensor:
    return states.squeeze(0).transpose(0, 1)


def _why_not_fused(device: torch.device, dtype: torch.dtype, head_size: int, softcap: float | None) -> str | None:
    if not is_gpu(device):
        return "a GPU"
    if not has_fused_attention(device):
        return "compute capability 8.0"
    if dtype != torch.bfloat16:
        return "bf16"
    if head_size not in FUSED_HEAD_SIZES:
        return "heads of 8, 16, ... or 256 dimensions"
    return "an LM without soft-capping" if softcap else None


def _fused(query: Tensor, key: Tensor, value: Tensor, visibility: Visibility, rules: Rules) -> Tensor:
    """One call to the GPU's kernel, which aligns a path's queries with its last keys."""
    from torch.nn.attention.varlen import varlen_attn  # it imports the compiler

    # Where no prefix is shared, passing one tensor twice lets torch choose cuDNN's faster kernel.
    key_starts = visibility.query_starts if len(key) == len(query) else visibility.key_starts
    back = rules.window - 1 if rules.window and rules.window < max(visibility.key_counts) else -1
    output: Any = varlen_attn(
        query.contiguous(),
        key.contiguous(),
        value.contiguous(),
        visibility.query_starts,
        key_starts,
        max(visibility.query_counts),
        max(visibility.key_counts),
        scale=rules.scale,
        window_size=(back, 0 if rules.causal else back),
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return output  # type: ignore[no-any-return]


def _by_paths(query: Tensor, key: Tensor, value: Tensor, visibility: Visibility, rules: Rules) -> Tensor:
    queries = query[None].split(visibility.query_counts, 1)
    keys = key[None].split(visibility.key_counts, 1)
    values = value[None].split(visibility.key_counts, 1)
    outputs = []
    for q, k, v in zip(queries, keys, values, strict=True):
        output = _along_path(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), rules)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1).squeeze(0)


def _along_path(q: Tensor, k: Tensor, v: Tensor, rules: Rules) -> Tensor:
    """Tensors are [1, heads, nodes, size]. The queries are the path's last nodes."""
    query_count = q.shape[2]
    key_count = k.shape[2]
    if rules.softcap or (not is_gpu(q.device) and q.dtype == torch.bfloat16 and key_count <= EAGER_KEYS):
        return _eager_in_pieces(q, k, v, rules)

    mask = None
    if query_count < key_count or (rules.window and rules.window < key_count):
        mask = _path_mask(query_count, key_count, rules, k.device)
    return functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=rules.causal and mask is None, scale=rules.scale, enable_gqa=True
    )


def _eager_in_pieces(q: Tensor, k: Tensor, v: Tensor, rules: Rules) -> Tensor:
    """In a causal LM, no piece reads the keys after its last query."""
    query_count = q.shape[2]
    key_count = k.shape[2]
    mask = _path_mask(query_count, key_count, rules, k.device)
    pieces = []
    for first in range(0, query_count, EAGER_QUERIES):
        queries = slice(first, first + EAGER_QUERIES)
        keys = slice(key_count - query_count + queries.stop if rules.causal else None)
        pieces.append(_plain(q[:, :, queries], k[:, :, keys], v[:, :, keys], mask[None, queries, keys], rules))
    return torch.cat(pieces, dim=2)


def _path_mask(query_count: int, key_count: int, rules: Rules, device: torch.device) -> Tensor:
    depths = torch.arange(key_count, device=device)
    behind = depths[-query_count:, None] - depths
    in_window = behind.abs() < (rules.window or key_count)
    return in_window & (behind >= 0) if rules.causal else in_window


def _by_blocks(query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, depths: Tensor, rules: Rules) -> Tensor:
    keys_BK = blocks.keys_BK
    mask_BQK = blocks.mask_BQK
    if rules.window:
        behind_BQK = depths.view(len(keys_BK), -1, 1) - depths[keys_BK][:, None]
        mask_BQK = mask_BQK & (behind_BQK.abs() < rules.window)

    key_BHKD = key.index_select(0, keys_BK.flatten()).unflatten(0, keys_BK.shape).transpose(1, 2)
    value_BHKD = value.index_select(0, keys_BK.flatten()).unflatten(0, keys_BK.shape).transpose(1, 2)
    query_BHQD = query.unflatten(0, (len(keys_BK), -1)).transpose(1, 2)
    output = _plain(query_BHQD, key_BHKD, value_BHKD, mask_BQK, rules)
    return output.transpose(1, 2).flatten(0, 1)


def _plain(query_BHQD: Tensor, key_BHKD: Tensor, value_BHKD: Tensor, mask_BQK: Tensor, rules: Rules) -> Tensor:
    """Eager attention. On short rows, matrix products beat the CPU's fused kernel."""
    # Query heads that share a key head become more rows of one product, so keys are not repeated.
    batch, heads, queries, size = query_BHQD.shape
    scores = query_BHQD.reshape(batch, key_BHKD.shape[1], -1, size) @ (key_BHKD * rules.scale).mT
    if rules.softcap:
        scores = rules.softcap * torch.tanh(scores / rules.softcap)
    bias = torch.where(mask_BQK, 0, -torch.inf).to(scores.dtype)[:, None, None]
    weights: Tensor = (scores.unflatten(2, (-1, queries)) + bias).softmax(dim=-1).flatten(2, 3)
    return (weights.to(value_BHKD.dtype) @ value_BHKD).view(batch, heads, queries, -1)


def registered_name() -> str:
    """By which Transformers knows `tree_attention`. It stays outside compiled graphs."""
    from transformers import AttentionInterface

    AttentionInterface.register(NAME, torch.compiler.disable(tree_attention))
    return NAME
