"""Samples as plain columns, for the baseline, the blend, the classical comparators and the audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.windows import window_codes
from chartfuse.data.batching.word_counts import count_with_pairs
from chartfuse.data.features.arrays import Arrays

if TYPE_CHECKING:
    from chartfuse.data.batching.batch import Batch, Codes, Notes
    from chartfuse.data.features.spec import FeatureSpec

_ARRAYS = ("numbers", "categories", "summaries")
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
    code_counts: Any = None
    """Likewise, of each code in the whole history, and then of each in its later windows."""

    @property
    def counts(self) -> Any:
        """Of the words, and then of the codes. None if there are neither."""
        present = [counts for counts in (self.word_counts, self.code_counts) if counts is not None]
        return sparse.hstack(present, format="csr") if len(present) > 1 else next(iter(present), None)

    @classmethod
    def from_arrays(cls, arrays: Arrays, rows: Array, spec: FeatureSpec, word_counts: Any = None) -> Self:
        static = spec.needs.static_fields
        tables = {name: arrays[name][rows] for name in _ARRAYS if name in arrays}
        columns = cls._of(tables, static, spec.sizes.categories if static else 0, word_counts)
        if not spec.codes:
            return columns
        by_window = window_codes(arrays, rows, spec)
        return replace(columns, code_counts=_code_counts(by_window, arrays["steps"][rows], spec.sizes))

    @classmethod
    def from_batch(cls, batch: Batch, sizes: Sizes, static: bool, count_tokens: bool) -> Self:
        tensors = {"numbers": batch.numbers_SF, "categories": batch.categories_SF}
        if batch.series:
            tensors["summaries"] = batch.series.summaries_SF
        tables = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        token_counts = _token_counts(batch.notes, sizes.vocabulary) if batch.notes and count_tokens else None
        columns = cls._of(tables, static, sizes.categories, token_counts)
        if not batch.codes:
            return columns
        by_window = _window_codes(batch.codes, sizes.codes)
        return replace(columns, code_counts=_code_counts(by_window, batch.steps_S.cpu().numpy(), sizes))

    @classmethod
    def _of(cls, tables: dict[str, Array], static: bool, category_count: int, word_counts: Any) -> Self:
        fields = slice(None) if static else slice(0)
        numbers = tables["numbers"][:, fields]
        if "summaries" in tables:
            numbers = np.hstack([numbers, tables["summaries"]])
        return cls(numbers, tables["categories"][:, fields], category_count, word_counts)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        numbers = np.vstack([part.numbers for part in parts])
        categories = np.vstack([part.categories for part in parts])
        word_counts = _stacked([part.word_counts for part in parts])
        code_counts = _stacked([part.code_counts for part in parts])
        return cls(numbers, categories, parts[0].category_count, word_counts, code_counts)

    def __getitem__(self, rows: Array) -> Self:
        return replace(
            self,
            numbers=self.numbers[rows],
            categories=self.categories[rows],
            word_counts=None if self.word_counts is None else self.word_counts[rows],
            code_counts=None if self.code_counts is None else self.code_counts[rows],
        )


def _stacked(matrices: list[Any]) -> Any:
    return None if matrices[0] is None else sparse.vstack(matrices, format="csr")


def _window_codes(codes: Codes, code_count: int) -> Any:
    """As `window_codes` gives them."""
    ids = codes.ids_SWK.flatten(0, 1).cpu().numpy()
    counts = codes.counts_SWK.flatten(0, 1).cpu().numpy()
    windows, members = np.nonzero(counts)
    entries = counts[windows, members].astype(np.float32), (windows, ids[windows, members] - 1)
    return sparse.csr_matrix(entries, (len(ids), code_count))


def _code_counts(by_window: Any, steps_S: Array, sizes: Sizes) -> Any:
    entries = by_window.tocoo()
    samples, windows = np.divmod(entries.row, sizes.windows)
    is_late = windows >= ((steps_S - 1) // sizes.window_steps + 1)[samples] // 2
    shape = len(steps_S), sizes.codes
    whole = sparse.csr_matrix((entries.data, (samples, entries.col)), shape)
    late = sparse.csr_matrix((entries.data[is_late], (samples[is_late], entries.col[is_late])), shape)
    return sparse.hstack([whole, late], format="csr")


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
