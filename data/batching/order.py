"""Which samples each rank takes, and when. Every rank works the whole plan out alone, so none has to ask another."""

import heapq
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from chartfuse.data.base.ragged import Array

MAX_SAMPLES = 512
"""A micro-batch's limit where samples have few tokens or none."""


@dataclass(frozen=True)
class MicroBatch:
    samples: Array
    """May be empty: the rank then runs a stand-in, because all ranks must make the same calls."""
    slices: int
    """How many parts the chunks are cut into, so that each fits the token budget. The same on all ranks."""


class TrainingOrder:
    """The global batch is a function of seed and step, whatever the number of ranks.

    The `copies` rows after each sample are other versions of it, and each epoch takes the next one.
    """

    def __init__(self, samples: Array, batch_size: int, seed: int, copies: int = 0) -> None:
        self._samples = samples
        self._batch_size = batch_size
        self._seed = seed
        self._versions = copies + 1
        self.steps_per_epoch = math.ceil(len(samples) / batch_size)

    def batch(self, step: int) -> Array:
        epoch, place = divmod(step, self.steps_per_epoch)
        shuffled = _permutation(len(self._samples), self._seed, epoch)
        chosen = shuffled[place * self._batch_size : (place + 1) * self._batch_size]
        return np.asarray(self._samples[chosen] + (chosen + epoch) % self._versions)


@lru_cache(maxsize=1)
def _permutation(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)


def deal(samples: Array, tokens: Array, ranks: int, budget: int) -> list[list[MicroBatch]]:
    """Each rank's micro-batches for one global batch. The costliest sample goes first, to the idlest rank."""
    loads = [(0, rank) for rank in range(ranks)]
    samples_by_rank: list[list[int]] = [[] for _ in range(ranks)]
    costliest_first = samples[np.argsort(-tokens[samples], kind="stable")]
    for sample in costliest_first.tolist():
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + int(tokens[sample]) + 1, rank))
        samples_by_rank[rank].append(sample)

    batches_by_rank = [_cut(np.array(assigned, np.int64), tokens, budget) for assigned in samples_by_rank]
    return _in_step(batches_by_rank, tokens, budget)


def deal_in_order(samples: Array, tokens: Array, ranks: int, budget: int) -> list[list[MicroBatch]]:
    """Each rank's micro-batches for scoring. Neighbours stay together, and every sample comes exactly once."""
    batches = _cut(samples, tokens, budget)
    return _in_step([batches[rank::ranks] for rank in range(ranks)], tokens, budget)


def _cut(samples: Array, tokens: Array, budget: int) -> list[Array]:
    """Consecutive micro-batches within the token budget. A sample that is over it comes alone."""
    totals = np.concatenate([[0], np.cumsum(tokens[samples])])
    batches = []
    start = 0
    while start < len(samples):
        fitting = int(np.searchsorted(totals, totals[start] + budget, side="right")) - 1
        end = min(max(fitting, start + 1), start + MAX_SAMPLES)
        batches.append(samples[start:end])
        start = end
    return batches


def _in_step(batches_by_rank: list[list[Array]], tokens: Array, budget: int) -> list[list[MicroBatch]]:
    """Give all ranks equally many micro-batches, and those that run together equally many slices."""
    count = max(map(len, batches_by_rank))
    empty = np.zeros(0, np.int64)
    padded = [batches + [empty] * (count - len(batches)) for batches in batches_by_rank]

    slices = []
    for simultaneous in zip(*padded, strict=True):
        needed = [math.ceil(tokens[samples].sum() / budget) for samples in simultaneous]
        slices.append(max(1, *needed))
    return [list(map(MicroBatch, batches, slices, strict=True)) for batches in padded]
