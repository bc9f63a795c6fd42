"""Attention over a prefix tree, as a function for Transformers' `AttentionInterface`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from chartfuse.data.text.packing import Pack

NAME = "chartfuse_tree"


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
    assert pack.visibility is not None
    if others.get("s_aux") is not None or getattr(module, "is_causal", None) is (not pack.visibility.causal):
        raise NotImplementedError("this attention has sinks, or runs in the other direction")
    keys_BK, mask_BQK = pack.visibility.keys_BK, pack.visibility.mask_BQK
    blocks = len(keys_BK)
    if sliding_window:
        depths = pack.positions_RL[0]
        mask_BQK = mask_BQK & ((depths.view(blocks, -1, 1) - depths[keys_BK][:, None]).abs() < sliding_window)

    query_BHQD = query[0].transpose(0, 1).unflatten(0, (blocks, -1)).transpose(1, 2)
    key_BHKD, value_BHKD = (
        states[0].transpose(0, 1).index_select(0, keys_BK.flatten()).unflatten(0, keys_BK.shape).transpose(1, 2)
        for states in (key, value)
    )
    # Query heads that share a key head become more rows of one product, so keys are not repeated.
    group = query.shape[1] // key.shape[1]
    grouped = query_BHQD.reshape(blocks, key.shape[1], -1, query.shape[-1])
    mask = mask_BQK.repeat(1, group, 1)[:, None]
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    if softcap or query.device.type == "cpu":  # on such short rows, plain products beat the CPU's fused kernel
        scores = (grouped * scaling) @ key_BHKD.mT
        scores = softcap * torch.tanh(scores / softcap) if softcap else scores
        output = scores.masked_fill(~mask, -torch.inf).softmax(dim=-1).to(value.dtype) @ value_BHKD
    else:
        output = functional.scaled_dot_product_attention(grouped, key_BHKD, value_BHKD, mask, scale=scaling)
    return output.reshape(*query_BHQD.shape[:3], -1).transpose(1, 2).flatten(0, 1)[None], None


AttentionInterface.register(NAME, tree_attention)
