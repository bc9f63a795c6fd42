"""Counts of words and of pairs of neighbouring words."""

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array

PAIR_BITS = 20
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of Fibonacci hashing."""


def count_with_pairs(texts: Array, words: Array, text_count: int, vocabulary: int) -> sparse.csr_matrix:
    """A row for each text, from every word's text and id in reading order. The pairs' columns follow the words'."""
    is_pair = texts[:-1] == texts[1:]
    pairs = (words[:-1].astype(np.uint64) * np.uint64(vocabulary) + words[1:].astype(np.uint64))[is_pair]
    hashed = (pairs * _GOLDEN >> np.uint64(64 - PAIR_BITS)).astype(np.int32)
    rows = np.concatenate([texts, texts[1:][is_pair]], dtype=np.int32)
    columns = np.concatenate([words, vocabulary + hashed], dtype=np.int32)
    shape = text_count, vocabulary + (1 << PAIR_BITS)
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
