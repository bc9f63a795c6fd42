"""Applies fitted features to any samples."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl
from tokenizers import Tokenizer

from chartfuse.data.base.console import progress
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.cutoff import known, parts
from chartfuse.data.features.notes import documents, encode_notes, notes_to_read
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
        chunks_before = 0
        with progress("features", samples.height, " samples") as bar:
            for part in parts(store, samples, 16 * spec.grid.steps * spec.sizes.variables):
                arrays = spec.static.encode(known(store, part, "static"), part.height)
                arrays["labels"] = OUTCOMES[spec.target.kind].encode(part["label"], spec.target)
                arrays["steps"] = spec.grid.lengths(part)
                if spec.series:
                    events = known(store, part, "events", spec.grid)
                    arrays |= spec.series.encode(events, part, spec.grid, left_out, spec.needs.hidden)
                if self.chunker:
                    notes = notes_to_read(store, part, spec, augment)
                    arrays |= encode_notes(notes, part.height, self.chunker, spec.text.max_chunks, left_out)
                    if self._doc2vec:
                        arrays["documents"] = documents(arrays, self._doc2vec)
                    arrays["note_chunks"] += chunks_before
                    chunks_before += len(arrays["chunk_lengths"])
                yield arrays
                bar.update(part.height)
