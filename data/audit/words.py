"""The words of each sample's notes, for the audit and the report's baseline. They are hashed, so need no vocabulary."""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.batching.word_counts import count_with_pairs
from chartfuse.data.text.segmenter import CHINESE, Segmenter

WORD_COLUMNS = 1 << 18
FORMAT_1_PAIRED_WORDS = 400


def count_words(texts: pl.Series, segmenter: Segmenter) -> Any:
    """Single letters and digits are words too, as in `grade 3`."""
    is_chinese = texts.str.contains(CHINESE.pattern)
    segmented = pl.Series([segmenter.terms(text) for text in texts.filter(is_chinese)], dtype=pl.List(pl.String))
    others = texts.filter(~is_chinese).str.extract_all(r"[^\W_]+")
    places = pl.concat([is_chinese.arg_true(), (~is_chinese).arg_true()])
    words = pl.DataFrame({"text": places, "word": pl.concat([segmented, others])}).explode("word").drop_nulls()

    columns = {word: zlib.crc32(word.encode()) % WORD_COLUMNS for word in words["word"].unique()}
    ids = words["word"].replace_strict(columns).cast(pl.Int32)
    return count_with_pairs(words["text"].to_numpy(), ids.to_numpy(), len(texts), WORD_COLUMNS)


def count_words_as_format_1(texts: pl.Series) -> Any:
    """As the baseline of a format 1 run has learned them."""
    from sklearn.feature_extraction import FeatureHasher

    segmenter = Segmenter()

    def terms(text: str) -> Iterator[str]:
        words = segmenter.terms(text) if CHINESE.search(text) else re.findall(r"[^\W_]{2,}", text)
        yield from words
        if len(words) <= FORMAT_1_PAIRED_WORDS:
            yield from map(" ".join, pairwise(words))

    hasher = FeatureHasher(WORD_COLUMNS, input_type="string", dtype=np.float32, alternate_sign=False)
    return hasher.transform(list(terms(text)) for text in texts)
