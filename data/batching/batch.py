"""The typed batch that every model reads, and how it is gathered from encoded samples.

Shapes are in the names: S samples, T steps, W windows, V variables, F fields, K codes of a window, N notes,
G groups of notes, and M members of a group (-1 where it has fewer). A missing number is NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import Layout, Pack, pack_chunks
from chartfuse.data.batching.windows import measured_steps, window_codes
from chartfuse.data.features.arrays import Arrays

if TYPE_CHECKING:
    from chartfuse.data.features.spec import FeatureSpec

STATES_PER_TOKEN = 16
"""A token in the LM takes the memory of at least this many kept states."""


@dataclass
class TokenStates:
    states_TD: Tensor
    """One chunk's after another's, as `NoteEncoder.read` gave them."""
    starts_C: Tensor


@dataclass
class Notes:
    packs: list[Pack]
    vectors_CD: Tensor | None
    """The chunks as a frozen LM has pooled them before. There are then no packs."""
    states: TokenStates | None
    """Or, where the pooling is learned, the frozen LM's state of each token."""
    frozen: bool
    """Whether the LM reads the packs without learning."""
    sliced: bool
    """Whether the chunks are over the token budget, so that activations must be recomputed a pack at a time."""
    tokens: int
    """In all of the samples' notes, repeats included."""
    documents_ND: Tensor | None
    """Static notes as Doc2Vec vectors. Those notes then have no chunks."""
    words: Tensor | None
    """For counting, when predicting: two rows, of each token's note and its id."""
    chunks_NM: Tensor
    notes_SM: Tensor
    static_SM: Tensor
    notes_GM: Tensor
    """The notes of each sample's slot that has any. Slot 0 is static, and slot t + 1 is step t."""
    groups_ST: Tensor
    """Each slot's group, or -1."""


@dataclass
class Series:
    values_STV: Tensor
    counts_STV: Tensor
    """How many measurements a value is the mean of. With none, it was filled in."""
    summaries_SWF: Tensor
    summaries_SF: Tensor


@dataclass
class Codes:
    ids_SWK: Tensor
    """The distinct codes of each window, counted from 1, and then zeros."""
    counts_SWK: Tensor


@dataclass
class Batch:
    noise_S: Tensor
    """Seeds each sample's dropout, from the run's seed, the step and the sample alone."""
    weights_S: Tensor
    """Zero for the stand-in that a rank runs when it has no samples."""
    labels: Tensor
    numbers_SF: Tensor
    categories_SF: Tensor
    steps_S: Tensor
    """How many steps lie before the cut-off. The others are padding."""
    series: Series | None
    notes: Notes | None
    codes: Codes | None = None

    @property
    def tokens(self) -> tuple[int, int]:
        """How many tokens the text has, and how many the LM computes for them."""
        if not self.notes:
            return 0, 0
        computed = sum(pack.tokens_RL.numel() for pack in self.notes.packs)
        return self.notes.tokens, computed


type ChunkValues = Callable[[Array], Array]
"""Gives the pooled vectors of chunks, or their tokens' states, by the chunks' numbers."""


@dataclass(frozen=True)
class Batcher:
    arrays: Arrays
    spec: FeatureSpec
    layout: Layout | None
    """Without one, nothing reads the notes' tokens in order."""
    vectors: ChunkValues | None = None
    states: ChunkValues | None = None
    """With either, batches hold them in place of the chunks' tokens, and need no LM."""
    stand_in: int | None = None
    """One of the samples that they are kept for."""
    frozen: bool = False

    @cached_property
    def costs(self) -> Array:
        """The tokens that the LM must read for each sample, or as many as would take the memory of its kept states."""
        if self.vectors is not None:
            return np.zeros_like(self.arrays.tokens)
        return self.arrays.tokens if self.states is None else self.arrays.tokens // STATES_PER_TOKEN

    def scoring_order(self, samples: Array) -> Array:
        return self.arrays.by_opening(samples) if self.vectors is None and self.states is None else samples

    def collate(self, micro: MicroBatch, seed: int = 0, step: int | None = None) -> Batch:
        """Only training gives a `step`."""
        arrays = self.arrays
        is_stand_in = len(micro.samples) == 0
        samples = micro.samples
        if is_stand_in:
            samples = np.array([self.costs.argmin() if self.stand_in is None else self.stand_in])
        step_noise = int(np.random.SeedSequence([seed, step or 0]).generate_state(1)[0])
        numbering = arrays["numbering"][samples] if "numbering" in arrays else samples

        def rows_of(name: str) -> Tensor:
            return torch.from_numpy(arrays[name][samples])

        return Batch(
            noise_S=torch.from_numpy(numbering + step_noise),
            weights_S=torch.full((len(samples),), 0.0 if is_stand_in else 1.0),
            labels=rows_of("labels"),
            numbers_SF=rows_of("numbers"),
            categories_SF=rows_of("categories"),
            steps_S=rows_of("steps"),
            series=_series(arrays, samples, self.spec),
            notes=_notes(self, samples, micro.slices, counted=step is None) if "tokens" in arrays else None,
            codes=_codes(arrays, samples, self.spec),
        )


def _series(arrays: Arrays, samples: Array, spec: FeatureSpec) -> Series | None:
    if not spec.series:
        return None
    steps = measured_steps(arrays, samples, spec)
    values = spec.series.filled(steps.values_STV)
    return Series(*map(torch.from_numpy, (values, steps.counts_STV, steps.summaries_SWF, arrays["summaries"][samples])))


def _codes(arrays: Arrays, samples: Array, spec: FeatureSpec) -> Codes | None:
    if not spec.codes:
        return None
    counts = window_codes(arrays, samples, spec)

    def padded(values: Array) -> Tensor:
        by_window = Ragged.of(values, np.diff(counts.indptr)).padded(0)
        return torch.from_numpy(by_window.reshape(len(samples), spec.grid.windows, -1))

    return Codes(padded(counts.indices + 1), padded(counts.data))


def _notes(batcher: Batcher, samples: Array, slices: int, counted: bool) -> Notes:
    arrays = batcher.arrays
    notes = arrays.sample_notes.take(samples)
    members = arrays.note_chunks.take(notes.values)
    slots = arrays["note_slots"][notes.values]
    words = _words(arrays, members) if counted else None

    documents = None
    if "documents" in arrays:
        documents = _with_zero_row(arrays["documents"][notes.values])
        is_temporal = slots > 0
        members = Ragged.of(members.values[is_temporal[members.owners()]], np.where(is_temporal, members.lengths, 0))

    chunks, chunk_of_member = np.unique(members.values, return_inverse=True)
    vectors = None
    states = None
    packs: list[Pack] = []
    places = np.arange(len(chunks))
    if batcher.vectors is not None:
        vectors = _with_zero_row(batcher.vectors(chunks))
    elif batcher.states is not None:
        starts = np.cumsum([0, *arrays.chunks.lengths[chunks]])  # a last, empty chunk keeps the shapes from being empty
        states = TokenStates(torch.from_numpy(batcher.states(chunks)), torch.from_numpy(starts))
    elif batcher.layout:
        packs, places = pack_chunks(arrays.chunks.take(chunks), batcher.layout, slices)

    # A last note without chunks keeps the shapes from being empty when no sample has notes.
    chunks_NM = Ragged.of(places[chunk_of_member], np.append(members.lengths, 0)).padded()
    notes_SM = Ragged.of(np.arange(len(members)), notes.lengths).padded()
    static_SM = Ragged.of(slots, notes.lengths).padded() == 0
    notes_GM, groups_ST = _group_by_slot(notes, slots, arrays["steps"][samples])
    return Notes(
        packs=packs,
        vectors_CD=vectors,
        states=states,
        frozen=batcher.frozen,
        sliced=slices > 1,
        tokens=int(arrays.chunks.lengths[members.values].sum()),
        documents_ND=documents,
        words=words,
        chunks_NM=torch.from_numpy(chunks_NM),
        notes_SM=torch.from_numpy(notes_SM),
        static_SM=torch.from_numpy(static_SM),
        notes_GM=torch.from_numpy(notes_GM),
        groups_ST=torch.from_numpy(groups_ST),
    )


def _words(arrays: Arrays, note_chunks: Ragged) -> Tensor:
    tokens = arrays.chunks.take(note_chunks.values)
    note_of_token = note_chunks.owners()[tokens.owners()]
    return torch.from_numpy(np.stack([note_of_token, tokens.values]))


def _with_zero_row(vectors: Array) -> Tensor:
    """A row of zeros at the end keeps the tensor from being empty."""
    return torch.from_numpy(np.pad(vectors, ((0, 1), (0, 0))))


def _group_by_slot(notes: Ragged, slots: Array, steps_S: Array) -> tuple[Array, Array]:
    """`Notes.notes_GM` and `Notes.groups_ST`, from each sample's notes and each note's slot."""
    slot_count = int(steps_S.max()) + 1
    flat_slots = notes.owners() * slot_count + slots
    filled, sizes = np.unique(flat_slots, return_counts=True)
    notes_GM = Ragged.of(np.argsort(flat_slots, kind="stable"), np.append(sizes, 0)).padded()
    groups_ST = np.full((len(steps_S), slot_count), -1)
    groups_ST.flat[filled] = np.arange(len(filled))
    return notes_GM, groups_ST


def map_tensors[T](change: Callable[[Tensor], Tensor], item: T) -> T:
    """A copy of a batch, or of a part of one, with every tensor changed."""
    changed: Any = item
    if isinstance(item, Tensor):
        changed = change(item)
    elif isinstance(item, list):
        changed = [map_tensors(change, member) for member in item]
    elif is_dataclass(item) and not isinstance(item, type):
        changed = replace(
            item, **{field.name: map_tensors(change, getattr(item, field.name)) for field in fields(item)}
        )
    return changed  # type: ignore[no-any-return]
