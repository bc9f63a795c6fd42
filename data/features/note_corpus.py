"""A store's notes as windows of tokens, in which every token of the text is predicted exactly once."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from chartfuse.data.base.console import progress
from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.features.adapted_notes import adapted_stays, distinct_notes
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.tables.writer import write_parquet
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.data.tasks.splits import SPLIT_RECORD
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.augmenter import Augmenter
from chartfuse.data.text.vocabulary import Vocabulary

ROLES = (*SPLITS, "augmented", "base validation", "base test")
"""A training note's augmented copies follow it. The base roles are held-out notes in the base LM's tokens."""


class CorpusSpec(Settings):
    longest: int
    added: AddedTokens | None
    own_tokens: bool
    """Whether the notes are read with other tokens than the base LM's."""
    excluded: dict[str, int]


class NoteCorpus:
    def __init__(self, folder: Path) -> None:
        self.arrays = Arrays(folder)
        self.spec = CorpusSpec.parse(json.loads((folder / "corpus.json").read_bytes()), folder)
        self.stays = pl.read_parquet((folder / "stays.parquet").read_bytes())

    def rows(self, role: str) -> Array:
        role = role if self.spec.own_tokens else role.removeprefix("base ")
        return np.flatnonzero(self.arrays["roles"] == ROLES.index(role))

    @staticmethod
    def write(
        folder: Path, store: Store, settings: FeatureSettings, vocabulary: Vocabulary, augment: Augmenter
    ) -> None:
        left_out: Counter[str] = Counter()
        stays = adapted_stays(store, settings.split, left_out)
        notes = distinct_notes(store, stays, settings.text.lowercase, left_out)
        arrays = Arrays.write(folder, _encoded(notes, settings, vocabulary, augment))
        for split in SPLITS[:2]:
            if "roles" not in arrays or ROLES.index(split) not in arrays["roles"]:
                reasons = "".join(f" Left out {count:,}: {why}." for why, count in (+left_out).items())
                raise InputError(f"The {split} split of {store.path} has no notes. Prepare more patients.{reasons}")
        own_tokens = bool(vocabulary.added or vocabulary.own)
        spec = CorpusSpec(longest=vocabulary.longest, added=vocabulary.added, own_tokens=own_tokens, excluded=+left_out)
        (folder / "corpus.json").write_text(spec.model_dump_json(), encoding="utf-8")
        write_parquet(stays.select(SPLIT_RECORD), folder / "stays.parquet")


def _encoded(
    notes: Iterator[tuple[str, list[str]]], settings: FeatureSettings, vocabulary: Vocabulary, augment: Augmenter
) -> Iterator[dict[str, Array]]:
    if vocabulary.start is None:
        raise InputError(
            "text.model: adapting needs a causal LM, and this tokenizer has no token to start a text with."
        )
    extended = vocabulary.extended()
    copies = settings.augment.extra
    windows_before = 0
    with progress("tokenising", None, " notes") as bar:
        for split, texts in notes:
            jobs = [(extended, texts, [split])]
            if split == "train":
                versions = [augment(text, "", copy) for text in texts for copy in range(copies + 1)]
                if settings.text.lowercase:
                    versions = [text.lower() for text in versions]
                jobs = [(extended, versions, [split] + ["augmented"] * copies)]
            elif extended is not vocabulary.base:
                jobs.append((vocabulary.base, texts, [f"base {split}"]))

            for tokenizer, job_texts, roles in jobs:
                start = vocabulary.start
                if tokenizer is vocabulary.own and vocabulary.own_start is not None:
                    start = vocabulary.own_start
                arrays = _windows(tokenizer, job_texts, start, vocabulary.longest)
                arrays["note_chunks"] += windows_before
                windows_before += len(arrays["chunk_lengths"])
                role_ids = np.array([ROLES.index(role) for role in roles], np.int8)
                yield arrays | {"roles": np.tile(role_ids, len(texts))}
            bar.update(len(texts))


def _windows(tokenizer: Tokenizer, texts: Sequence[str], start: int, longest: int) -> dict[str, Array]:
    """A note longer than the context is cut into windows, and each begins with the last token of the one before."""
    tokenizer.encode_special_tokens = True  # "<s>" in a note stays text
    notes = [[start, *encoding.ids] for encoding in tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]
    windows = [[ids[at : at + longest] for at in range(0, max(len(ids) - 1, 1), longest - 1)] for ids in notes]
    tokens = Ragged.from_rows([window for note_windows in windows for window in note_windows])
    counts = np.array([len(note_windows) for note_windows in windows], np.int64)
    predicted = np.array([len(ids) - 1 for ids in notes], np.int64)
    return {
        "tokens": tokens.values,
        "chunk_lengths": tokens.lengths,
        "note_chunks": np.arange(len(tokens)),
        "note_lengths": counts,
        "note_counts": np.ones(len(notes), np.int64),
        "costs": predicted + counts,
        "predicted": predicted,
        "bytes": np.array([len(text.encode()) for text in texts], np.int64),
    }
