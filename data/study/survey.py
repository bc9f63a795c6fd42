"""One pass over what is known of each sample at its cut-off: who it is, which words it has, and what is new."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher

from chartfuse.data.console import progress
from chartfuse.data.features.known import known, parts
from chartfuse.data.features.notes import choose_notes
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.static import AGE_NAMES
from chartfuse.data.store import Store
from chartfuse.data.text.segmenter import CHINESE, Segmenter

WORD_COLUMNS = 1 << 18
PAIRED_WORDS = 400
TELLING_BYTES = 100
"""Two patients may well have the same note by chance if it is shorter."""
TRAITS = {"sex": ("sex", "gender", "性别"), "race": ("race", "ethnicity", "民族", "种族")}
DEATH = ["died", "deceased", "expired", "passed away", "time of death", "死亡", "去世"]
_WORD = re.compile(r"[^\W_]{2,}")


@dataclass(frozen=True)
class Survey:
    people: pl.DataFrame
    """For each sample: `age`, `sex`, `race`, its counts of `fields`, `measurements` and `notes`, and `named` labels."""
    notes: pl.DataFrame
    """The `digest` of each `sample`'s longer notes."""
    words: Any
    """Counts of hashed words, and in short texts of pairs of words. None if the model reads no notes."""
    unseen: pl.DataFrame
    """The `name` and `category` of each `patient_id`'s static values that the model does not know."""


def survey(store: Store, samples: pl.DataFrame, spec: FeatureSpec, task: str) -> Survey:
    labels, segmenter, found, first = _label_words(store, spec, task), Segmenter(), [], 0
    with progress("surveying", samples.height, " samples") as bar:
        for part in parts(store, samples):
            static, events, notes = (known(store, part, name) for name in ("static", "events", "notes"))
            people = _people(part, static, store).with_columns(
                pl.Series(name, np.bincount(items["sample"], minlength=part.height))
                for name, items in (("fields", static), ("measurements", events), ("notes", notes))
            )
            notes = choose_notes(notes, part, spec.grid, spec.text, spec.needs)
            texts = _texts(notes, part.height)
            named = [pl.when(texts.str.contains(pattern)).then(pl.lit(label)) for label, pattern in labels.items()]
            people = people.with_columns(named=pl.concat_list(named or [pl.lit(None, pl.String)]).list.drop_nulls())
            telling = notes.filter(pl.col("text").str.len_bytes() >= TELLING_BYTES)
            digests = telling.select(pl.col("sample") + first, digest=pl.col("text").hash())
            terms = (list(_terms(text, segmenter)) for text in texts) if spec.needs.notes else [[]]
            words = FeatureHasher(WORD_COLUMNS, input_type="string", dtype=np.float32, alternate_sign=False).transform(
                terms
            )
            found.append((people, digests, words, _unseen(static, spec)))
            first += part.height
            bar.update(part.height)
    everyone, all_digests, all_words, unseen = zip(*found, strict=True)
    bags = sparse.vstack(all_words, format="csr") if spec.needs.notes else None
    return Survey(pl.concat(everyone), pl.concat(all_digests), bags, pl.concat(unseen).unique())


def _people(part: pl.DataFrame, static: pl.DataFrame, store: Store) -> pl.DataFrame:
    name = pl.col("name").str.to_lowercase()
    coded = {
        f"{field}={code}": words for field, codes in store.manifest.wording.items() for code, words in codes.items()
    }
    worded = (pl.col("name") + "=" + pl.col("category")).replace_strict(
        coded, default=pl.col("category"), return_dtype=pl.String
    )
    traits = static.group_by("sample").agg(
        **{trait: worded.replace("", None).filter(name.is_in(names)).first() for trait, names in TRAITS.items()},
        stated=pl.col("number").filter(name.is_in(AGE_NAMES)).first(),
    )
    people = part.select("age").with_row_index("sample").join(traits, "sample", "left", maintain_order="left")
    return people.select(*TRAITS, age=pl.coalesce("stated", "age"))


def _texts(notes: pl.DataFrame, count: int) -> pl.Series:
    joined = notes.group_by("sample").agg(pl.col("text").str.to_lowercase().str.join("\n"))
    return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["text"])


def _terms(text: str, segmenter: Segmenter) -> Iterator[str]:
    words = [w for w in segmenter.words(text) if w.isalnum()] if CHINESE.search(text) else _WORD.findall(text)
    yield from words
    yield from map(" ".join, pairwise(words)) if len(words) <= PAIRED_WORDS else ()


def _label_words(store: Store, spec: FeatureSpec, task: str) -> dict[str, str]:
    """For each label that has a name, a pattern that finds it in a text."""
    wording = store.manifest.wording.get("diagnosis", {}) if task == "diagnosis" else {}
    names = {label: re.split(r"[,/]| or ", wording.get(label, label).lower()) for label in spec.target.classes}
    patterns = {}
    for label, spellings in ({"1": DEATH} if task == "mortality" else names).items():
        words = [word for word in map(str.strip, spellings) if CHINESE.search(word) or re.search("[a-z]{4}", word)]
        if words := [word for word in words if not word.startswith(("other", "not s"))]:
            patterns[label] = "|".join(r"\b" * word.isascii() + pl.escape_regex(word) for word in words)
    return patterns


def _unseen(static: pl.DataFrame, spec: FeatureSpec) -> pl.DataFrame:
    fields = {name: known for name, known in spec.static.categories.items() if name not in spec.static.numbers}
    pairs = [f"{name}={category}" for name, categories in fields.items() for category in categories]
    new = pl.col("name").is_in(list(fields)) & ~(pl.col("name") + "=" + pl.col("category")).is_in(pairs)
    return static.filter(new).select("name", "category", "patient_id")
