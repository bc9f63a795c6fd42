"""Learns the features' scales and vocabularies from the training split, and applies them to any samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl
from tokenizers import Tokenizer

from chartfuse.data.console import progress
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.features.notes import encode_notes, with_words
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.static import StaticSpec
from chartfuse.data.ragged import Array
from chartfuse.data.settings import ChunkSettings, Needs
from chartfuse.data.store import Store
from chartfuse.data.target import Target
from chartfuse.data.text.chunker import Chunker

TOKENIZER = "tokenizer.json"
PART_BYTES = 64 << 20


class Featurizer:
    def __init__(self, spec: FeatureSpec, tokenizer: Tokenizer | None) -> None:
        self.spec = spec
        self.chunker = tokenizer and Chunker(tokenizer, spec.text.chunk_tokens, spec.text.lowercase)

    @classmethod
    def fit(
        cls,
        store: Store,
        samples: pl.DataFrame,
        target: Target,
        needs: Needs,
        text: ChunkSettings,
        lm: tuple[Tokenizer, int | None] | None,
    ) -> Self:
        training = samples.filter(split="train")
        tokenizer, context = lm or (None, None)
        text = text.model_copy(update={"chunk_tokens": min(text.chunk_tokens, context or text.chunk_tokens)})
        static = StaticSpec.fit(known(store, training, "static"), store.manifest.wording)
        return cls(FeatureSpec(target=target, needs=needs, text=text, static=static), tokenizer)

    def save(self, folder: Path) -> None:
        self.spec.save(folder)
        if self.chunker:
            (folder / TOKENIZER).write_text(self.chunker.tokenizer.to_str(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        spec = FeatureSpec.load(folder)
        try:
            return cls(spec, Tokenizer.from_file(str(folder / TOKENIZER)) if spec.needs.notes else None)
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise InputError(f"{folder / TOKENIZER} is damaged ({first_line(error)}). Copy it again.") from error

    def encode(self, store: Store, samples: pl.DataFrame) -> Iterator[dict[str, Array]]:
        """The samples' arrays, a part at a time, so that memory does not grow with the corpus."""
        spec, chunks_before = self.spec, 0
        with progress("features", samples.height, " samples") as bar:
            for part in parts(store, samples):
                static = known(store, part, "static")
                arrays = spec.static.encode(static, part.height) | {"labels": _labels(part["label"], spec.target)}
                if self.chunker:
                    notes = known(store, part, "notes")
                    if spec.needs.words:
                        notes = with_words(notes, spec.static.verbalise(static, part.height, spec.text.fields))
                    arrays |= encode_notes(notes, part.height, self.chunker, chunks_before)
                    chunks_before += len(arrays["chunk_lengths"])
                yield arrays
                bar.update(part.height)


def known(store: Store, samples: pl.DataFrame, column: str) -> pl.DataFrame:
    """A row for each of the samples' static values, events or notes, with the `sample`'s place in `samples`."""
    items = samples.select("patient_id", item=store.inputs(column, samples["row"]))
    return items.with_row_index("sample").explode("item").unnest("item")


def parts(store: Store, samples: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return samples.iter_slices(max(1, min(20_000, PART_BYTES * store.table.num_rows // store.table.nbytes)))


def _labels(labels: pl.Series, target: Target) -> Array:
    """Class numbers; -1 for a label that is missing or that the model does not know."""
    numbers = {label: number for number, label in enumerate(target.classes)}
    return labels.replace_strict(numbers, default=-1, return_dtype=pl.Int64).fill_null(-1).to_numpy()
