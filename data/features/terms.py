"""Proposes a glossary from the training notes."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise

import polars as pl
from tokenizers import Tokenizer

from chartfuse.data.base.console import progress
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.features.adapted_notes import adapted_stays, notes_of
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings
from chartfuse.data.text.added_tokens import AddedTokens, as_token
from chartfuse.data.text.segmenter import CHINESE, Segmenter

PATIENTS_READ = 20_000
_WORD = r" [A-Za-z]{3,}"
_CHINESE_RUN = re.compile(f"{CHINESE.pattern}+")


@dataclass(frozen=True)
class Proposal:
    terms: list[str]
    """Those that save the most tokens come first."""
    tokens_before: int
    """In a part of the validation notes, like `tokens_after`."""
    tokens_after: int


def propose_terms(store: Store, split: SplitSettings, tokenizer: Tokenizer, lowercase: bool, size: int) -> Proposal:
    """Words, and in Chinese also pairs of words, that enough patients share for no term to point at one of them."""
    stays = adapted_stays(store, split, Counter())
    training = stays.filter(split="train").filter(pl.col("draw").rank("dense") <= PATIENTS_READ)
    common = _common_terms(store, training, lowercase)
    terms = _by_tokens_saved(common, tokenizer)[:size]
    added = AddedTokens.plan(tokenizer, terms, lowercase)
    if not added:
        raise InputError(
            f"No word of several tokens is in the notes of {MIN_PATIENTS} training patients of {store.path}."
        )

    first_part = islice(notes_of(store, stays.filter(split="validation"), lowercase), 1)
    held_out = [text for notes in first_part for text in notes["text"]]
    extended = added.extend(tokenizer)
    return Proposal(terms, _token_count(tokenizer, held_out), _token_count(extended, held_out))


def _common_terms(store: Store, stays: pl.DataFrame, lowercase: bool) -> pl.DataFrame:
    """Each `term` that enough patients have, and in `len` how often it occurs."""
    segmenter = Segmenter()
    counted = []
    with progress("reading notes", None, " notes") as bar:
        for notes in notes_of(store, stays, lowercase):
            chinese = pl.Series([_chinese_terms(text, segmenter) for text in notes["text"]], dtype=pl.List(pl.String))
            terms = notes.select("patient_id", term=pl.col("text").str.extract_all(_WORD).list.concat(chinese))
            counted.append(terms.explode("term").group_by("patient_id", pl.col("term").str.strip_chars()).len())
            bar.update(notes.height)
    counts = pl.concat(counted).group_by("term").agg(pl.col("len").sum(), pl.col("patient_id").n_unique())
    return counts.drop_nulls().filter(pl.col("patient_id") >= MIN_PATIENTS)


def _by_tokens_saved(counts: pl.DataFrame, tokenizer: Tokenizer) -> list[str]:
    """The terms of several tokens. Those that would save the most as one token come first."""
    encodings = tokenizer.encode_batch([as_token(term) for term in counts["term"]], add_special_tokens=False)
    saved_per_use = pl.Series([len(encoding.ids) - 1 for encoding in encodings], dtype=pl.Int64)
    saving = counts.with_columns(saved=pl.col("len") * saved_per_use).filter(pl.col("saved") > 0)
    return saving.sort("saved", "term", descending=[True, False])["term"].to_list()


def _token_count(tokenizer: Tokenizer, texts: list[str]) -> int:
    return sum(map(len, tokenizer.encode_batch(texts, add_special_tokens=False)))


def _chinese_terms(text: str, segmenter: Segmenter) -> list[str]:
    runs = [segmenter.words(run) for run in _CHINESE_RUN.findall(text)]
    return [term for words in runs for term in (*words, *map("".join, pairwise(words))) if len(term) > 1]
