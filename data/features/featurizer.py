"""Applies fitted features to any samples."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl
from tokenizers import Tokenizer

from chartfuse.data.base.console import progress
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.codes import UNREAD_CODES, encode_codes
from chartfuse.data.features.cutoff import known, over_parts
from chartfuse.data.features.events import Events
from chartfuse.data.features.notes import documents, encode_notes, notes_to_read
from chartfuse.data.features.series import UNREAD_MEASUREMENTS, draw_hidden
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.text.augmenter import Augmenter
from chartfuse.data.text.chunker import Chunker
from chartfuse.data.text.doc2vec import FILE as DOC2VEC
from chartfuse.data.text.doc2vec import Doc2Vec
from chartfuse.data.text.words import WordChunker

TOKENIZER = "tokenizer.json"
DICTIONARY = "dictionary.txt"
POINTERS = {"note_chunks": "chunk_lengths", "event_starts": "event_times", "code_starts": "code_times"}
"""The arrays that hold places in another, which each part counts from its own start."""
SUMMARY_BYTES = 16
HISTORY_BYTES = 100
"""Of working memory, for each of a sample's summaries and for each code in its text."""


class Featurizer:
    def __init__(
        self, spec: FeatureSpec, tokenizer: Tokenizer | None, dictionary: str = "", doc2vec: Doc2Vec | None = None
    ) -> None:
        self.spec = spec
        self._doc2vec = doc2vec
        self.chunker: Chunker | WordChunker | None = None
        if tokenizer and spec.needs.lm:
            self.chunker = Chunker(tokenizer, spec.text.chunk_tokens, spec.text.lowercase, dictionary)
        elif tokenizer:
            self.chunker = WordChunker(tokenizer, dictionary)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own chunker, since a pickled tokenizer forgets how to treat special tokens."""
        if not self.chunker:
            return Featurizer, (self.spec, None)
        return Featurizer, (self.spec, self.chunker.tokenizer, self.chunker.segmenter.dictionary, self._doc2vec)

    def with_spec(self, spec: FeatureSpec) -> Self:
        """For a spec that treats text as this one's does."""
        other = copy(self)
        other.spec = spec
        other.chunker = self.chunker  # a new one would load jieba's words again
        return other

    def save(self, folder: Path) -> None:
        if self.chunker:
            (folder / TOKENIZER).write_text(self.chunker.tokenizer.to_str(), encoding="utf-8")
            (folder / DICTIONARY).write_text(self.chunker.segmenter.dictionary, encoding="utf-8")
        if self._doc2vec:
            self._doc2vec.save(folder)
        files = [folder / name for name in (TOKENIZER, DICTIONARY, DOC2VEC)]
        self.spec.save(folder, filter(Path.exists, files))

    @classmethod
    def load(cls, folder: Path) -> Self:
        spec = FeatureSpec.load(folder)
        spec.verify(folder)
        if not spec.needs.notes:
            return cls(spec, None)
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        doc2vec = Doc2Vec.load(folder) if spec.needs.encoder == "paper" else None
        return cls(spec, tokenizer, (folder / DICTIONARY).read_text(encoding="utf-8"), doc2vec)

    def encode(
        self, store: Store, samples: pl.DataFrame, left_out: Counter[str], augment: Augmenter | None = None
    ) -> Iterator[dict[str, Array]]:
        """The samples' arrays, a part at a time, so that memory does not grow with the corpus.

        With `augment`, each sample has a `copy`, which says how its notes are changed.
        """
        spec = self.spec
        sample_bytes = SUMMARY_BYTES * spec.sizes.stay_summaries + HISTORY_BYTES * spec.text.history
        written = dict.fromkeys(POINTERS, 0)
        with progress("features", samples.height, " samples") as bar:
            for arrays, part_left_out in over_parts(partial(self._encode_part, augment), store, samples, sample_bytes):
                for pointers, target in POINTERS.items():
                    if pointers in arrays:
                        arrays[pointers] = arrays[pointers] + written[pointers]
                        written[pointers] += len(arrays[target])
                left_out.update(+part_left_out)
                yield arrays
                bar.update(len(arrays["labels"]))

    def _encode_part(
        self, augment: Augmenter | None, store: Store, part: pl.DataFrame
    ) -> tuple[dict[str, Array], Counter[str]]:
        spec = self.spec
        left_out = Counter[str]()
        arrays = spec.static.encode(known(store, part, "static"), part.height)
        arrays["labels"] = OUTCOMES[spec.target.kind].encode(part, spec.target)
        arrays["steps"] = spec.grid.lengths(part)
        events = None
        if spec.reads_events:
            events = Events.of(store, part, spec.grid)
            arrays |= _encode_events(events, part, spec, left_out)
        if self.chunker:
            notes = notes_to_read(store, part, spec, augment, events, left_out)
            arrays |= encode_notes(notes, part.height, self.chunker, spec.text.max_chunks, left_out)
            if self._doc2vec:
                arrays["documents"] = documents(arrays, self._doc2vec)
        return arrays, left_out


def _encode_events(events: Events, part: pl.DataFrame, spec: FeatureSpec, left_out: Counter[str]) -> dict[str, Array]:
    arrays = {}
    if spec.series or spec.codes:
        arrays["origins"] = spec.grid.origins(part)
    if spec.series:
        arrays |= spec.series.encode(events, part, spec.grid, left_out)
    else:
        left_out[UNREAD_MEASUREMENTS] += events.measurements().height
    if spec.codes:
        arrays |= encode_codes(events, spec.codes, left_out)
    elif spec.format > 1 and not spec.writes_history:
        left_out[UNREAD_CODES] += events.codes().height
    if spec.needs.hidden:
        arrays["hidden"] = draw_hidden(part["id"], (spec.grid.steps, spec.sizes.variables), spec.needs.hidden)
    return arrays
