"""The notes that adaptation reads: each distinct text once, in the split of its patient."""

import hashlib
from collections import Counter
from collections.abc import Iterator

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.features.cutoff import parts
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SPLITS, SplitSettings
from chartfuse.data.tasks.splits import split_stays

HELD_OUT_NOTES = 5000


def adapted_stays(store: Store, split: SplitSettings, left_out: Counter[str]) -> pl.DataFrame:
    if not store.manifest.kept["notes"]:
        raise InputError(f"{store.path} has no notes to adapt to. Prepare a corpus with notes, or use `prepare text`.")
    stays = split_stays(store, split)
    # Such a NEISS narrative still states its diagnosis, because there was no marker to cut it at.
    left_out.update(stays["unscorable"].drop_nulls().to_list())
    left_out["stays in no split"] += stays.filter(pl.col("unscorable").is_null())["split"].null_count()
    return stays.filter(pl.col("unscorable").is_null(), pl.col("split").is_not_null())


def notes_of(store: Store, stays: pl.DataFrame, lowercase: bool) -> Iterator[pl.DataFrame]:
    """Each note's `text` and `patient_id`, a part at a time."""
    for part in parts(store, stays):
        notes = part.select("patient_id").with_columns(note=store.inputs("notes", part["row"])).explode("note")
        text = pl.col("note").struct["text"].fill_null("").str.strip_chars()
        yield notes.select("patient_id", text=text.str.to_lowercase() if lowercase else text)


def distinct_notes(
    store: Store, stays: pl.DataFrame, lowercase: bool, left_out: Counter[str]
) -> Iterator[tuple[str, list[str]]]:
    """Training notes come first, so that a held-out note which repeats one is not scored."""
    seen: set[bytes] = set()
    for split in SPLITS:
        in_split = stays.filter(split=split)
        expected = int(store.counts["notes"][in_split["row"].to_numpy()].sum())
        share = 1 if split == "train" else HELD_OUT_NOTES / max(expected, 1)
        for notes in notes_of(store, in_split, lowercase):
            texts = []
            for text in notes["text"]:
                digest = hashlib.blake2b(text.encode(), digest_size=12).digest()
                if not text:
                    left_out["empty notes"] += 1
                elif digest in seen:
                    left_out["exact repeats of a note"] += 1
                elif int.from_bytes(digest) / 2**96 >= share:
                    left_out[f"held-out notes beyond a sample of about {HELD_OUT_NOTES:,}"] += 1
                else:
                    seen.add(digest)
                    texts.append(text)
            yield split, texts
