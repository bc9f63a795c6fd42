"""Where the model looks, for a batch of one sample: attention and gates, averaged over the members."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.networks.tmag import Backtracking, Gate
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.fusion.text.hierarchy import ContentAttention, GroupAttention


def attention_and_gates(model: FusedModel, predict: Callable[[], object]) -> dict[str, Tensor]:
    """By the part's name: `over_chunks`, `notes`, `stay_notes`, `backtracking`, `static_gate` and `temporal_gate`."""
    by_part: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, part: Any, inputs: tuple[Any, ...], output: object) -> None:
        if isinstance(part, ContentAttention) and isinstance(model.encoder, NoteEncoder):
            inputs = (*inputs, model.encoder.feature_uses())
        by_part[name].append(part.weights(*inputs).cpu())

    with ExitStack() as stack:
        for name, part in model.named_modules():
            if isinstance(part, ContentAttention | GroupAttention | Backtracking | Gate):
                hook = partial(record, name.rpartition(".")[2])
                stack.enter_context(part.register_forward_hook(hook, prepend=True))  # before ZeRO-3 drops its weights
        predict()
    return {name: torch.stack(weights).mean(dim=0) for name, weights in by_part.items()}
