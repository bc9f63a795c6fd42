"""Attention over a prefix tree, as a function for Transformers' `AttentionInterface`.

Tensors are [nodes, heads, size]. Short chunks are taken in blocks of nodes, and long ones a path at a time.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from chartfuse.data.batching.packing import Blocks, Pack, Visibility
from chartfuse.fusion.devices import has_fused_attention, is_gpu

NAME = "chartfuse_tree"
PLAIN_KEYS, PLAIN_QUERIES = 1024, 128
FUSED_HEAD_SIZES = range(8, 257, 8)


@dataclass(frozen=True)
class Rules:
    scale: float
    causal: bool
    window: int | None
    softcap: float | None


@torch.compiler.disable  # type: ignore[untyped-decorator]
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
    sight = pack.visibility
    assert sight is not None
    if others.get("s_aux") is not None or getattr(module, "is_causal", None) is (not sight.causal):
        raise NotImplementedError("this attention has sinks, or runs in the other direction")
    rules = Rules(query.shape[-1] ** -0.5 if scaling is None else scaling, sight.causal, sliding_window, softcap)
    query, key, value = (states.squeeze(0).transpose(0, 1).to(value.dtype) for states in (query, key, value))
    fused = key.shape[-1] == value.shape[-1] and not _why_not_fused(query.device, query.dtype, key.shape[-1], softcap)
    if sight.blocks is not None and not fused:
        return _by_blocks(query, key, value, sight.blocks, pack.positions_RL[0], rules)[None], None
    if len(sight.keys) > len(key):
        key, value = key.index_select(0, sight.keys), value.index_select(0, sight.keys)
    return (_fused if fused else _by_paths)(query, key, value, sight, rules)[None], None


def kernel_name(device: torch.device, dtype: torch.dtype, head_size: int, softcap: float | None) -> str:
    if reason := _why_not_fused(device, dtype, head_size, softcap):
        return f"attention by blocks and paths (the fused kernel needs {reason})"
    return "fused variable-length attention"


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


def _fused(query: Tensor, key: Tensor, value: Tensor, sight: Visibility, rules: Rules) -> Tensor:
    """One call to the GPU's kernel, which aligns a path's queries with its last keys."""
    # Where no prefix is shared, passing one tensor twice lets torch choose cuDNN's faster kernel.
    key_starts = sight.query_starts if len(key) == len(query) else sight.key_starts
    back = rules.window - 1 if rules.window and rules.window < max(sight.key_counts) else -1
    output: Any = varlen_attn(
        query.contiguous(),
        key.contiguous(),
        value.contiguous(),
        sight.query_starts,
        key_starts,
        max(sight.query_counts),
        max(sight.key_counts),
        scale=rules.scale,
        window_size=(back, 0 if rules.causal else back),
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return output  # type: ignore[no-any-return]


def _by_paths(query: Tensor, key: Tensor, value: Tensor, sight: Visibility, rules: Rules) -> Tensor:
    outputs = []
    splits = query[None].split(sight.query_counts, 1), *(kv[None].split(sight.key_counts, 1) for kv in (key, value))
    for q, k, v in zip(*splits, strict=True):
        q, k, v, mask = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), None
        plain = rules.softcap or (not is_gpu(q.device) and q.dtype == torch.bfloat16 and k.shape[2] <= PLAIN_KEYS)
        if plain or q.shape[2] < k.shape[2] or (rules.window and rules.window < k.shape[2]):
            depths = torch.arange(k.shape[2], device=k.device)
            behind = depths[-q.shape[2] :, None] - depths
            mask = (behind.abs() < (rules.window or len(depths))) & ((behind >= 0) | (not rules.causal))
        if plain and mask is not None:
            pieces = []
            for first in range(0, q.shape[2], PLAIN_QUERIES):  # no piece reads the keys after its last query
                own = slice(first, first + PLAIN_QUERIES)
                seen = slice(k.shape[2] - q.shape[2] + own.stop if rules.causal else None)
                pieces.append(_plain(q[:, :, own], k[:, :, seen], v[:, :, seen], mask[None, own, seen], rules))
            output = torch.cat(pieces, dim=2)
        else:
            output = functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=rules.causal and mask is None, scale=rules.scale, enable_gqa=True
            )
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1).squeeze(0)


def _by_blocks(query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, depths: Tensor, rules: Rules) -> Tensor:
    keys_BK, mask_BQK = blocks.keys_BK, blocks.mask_BQK
    if rules.window:
        mask_BQK = mask_BQK & ((depths.view(len(keys_BK), -1, 1) - depths[keys_BK][:, None]).abs() < rules.window)
    key, value = (
        kv.index_select(0, keys_BK.flatten()).unflatten(0, keys_BK.shape).transpose(1, 2) for kv in (key, value)
    )
    output = _plain(query.unflatten(0, (len(keys_BK), -1)).transpose(1, 2), key, value, mask_BQK, rules)
    return output.transpose(1, 2).flatten(0, 1)


def _plain(query_BHQD: Tensor, key_BHKD: Tensor, value_BHKD: Tensor, mask_BQK: Tensor, rules: Rules) -> Tensor:
    """On short rows, plain products beat the CPU's fused kernel."""
    # Query heads that share a key head become more rows of one product, so keys are not repeated.
    batch, heads, queries, size = query_BHQD.shape
    scores = query_BHQD.reshape(batch, key_BHKD.shape[1], -1, size) @ (key_BHKD * rules.scale).mT
    scores = rules.softcap * torch.tanh(scores / rules.softcap) if rules.softcap else scores
    bias = torch.where(mask_BQK, 0, -torch.inf).to(scores.dtype)[:, None, None]
    weights: Tensor = (scores.unflatten(2, (-1, queries)) + bias).softmax(dim=-1).flatten(2, 3)
    return (weights.to(value_BHKD.dtype) @ value_BHKD).view(batch, heads, queries, -1)


AttentionInterface.register(NAME, tree_attention)
