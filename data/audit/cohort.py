"""The leakage audit of a cohort that has no features yet. It needs no LM."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from chartfuse.data.audit.leaks import Finding, audit
from chartfuse.data.audit.survey import survey
from chartfuse.data.batching.cohort_columns import CohortColumns
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.fitting import fit_features
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.tasks.target import Target
from chartfuse.data.text.segmenter import read_dictionary


def audit_cohort(store: Store, samples: pl.DataFrame, target: Target, settings: FeatureSettings) -> list[Finding]:
    spec = fit_features(store, samples, target, settings)
    without_notes = replace(spec.needs, static_notes=False, temporal_notes=False)
    featurizer = Featurizer(spec.model_copy(update={"needs": without_notes}), None)
    dictionary = read_dictionary(settings.text.dictionary) if settings.text.dictionary else ""
    task = settings.task.definition
    with TemporaryDirectory() as scratch:
        arrays = Arrays.write(Path(scratch), featurizer.encode(store, samples, Counter()))
        columns = CohortColumns(arrays, np.arange(samples.height), spec)
        return audit(samples, columns, survey(store, samples, spec, task, dictionary), spec, task)
