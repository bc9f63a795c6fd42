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
        self._samples, self._batch_size, self._seed, self._versions = samples, batch_size, seed, copies + 1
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
    hands: list[list[int]] = [[] for _ in range(ranks)]
    for sample in samples[np.argsort(-tokens[samples], kind="stable")].tolist():
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + int(tokens[sample]) + 1, rank))
        hands[rank].append(sample)
    return _in_step([_cut(np.array(hand, np.int64), tokens, budget) for hand in hands], tokens, budget)


def deal_in_order(samples: Array, tokens: Array, ranks: int, budget: int) -> list[list[MicroBatch]]:
    """Each rank's micro-batches for scoring. Neighbours stay together, and every sample comes exactly once."""
    cuts = _cut(samples, tokens, budget)
    return _in_step([cuts[rank::ranks] for rank in range(ranks)], tokens, budget)


def _cut(samples: Array, tokens: Array, budget: int) -> list[Array]:
    totals, start, cuts = np.concatenate([[0], np.cumsum(tokens[samples])]), 0, []
    while start < len(samples):
        fitting = int(np.searchsorted(totals, totals[start] + budget, side="right")) - 1
        end = min(max(fitting, start + 1), start + MAX_SAMPLES)
        cuts.append(samples[start:end])
        start = end
    return cuts


def _in_step(hands: list[list[Array]], tokens: Array, budget: int) -> list[list[MicroBatch]]:
    turns = max(map(len, hands))
    hands = [hand + [np.zeros(0, np.int64)] * (turns - len(hand)) for hand in hands]
    slices = [max(1, *(math.ceil(tokens[cut].sum() / budget) for cut in turn)) for turn in zip(*hands, strict=True)]
    return [list(map(MicroBatch, hand, slices, strict=True)) for hand in hands]
