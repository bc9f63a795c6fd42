"""Samples as plain columns, for the baseline, the blend, the classical comparators and the audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.word_counts import count_with_pairs
from chartfuse.data.features.arrays import Arrays

if TYPE_CHECKING:
    from chartfuse.data.batching.batch import Batch, Notes
    from chartfuse.data.features.spec import FeatureSpec

ARRAYS = ("numbers", "categories", "summaries")
"""The arrays that the columns are made from."""


@dataclass(frozen=True)
class Columns:
    numbers: Array
    """The static numbers, and then each variable's summaries."""
    categories: Array
    """Each field's value by its id among all fields' values, or 0."""
    category_count: int
    word_counts: Any
    """A sparse matrix of words and their pairs, or None if no notes are read."""

    @classmethod
    def from_arrays(
        cls, arrays: Arrays | Mapping[str, Array], rows: Array, spec: FeatureSpec, word_counts: Any = None
    ) -> Self:
        static = spec.needs.static_fields
        tables = {name: arrays[name][rows] for name in ARRAYS if name in arrays}
        return cls._of(tables, static, spec.sizes.categories if static else 0, word_counts)

    @classmethod
    def from_batch(cls, batch: Batch, sizes: Sizes, static: bool, count_tokens: bool) -> Self:
        tensors = {"numbers": batch.numbers_SF, "categories": batch.categories_SF}
        if batch.series:
            tensors["summaries"] = batch.series.summaries_SF
        tables = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        token_counts = _token_counts(batch.notes, sizes.vocabulary) if batch.notes and count_tokens else None
        return cls._of(tables, static, sizes.categories, token_counts)

    @classmethod
    def _of(cls, tables: dict[str, Array], static: bool, category_count: int, word_counts: Any) -> Self:
        fields = slice(None) if static else slice(0)
        numbers = tables["numbers"][:, fields]
        if "summaries" in tables:
            numbers = np.hstack([numbers, tables["summaries"]])
        return cls(numbers, tables["categories"][:, fields], category_count, word_counts)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        word_counts = None
        if parts[0].word_counts is not None:
            word_counts = sparse.vstack([part.word_counts for part in parts], format="csr")
        numbers = np.vstack([part.numbers for part in parts])
        categories = np.vstack([part.categories for part in parts])
        return cls(numbers, categories, parts[0].category_count, word_counts)

    def __getitem__(self, rows: Array) -> Self:
        word_counts = None if self.word_counts is None else self.word_counts[rows]
        return replace(self, numbers=self.numbers[rows], categories=self.categories[rows], word_counts=word_counts)


def _token_counts(notes: Notes, vocabulary: int) -> Any:
    assert notes.words is not None
    notes_SM = notes.notes_SM.cpu().numpy()
    token_notes, token_ids = notes.words.cpu().numpy()
    counts = count_with_pairs(token_notes, token_ids, len(notes.chunks_NM), vocabulary)

    is_member = notes_SM >= 0
    of_members = counts[notes_SM[is_member]]
    first_members = np.append(0, is_member.sum(axis=1).cumsum())
    joined = of_members.data, of_members.indices, of_members.indptr[first_members]
    of_samples = sparse.csr_matrix(joined, (len(notes_SM), counts.shape[1]))
    of_samples.sum_duplicates()
    return of_samples
