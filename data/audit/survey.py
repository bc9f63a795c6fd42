"""One pass over what is known of each sample at its cut-off: who it is, and which words it has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from chartfuse.data.audit.stated_labels import label_patterns, named_labels, stated_amounts
from chartfuse.data.audit.words import count_words, count_words_as_format_1
from chartfuse.data.base.console import progress
from chartfuse.data.features.cutoff import known, parts
from chartfuse.data.features.notes import choose_notes
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store
from chartfuse.data.tasks.definitions import Task
from chartfuse.data.tasks.identity import AGE_NAMES, SEX_NAMES
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.text.segmenter import Segmenter

TELLING_BYTES = 100
"""Two patients may well have the same note by chance if it is shorter."""
DEMOGRAPHICS = {"sex": SEX_NAMES, "race": ("race", "ethnicity", "民族", "种族")}


@dataclass(frozen=True)
class Survey:
    people: pl.DataFrame
    """For each sample: `age`, `sex`, `race`, `has_discharge`, and counts of `fields`, `measurements` and `notes`."""
    mentions: pl.DataFrame
    """For each sample: the labels that its notes have `named` and, for a regression, their `amounts`."""
    notes: pl.DataFrame
    """The `digest` of each `sample`'s longer notes."""
    words: Any
    """Counts of hashed words and pairs of words. None if the model reads no notes."""


def survey(
    store: Store, samples: pl.DataFrame, spec: FeatureSpec, task: Task, dictionary: str, format_1: bool = False
) -> Survey:
    """`dictionary` is jieba's, as the model has it. `format_1` counts words for the baseline of such a run."""
    patterns = label_patterns(store.manifest, spec.target, task)
    segmenter = Segmenter(dictionary)
    people = []
    mentions = []
    digests = []
    words = []
    samples_before = 0
    with progress("surveying", samples.height, " samples") as bar:
        for part in parts(store, samples):
            static = known(store, part, "static")
            events = known(store, part, "events")
            notes = known(store, part, "notes")
            counts = [
                pl.Series(name, np.bincount(items["sample"], minlength=part.height))
                for name, items in (("fields", static), ("measurements", events), ("notes", notes))
            ]
            people.append(_people(part, static, store).with_columns(counts))

            notes = choose_notes(notes, part, spec.grid, spec.text, spec.needs)
            texts = _texts(notes, part.height)
            amounts = stated_amounts(texts if OUTCOMES[spec.target.kind].is_amount else texts.clear(part.height))
            mentions.append(amounts.to_frame("amounts").with_columns(named=named_labels(texts, patterns)))
            telling = notes.filter(pl.col("text").str.len_bytes() >= TELLING_BYTES)
            digests.append(telling.select(pl.col("sample") + samples_before, digest=pl.col("text").hash()))
            if spec.needs.notes:
                words.append(count_words_as_format_1(texts) if format_1 else count_words(texts, segmenter))
            samples_before += part.height
            bar.update(part.height)
    bags = sparse.vstack(words, format="csr") if words else None
    return Survey(pl.concat(people), pl.concat(mentions), pl.concat(digests), bags)


def _people(part: pl.DataFrame, static: pl.DataFrame, store: Store) -> pl.DataFrame:
    name = pl.col("name").str.to_lowercase()
    coded = {
        f"{field}={code}": words for field, codes in store.manifest.wording.items() for code, words in codes.items()
    }
    worded = (pl.col("name") + "=" + pl.col("category")).replace_strict(
        coded, default=pl.col("category"), return_dtype=pl.String
    )
    traits = static.group_by("sample").agg(
        **{trait: worded.replace("", None).filter(name.is_in(names)).first() for trait, names in DEMOGRAPHICS.items()},
        stated=pl.col("number").filter(name.is_in(AGE_NAMES)).first(),
    )
    people = part.select("age").with_row_index("sample").join(traits, "sample", "left", maintain_order="left")
    has_discharge = store.stays["discharged"].gather(part["row"]).is_not_null()
    return people.select(*DEMOGRAPHICS, age=pl.coalesce("stated", "age"), has_discharge=has_discharge)


def _texts(notes: pl.DataFrame, count: int) -> pl.Series:
    joined = notes.group_by("sample").agg(pl.col("text").str.to_lowercase().str.join("\n"))
    return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["text"])
