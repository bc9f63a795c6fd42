"""One pass over what is known of each sample at its cut-off: who it is, and which words it has."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from chartfuse.data.audit.stated_labels import label_patterns, named_labels, stated_amounts
from chartfuse.data.audit.words import count_words, count_words_as_format_1
from chartfuse.data.base.console import progress
from chartfuse.data.features.cutoff import known, over_parts
from chartfuse.data.features.events import Events
from chartfuse.data.features.notes import chosen_notes, with_history
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store
from chartfuse.data.tasks.identity import AGE_NAMES, SEX_NAMES
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.task import Task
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
    surveys = []
    samples_before = 0
    with progress("surveying", samples.height, " samples") as bar:
        for found in over_parts(partial(_survey_part, spec, patterns, Segmenter(dictionary), format_1), store, samples):
            surveys.append(replace(found, notes=found.notes.with_columns(pl.col("sample") + samples_before)))
            samples_before += found.people.height
            bar.update(found.people.height)
    return Survey(
        people=pl.concat(found.people for found in surveys),
        mentions=pl.concat(found.mentions for found in surveys),
        notes=pl.concat(found.notes for found in surveys),
        words=sparse.vstack([found.words for found in surveys], format="csr") if spec.needs.notes else None,
    )


def _survey_part(
    spec: FeatureSpec, patterns: dict[str, str], segmenter: Segmenter, format_1: bool, store: Store, part: pl.DataFrame
) -> Survey:
    static = known(store, part, "static")
    events = Events.of(store, part)
    _, event_spans = events.by_sample(events.rows.select("stay", "known"))
    people = _people(part, static, store).with_columns(
        fields=np.bincount(static["sample"], minlength=part.height),
        measurements=event_spans.lengths,
        notes=np.bincount(known(store, part, "notes")["sample"], minlength=part.height),
    )

    notes = chosen_notes(store, part, spec)
    telling = notes.filter(pl.col("text").str.len_bytes() >= TELLING_BYTES)
    digests = telling.select("sample", digest=pl.col("text").hash())

    texts = _texts(with_history(notes, store, part, spec), part.height)
    amounts = stated_amounts(texts if OUTCOMES[spec.target.kind].is_amount else texts.clear(part.height))
    mentions = amounts.to_frame("amounts").with_columns(named=named_labels(texts, patterns))
    words = None
    if spec.needs.notes:
        words = count_words_as_format_1(texts) if format_1 else count_words(texts, segmenter)
    return Survey(people, mentions, digests, words)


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
    has_discharge = store.column("discharged", part["row"]).is_not_null()
    return people.select(*DEMOGRAPHICS, age=pl.coalesce("stated", "age"), has_discharge=has_discharge)


def _texts(notes: pl.DataFrame, count: int) -> pl.Series:
    joined = notes.group_by("sample").agg(pl.col("text").str.to_lowercase().str.join("\n"))
    return pl.repeat("", count, eager=True).scatter(joined["sample"], joined["text"])
