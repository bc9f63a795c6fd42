"""Runs chartfuse's CUDA branch on a CPU. It shows that the code is right by CUDA's rules, and nothing about a GPU.

The CPU is called a GPU, and gets what that needs: the fused attention's kernels with their demands, CUDA's autocast
rule for the norms, the answers of an 80 GB card, and a Transformers that is offline and believes in the GPU.
"""

import inspect
import itertools
import os
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import huggingface_hub
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.integrations import hub_kernels

from chartfuse.fusion import devices

FOLDERS = [str(Path(__file__).with_name("ranks_as_gpus")), str(Path(__file__).parents[1])]
ON_RANKS = {"PYTHONPATH": os.pathsep.join(FOLDERS + os.environ.get("PYTHONPATH", "").split(os.pathsep)).rstrip(":")}
"""The environment in which a launcher's ranks take the branch."""
NAME = "rehearsed GPU"


@contextmanager
def cuda_branch(capability=(9, 0), free_bytes=80e9, device_type="cpu"):
    """Gives the counts of what was called."""
    calls = Counter()
    new_group = torch.distributed.new_group

    def counted(name, function):
        def call(*arguments, **options):
            calls[name] += 1
            return function(*arguments, **options)

        return call

    def one_backend(*arguments, backend=None, **options):
        assert backend is None, "a gloo group beside NCCL chooses its own interface"
        return new_group(*arguments, **options)

    def transformers_device(device=None):  # the LM is read on the CPU, and then moved
        return "cpu" if any(frame.function == "from_pretrained" for frame in inspect.stack(0)) else "cuda"

    answers = {
        "get_device_name": NAME,
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_80", "sm_90"],
        "is_bf16_supported": capability >= (8, 0),
        "mem_get_info": (free_bytes, 80e9),
        "max_memory_allocated": 10**9,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        stack.enter_context(patch.object(devices, "GPU_TYPE", device_type))
        stack.enter_context(patch.object(torch.cuda, "device", _Selection))
        stack.enter_context(patch.object(torch.Tensor, "pin_memory", counted("pinned", torch.Tensor.clone)))
        stack.enter_context(patch.object(torch.distributed, "new_group", one_backend))
        stack.enter_context(patch.object(hub_kernels, "get_device_type", transformers_device))
        stack.enter_context(patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True))
        stack.enter_context(patch.dict(os.environ, HF_HUB_OFFLINE="1"))
        stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        devices._capability.cache_clear()
        stack.callback(devices._capability.cache_clear)
        kernels = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        kernels.impl("_flash_attention_forward", counted("fused", _fused_forward), "CPU")
        kernels.impl("_flash_attention_backward", counted("fused backward", _fused_backward), "CPU")
        kernels.impl("rms_norm", _in_fp32(torch.rms_norm), "AutocastCPU")
        kernels.impl("layer_norm", _in_fp32(torch.layer_norm), "AutocastCPU")
        yield calls


class _Selection(nullcontext):
    """Stands for `torch.cuda.device`."""


def _in_fp32(norm):
    def kernel(*arguments):
        with torch.autocast("cpu", enabled=False):
            return norm(*(one.float() if isinstance(one, torch.Tensor) else one for one in arguments))

    return kernel


def _sequences(query, key, value, query_starts, key_starts, most_queries, most_keys, scale, left, right):
    """Each sequence's places, its q, k and v as [heads, tokens, size], and its attention, by the kernel's rules."""
    assert query.dtype == key.dtype == value.dtype == torch.bfloat16
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    assert query.shape[-1] in range(8, 257, 8)
    assert (query_starts[-1], key_starts[-1]) == (len(query), len(key))
    assert query_starts.diff().max() <= most_queries
    assert key_starts.diff().max() <= most_keys
    bounds = (itertools.starmap(slice, itertools.pairwise(starts.tolist())) for starts in (query_starts, key_starts))
    for queries, keys in zip(*bounds, strict=True):
        q = query[queries].float().transpose(0, 1)
        k, v = (x[keys].float().transpose(0, 1).repeat_interleave(len(q) // x.shape[1], 0) for x in (key, value))
        # The queries are aligned with the last keys.
        behind = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
        seen = ((behind <= left) | (left < 0)) & ((-behind <= right) | (right < 0))
        yield queries, keys, q, k, v, (scale * q @ k.mT).masked_fill(~seen, -torch.inf).softmax(-1)


def _fused_forward(query, key, value, *sizes, scale, window_size_left, window_size_right, **_):
    output = torch.empty_like(query)
    for queries, *_, v, weights in _sequences(
        query, key, value, *sizes[:4], scale, window_size_left, window_size_right
    ):
        output[queries] = (weights @ v).transpose(0, 1).to(output.dtype)
    return output, torch.zeros(query.shape[1], len(query)), torch.empty(2), torch.empty(0), torch.empty(0)


def _fused_backward(by_output, query, key, value, _, __, *sizes, scale, window_size_left, window_size_right, **___):
    by_query, by_key, by_value = map(torch.zeros_like, (query, key, value))
    rules = scale, window_size_left, window_size_right
    for queries, keys, q, k, v, weights in _sequences(query, key, value, *sizes[:4], *rules):
        by_own = by_output[queries].float().transpose(0, 1)
        by_weights = by_own @ v.mT
        by_scores = scale * weights * (by_weights - (by_weights * weights).sum(-1, keepdim=True))
        by_query[queries] = (by_scores @ k).transpose(0, 1).to(query.dtype)
        for whole, by_head in ((by_key, by_scores.mT @ q), (by_value, weights.mT @ by_own)):
            whole[keys] = by_head.unflatten(0, (key.shape[1], -1)).sum(1).transpose(0, 1).to(key.dtype)
    return by_query, by_key, by_value


class OneDevice(TorchDispatchMode):
    """With a model on the meta device, refuses what CUDA would: an operation on tensors of two devices."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, torch.Tensor) and one.dim()]
        if operation is not torch.ops.aten.copy_.default:
            assert len({tensor.device for tensor in tensors}) <= 1, f"{operation} mixes devices"
        return operation(*arguments, **(options or {}))
