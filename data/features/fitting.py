"""Learns the features' vocabularies, scales and prototypes, from the training split alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.cutoff import known, over_parts, parts
from chartfuse.data.features.events import IS_CODE, Events, last_samples
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.grid import Grid
from chartfuse.data.features.names import commonest, holders_of
from chartfuse.data.features.notes import notes_to_read
from chartfuse.data.features.series import VALUES_PER_PART, SeriesSpec, some_values
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.static import StaticSpec
from chartfuse.data.store import Store
from chartfuse.data.tasks.target import Target
from chartfuse.data.text.doc2vec import Doc2Vec
from chartfuse.data.text.vocabulary import Vocabulary
from chartfuse.data.text.words import WordChunker, fit_words

PROFILED_PATIENTS = 5000
DOC2VEC_PATIENTS = 20_000
MOST_STATIC_SAMPLES = 500_000
SCALED_VALUES = 20_000
"""A variable's scale is fitted on at most about this many of its values."""


def fit_features(store: Store, samples: pl.DataFrame, target: Target, settings: FeatureSettings) -> FeatureSpec:
    training = samples.filter(split="train")
    needs = settings.needs
    grid = Grid.plan(training, settings)
    values = known(store, for_static_fields(training, settings), "static")
    static = StaticSpec.fit(values, settings.static.ranges, store.manifest.wording, any_case=settings.format > 1)
    reads_events = needs.temporal_table and store.manifest.kept["events"]
    series, codes = fit_events(store, training, grid, settings) if reads_events else (None, [])

    static_table = needs.static_table and bool(static.fields)
    needs = replace(needs, static_table=static_table, temporal_table=bool(series), codes=bool(codes))
    if not (needs.static_table or needs.temporal_table or needs.codes or needs.notes):
        raise InputError(
            f"{store.path} has none of this model's inputs, for at least {MIN_PATIENTS} training patients, by the "
            "prediction time. Check model.modalities, task.at and the times in the files."
        )
    if needs.notes and settings.text.static_kinds:
        _check_kinds(store, training, settings.text.static_kinds)

    static_kinds = settings.text.static_kinds
    if needs.notes and static_kinds is None and store.manifest.traits.labelled_rows:
        static_kinds = sorted(set().union(*_kinds(store, training)))

    # The two files' paths would tell of the trainer's machine, and their contents travel with the features.
    text = settings.text.model_copy(update={"dictionary": None, "glossary": None, "static_kinds": static_kinds})
    return FeatureSpec(
        target=target,
        needs=needs,
        grid=grid,
        text=text,
        static=static,
        series=series,
        codes=codes,
        note_cuts=settings.task.definition.note_cuts,
        stated_format=settings.format,
    )


def fit_featurizer(
    store: Store, samples: pl.DataFrame, spec: FeatureSpec, vocabulary: Vocabulary | None, dictionary: str
) -> Featurizer:
    """Give the features the LM's tokens, or else the training notes' own words."""
    if not spec.needs.notes:
        return Featurizer(spec, None)
    training = samples.filter(split="train")
    tokenizer = vocabulary.extended() if vocabulary else fit_words(_notes(store, training, spec), dictionary)
    size = max(tokenizer.get_vocab().values()) + 1

    doc2vec = None
    if spec.needs.encoder == "paper":
        chunker = WordChunker(tokenizer, dictionary)
        doc2vec = _fit_doc2vec(_notes(store, _some_patients(training, DOC2VEC_PATIENTS), spec), chunker, size)

    longest = vocabulary.longest if vocabulary else spec.text.chunk_tokens
    text = spec.text.model_copy(update={"chunk_tokens": longest})
    learned = {"text": text, "added": vocabulary and vocabulary.added, "vocabulary": size}
    return Featurizer(spec.model_copy(update=learned), tokenizer, dictionary, doc2vec)


def for_static_fields(training: pl.DataFrame, settings: FeatureSettings) -> pl.DataFrame:
    """All the samples or, of a very large cohort, one each of enough random patients."""
    if training.height <= MOST_STATIC_SAMPLES or settings.format == 1:
        return training
    return _some_patients(training, MOST_STATIC_SAMPLES)


def _notes(store: Store, samples: pl.DataFrame, spec: FeatureSpec) -> Iterator[pl.DataFrame]:
    return (notes_to_read(store, part, spec) for part in parts(store, samples))


def _fit_doc2vec(note_parts: Iterator[pl.DataFrame], chunker: WordChunker, vocabulary_size: int) -> Doc2Vec:
    """It learns from the static notes alone."""
    documents: list[list[int]] = []
    for notes in note_parts:
        chunks, _ = chunker(notes.filter(slot=0)["text"].to_list())
        documents.extend(chunks)
    return Doc2Vec.fit(documents, vocabulary_size)


def _some_patients(training: pl.DataFrame, count: int) -> pl.DataFrame:
    """The last sample of each of `count` random patients."""
    return training.filter(pl.col("patient_id").is_last_distinct()).filter(pl.col("draw").rank("ordinal") <= count)


def fit_events(
    store: Store, training: pl.DataFrame, grid: Grid, settings: FeatureSettings
) -> tuple[SeriesSpec | None, list[str]]:
    """The variables, if any, and the codes that most training patients have."""
    any_case = settings.format > 1
    values_per_part = VALUES_PER_PART
    surveyed = training
    if settings.format > 1:
        surveyed = last_samples(training)
        values_per_part = max(min(VALUES_PER_PART, SCALED_VALUES // len(parts(store, surveyed))), MIN_PATIENTS)
    found = over_parts(partial(_survey_events, grid, values_per_part), store, surveyed)
    measured, coded, values = zip(*found, strict=True)

    codes = commonest(pl.concat(coded), settings.series.max_codes, any_case) if settings.needs.codes else []
    variables = commonest(pl.concat(measured), settings.series.max_variables, any_case)
    if not variables:
        return None, codes
    series = SeriesSpec.fit(variables, values, settings.series, any_case)
    summaries = over_parts(partial(_summaries, series, grid), store, _some_patients(training, PROFILED_PATIENTS))
    return series.refined(np.concatenate(list(summaries))), codes


def _survey_events(
    grid: Grid, values_per_variable: int, store: Store, part: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Who has each variable, who has each code, and some of the variables' values."""
    events = known(store, part, "events", grid)  # not `Events`: format 1's scales count an event once for each sample
    measurements = events.filter(~IS_CODE)
    return holders_of(measurements), holders_of(events.filter(IS_CODE)), some_values(measurements, values_per_variable)


def _summaries(series: SeriesSpec, grid: Grid, store: Store, part: pl.DataFrame) -> Array:
    return series.unscaled_summaries(Events.of(store, part, grid), part, grid)


def _kinds(store: Store, training: pl.DataFrame) -> Iterator[pl.Series]:
    """The kinds of note in each part."""
    for part in parts(store, training):
        yield known(store, part, "notes")["kind"].drop_nulls().str.to_lowercase().unique()


def _check_kinds(store: Store, training: pl.DataFrame, wanted: list[str]) -> None:
    kinds: set[str] = set()
    for part_kinds in _kinds(store, training):
        kinds.update(part_kinds)
        if not (absent := [kind for kind in wanted if kind.lower() not in kinds]):
            return
    hint = nearest(absent[0].lower(), sorted(kinds))
    raise InputError(f"text.static_kinds: no training note before the cut-off is of kind {absent[0]}. {hint}")
