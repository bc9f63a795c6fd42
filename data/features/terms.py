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
    segmenter, counted = Segmenter(), []
    with progress("reading notes", None, " notes") as bar:
        for notes in notes_of(store, training, lowercase):
            chinese = pl.Series([_chinese_terms(text, segmenter) for text in notes["text"]], dtype=pl.List(pl.String))
            found = notes.select("patient_id", term=pl.col("text").str.extract_all(_WORD).list.concat(chinese))
            counted.append(found.explode("term").group_by("patient_id", pl.col("term").str.strip_chars()).len())
            bar.update(notes.height)
    counts = pl.concat(counted).group_by("term").agg(pl.col("len").sum(), pl.col("patient_id").n_unique())
    common = counts.drop_nulls().filter(pl.col("patient_id") >= MIN_PATIENTS)
    encodings = tokenizer.encode_batch([as_token(term) for term in common["term"]], add_special_tokens=False)
    common = common.with_columns(
        saved=pl.col("len") * pl.Series([len(one.ids) - 1 for one in encodings], dtype=pl.Int64)
    )
    terms = common.filter(pl.col("saved") > 0).sort("saved", "term", descending=[True, False])["term"].to_list()[:size]
    if not (added := AddedTokens.plan(tokenizer, terms, lowercase)):
        raise InputError(
            f"No word of several tokens is in the notes of {MIN_PATIENTS} training patients of {store.path}."
        )
    held_out = [
        text
        for notes in islice(notes_of(store, stays.filter(split="validation"), lowercase), 1)
        for text in notes["text"]
    ]
    before, after = (
        sum(map(len, one.encode_batch(held_out, add_special_tokens=False)))
        for one in (tokenizer, added.extend(tokenizer))
    )
    return Proposal(terms, before, after)


def _chinese_terms(text: str, segmenter: Segmenter) -> list[str]:
    runs = [segmenter.words(run) for run in _CHINESE_RUN.findall(text)]
    return [term for words in runs for term in (*words, *map("".join, pairwise(words))) if len(term) > 1]
