"""A cohort's survey, leakage audit and baseline. They do not depend on the network, so trials share them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.audit.leaks import Finding, audit
from chartfuse.data.audit.survey import Survey, survey
from chartfuse.data.base.cached import is_cached, new_cached_folder
from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.cohort_columns import CohortColumns, fitted_rows
from chartfuse.data.features.cache import Features, digest
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.store import Store
from chartfuse.data.tables.writer import write_parquet
from chartfuse.data.tasks.outcomes import truth_columns
from chartfuse.data.tasks.task import Task
from chartfuse.fusion import cox, outcomes
from chartfuse.fusion.classical import baseline
from chartfuse.fusion.classical.baseline import Baseline, Labelled


@dataclass(frozen=True)
class Study:
    people: pl.DataFrame
    """A row for each sample, with its `row` among the features."""
    findings: list[Finding]
    baseline: Baseline
    outputs: Array
    """The baseline's, for the test split or, without one, for validation."""


def cached_study(store: Store, features: Features, task: Task) -> Study:
    code = digest([*Path(baseline.__file__).parent.glob("*.py"), Path(outcomes.__file__), Path(cox.__file__)])
    folder = features.folder.with_name(f"{features.folder.name}-study-{code[:8]}")
    if not is_cached(folder):
        say("Auditing the cohort and fitting a baseline.")
        with new_cached_folder(folder) as scratch:
            _write_study(scratch, store, features, task)
    findings = [Finding(**finding) for finding in json.loads((folder / "audit.json").read_bytes())]
    people = pl.read_parquet((folder / "people.parquet").read_bytes())
    return Study(people, findings, Baseline.load(folder), np.load(folder / "outputs.npy"))


def baseline_of_everyone(store: Store, features: Features, task: Task) -> Baseline:
    """For the model that follows cross-validation. It holds no one out, so there is nothing to audit or to score."""
    _, columns = _survey(store, features, task)
    tunes = features.samples["tunes"].to_numpy()[fitted_rows(features, "train")]
    learner = outcomes.LEARNERS[features.spec.target.kind]
    return Baseline.fit_on_all(_labelled(features, columns, "train"), tunes, learner)


def _write_study(folder: Path, store: Store, features: Features, task: Task) -> None:
    spec = features.spec
    surveyed, columns = _survey(store, features, task)
    samples = features.samples[columns.rows]
    write_parquet(described(samples, surveyed).with_columns(row=columns.rows), folder / "people.parquet")

    training, validation = (_labelled(features, columns, split) for split in ("train", "validation"))
    fitted = Baseline.fit(training, validation, outcomes.LEARNERS[spec.target.kind])
    fitted.save(folder)
    reported = (samples["split"] == list(features.held_out_rows())[-1]).arg_true().to_numpy()
    np.save(folder / "outputs.npy", np.vstack([fitted.outputs(block) for block in columns.blocks(reported)]))

    findings = audit(samples, columns, surveyed, spec, task)
    (folder / "audit.json").write_text(json.dumps([asdict(finding) for finding in findings]))


def _survey(store: Store, features: Features, task: Task) -> tuple[Survey, CohortColumns]:
    """Of the samples, without their augmented copies."""
    rows = features.samples["split"].is_not_null().arg_true().to_numpy()
    surveyed = survey(store, features.samples[rows], features.spec, task, dictionary_of(features.featurizer))
    return surveyed, CohortColumns(features.arrays, rows, features.spec, surveyed.words)


def _labelled(features: Features, columns: CohortColumns, split: str) -> Labelled:
    rows = fitted_rows(features, split)
    return Labelled(columns[np.searchsorted(columns.rows, rows)], features.arrays["labels"][rows])


def dictionary_of(featurizer: Featurizer) -> str:
    return featurizer.chunker.segmenter.dictionary if featurizer.chunker else ""


def described(samples: pl.DataFrame, surveyed: Survey) -> pl.DataFrame:
    return samples.select("patient_id", "at", "split", *truth_columns(samples), "weight").hstack(surveyed.people)
