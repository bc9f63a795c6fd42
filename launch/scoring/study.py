"""A cohort's survey, leakage audit and baseline. They do not depend on the network, so trials share them."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.audit.leaks import Finding, audit
from chartfuse.data.audit.survey import Survey, survey
from chartfuse.data.base.cached import is_cached, new_cached_folder
from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.columns import ARRAYS, Columns
from chartfuse.data.features.cache import Features, digest
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.fitting import fit_features
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.tables.writer import write_parquet
from chartfuse.data.tasks.target import Target
from chartfuse.data.text.segmenter import read_dictionary
from chartfuse.fusion.classical import baseline
from chartfuse.fusion.classical.baseline import Baseline, Rows


@dataclass(frozen=True)
class Study:
    people: pl.DataFrame
    """A row for each sample, with its `row` among the features."""
    findings: list[Finding]
    baseline: Baseline
    outputs: Array
    """The baseline's, for each sample."""


def cached_study(store: Store, features: Features, task: str) -> Study:
    folder = features.folder.with_name(f"{features.folder.name}-study-{digest([Path(baseline.__file__)])[:8]}")
    if not is_cached(folder):
        say("Auditing the cohort and fitting a baseline.")
        rows = features.samples["split"].is_not_null().arg_true().to_numpy()
        samples, spec = features.samples[rows], features.spec
        dictionary = dictionary_of(features.featurizer)
        found, columns = survey(store, samples, spec, task, dictionary), Columns.of(features.arrays, rows, spec)
        training, validation = ((samples["split"] == name).arg_true().to_numpy() for name in ("train", "validation"))
        fitted = Baseline.fit(
            as_rows(columns, found), features.arrays["labels"][rows], spec.target.kind, training, validation
        )
        with new_cached_folder(folder) as scratch:
            fitted.save(scratch)
            np.save(scratch / "outputs.npy", fitted.outputs(as_rows(columns, found)))
            write_parquet(described(samples, found).with_columns(row=rows), scratch / "people.parquet")
            findings = audit(samples, columns, found, spec.target, task)
            (scratch / "audit.json").write_text(json.dumps([*map(asdict, findings)]))
    findings = [Finding(**one) for one in json.loads((folder / "audit.json").read_bytes())]
    people = pl.read_parquet((folder / "people.parquet").read_bytes())
    return Study(people, findings, Baseline.load(folder), np.load(folder / "outputs.npy"))


def audit_cohort(store: Store, samples: pl.DataFrame, target: Target, settings: FeatureSettings) -> list[Finding]:
    """The audit alone, which needs no LM."""
    spec = fit_features(store, samples, target, settings)
    tables = Featurizer(
        spec.model_copy(update={"needs": replace(spec.needs, static_notes=False, temporal_notes=False)}), None
    )
    parts = [{name: part[name] for name in ARRAYS if name in part} for part in tables.encode(store, samples, Counter())]
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    columns = Columns.of(arrays, np.arange(samples.height), spec)
    dictionary = read_dictionary(settings.text.dictionary) if settings.text.dictionary else ""
    found = survey(store, samples, spec, settings.task.name, dictionary)
    return audit(samples, columns, found, target, settings.task.name)


def dictionary_of(featurizer: Featurizer) -> str:
    return featurizer.chunker.segmenter.dictionary if featurizer.chunker else ""


def as_rows(columns: Columns, found: Survey) -> Rows:
    return Rows(columns.numbers, columns.categories, columns.values, found.words)


def described(samples: pl.DataFrame, found: Survey) -> pl.DataFrame:
    return samples.select("patient_id", "at", "split", "label", "weight").hstack(found.people)
