"""Settings that waste the ranks, each with the better one."""

import numpy as np
from torch import nn

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.order import TrainingOrder, deal
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.memory import free_memory, weight_count

STEPS_SEEN = 20
POOR_USE = 0.6
GOOD_USE = 0.8
ZERO_2_BYTES = 12
"""Of a trained weight's gradient and two moments, which is all that ZeRO-2 shares out."""
SMALL_SAVING = 0.05
"""Of a rank's free memory."""
LM_FITS = 0.25
"""Of a rank's free memory. An LM this small leaves room for full micro-batches without ZeRO-3."""


def wasteful_settings(model: nn.Module, order: TrainingOrder, costs: Array, engine: Engine) -> list[str]:
    if engine.ranks.count == 1:
        return []
    advice = [_small_batch(order, costs, engine.ranks.count), _needless_zero(model, engine)]
    return [sentence for sentence in advice if sentence]


def busy_ranks(batches: list[Array], costs: Array, ranks: int) -> float:
    """How many ranks' worth of work is done, when each step waits for the rank with the most tokens."""
    total = 0
    slowest = 0
    for samples in batches:
        shares = deal(samples, costs, ranks, budget=1 << 62)
        loads = [sum(int(costs[micro.samples].sum()) + len(micro.samples) for micro in share) for share in shares]
        total += sum(loads)
        slowest += max(loads)
    return total / slowest


def _small_batch(order: TrainingOrder, costs: Array, ranks: int) -> str | None:
    def busy(factor: int) -> float:
        """With batches that are `factor` times as large."""
        step_groups = np.arange(STEPS_SEEN * factor).reshape(STEPS_SEEN, factor).tolist()
        batches = [np.concatenate([order.batch(step) for step in steps]) for steps in step_groups]
        return busy_ranks(batches, costs, ranks)

    now = busy(1)
    if now >= POOR_USE * ranks:
        return None
    size = len(order.batch(0))
    remedy = f"Ask for {max(round(now), 1)} ranks"
    for factor in (2, 4, 8, 16, 32):
        if factor <= order.steps_per_epoch and busy(factor) >= GOOD_USE * ranks:
            remedy += f", or set train.batch_size={factor * size}"
            break
    return f"A batch of {size} uses {ranks} ranks like {now:.1f}, as each step waits for its longest stay. {remedy}."


def _needless_zero(model: nn.Module, engine: Engine) -> str | None:
    if not engine.zero_stage:
        return None
    free = min(engine.ranks.gather(free_memory(engine.device)))
    trained = sum(weight_count(parameter) for parameter in model.parameters() if parameter.requires_grad)
    saved = ZERO_2_BYTES * trained
    if engine.zero_stage == 3:
        saved += engine.dtype.itemsize * sum(map(weight_count, model.parameters()))
    saved = saved * (engine.ranks.count - 1) // engine.ranks.count
    if saved > free * (LM_FITS if engine.zero_stage == 3 else SMALL_SAVING):
        return None
    return (
        f"ZeRO-{engine.zero_stage} saves each rank at most {saved / 1e9:.2f} GB, with {free / 1e9:.0f} GB free, "
        "and sends more than DDP. train.zero_stage=0 gives the same result sooner."
    )
