"""`inspect`: a recipe's cohort, or exactly what the model is given of one record."""

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from chartfuse.data.audit.cohort import audit_cohort
from chartfuse.data.base.cautions import noted_cautions
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import scratch_folder
from chartfuse.data.batching.windows import measured_steps, window_codes
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Manifest, Store
from chartfuse.data.tasks.samples import draw_samples
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.data.tasks.training_cohort import training_cohort
from chartfuse.launch.preparation.inputs import Inputs, feature_settings, first_run
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe

NAMED_INPUTS = ("categories", "scaled_numbers", "scaled_series", "codes")


def inspect(
    recipe: RecipeName | Recipe, *overrides: Override, record: str | None = None, **settings: object
) -> dict[str, Any]:
    """Count and audit a recipe's cohort before training, or show exactly what the model is given of one stay.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings that replace the recipe's, as for `train`.
        record: The id of a stay or case to show in place of the cohort.
        **settings: More settings, as for `train`.

    Returns:
        A dict with each split's `samples`, `patients` and `classes`, the stays `excluded` by reason, and the findings
        of the leakage `audit`. With `record`, it has that stay's encoded input, which is patient data.
    """
    resolved = load_recipe(recipe, [*overrides, settings])
    if record is not None:
        return _record(resolved, str(record))
    if resolved.adapts:
        return _notes(resolved)
    return _cohort(resolved)


def _notes(recipe: Recipe) -> dict[str, Any]:
    inputs = Inputs(recipe)
    corpus = NoteCorpus(inputs.features())
    manifest = inputs.store.manifest
    return {
        "kind": "next-token",
        "stays": manifest.kept["stays"],
        "dropped": manifest.dropped,
        "excluded": corpus.spec.excluded,
        "samples": {split: len(corpus.rows(split)) for split in SPLITS},
        "patients": {split: corpus.stays.filter(split=split)["patient_id"].n_unique() for split in SPLITS},
        "tokens": {split: int(corpus.arrays["predicted"][corpus.rows(split)].sum()) for split in SPLITS},
    }


def _cohort(recipe: Recipe) -> dict[str, Any]:
    store = Store(recipe.store_folder)
    first = first_run(recipe)
    first_cohort = first.inheritance.cohort if first else None
    cohort, target = training_cohort(store, recipe.task, recipe.split, first=first_cohort)
    by_split = {split: cohort.samples.filter(split=split) for split in SPLITS}
    classes = cohort.outcome.classes(target)
    findings = audit_cohort(store, cohort.samples, target, feature_settings(recipe, store)) if recipe.predicts else []
    return {
        "kind": target.kind,
        "stays": store.manifest.kept["stays"],
        "dropped": store.manifest.dropped,
        "excluded": dict(cohort.excluded),
        "cautions": [
            *noted_cautions(store.manifest.noted),
            *recipe.task.definition.cautions(store),
        ],
        "samples": {split: samples.height for split, samples in by_split.items()},
        "patients": {split: samples["patient_id"].n_unique() for split, samples in by_split.items()},
        "classes": {
            str(name): {split: int((samples["label"] == name).sum()) for split, samples in by_split.items()}
            for name in classes
        },
        "audit": [asdict(finding) for finding in findings],
        "class_names": {
            name: words for name, words in store.manifest.wording.get("diagnosis", {}).items() if name in target.classes
        },
    }


def _record(recipe: Recipe, record: str) -> dict[str, Any]:
    inputs = Inputs(recipe)
    stay = inputs.store.find(record)
    cohort = draw_samples(stay, recipe.task, inputs.store.manifest, among=inputs.store.stays)
    samples = cohort.samples
    features = Features(inputs.features())
    if samples.is_empty():
        raise InputError(f"Record {record} gives no sample for this task: {list(cohort.excluded)[-1]}.")

    splits = dict(features.samples.filter(id=stay["id"][0]).drop_nulls("split").select("at", "split").iter_rows())
    with scratch_folder(Path(features.folder)) as scratch:
        arrays = Arrays.write(scratch, features.featurizer.encode(inputs.store, samples, Counter()))
        shown = [
            {"at": at, "split": splits.get(at), "label": label, **_input(features.featurizer, arrays, row)}
            for row, (at, label) in enumerate(samples.select("at", "label").iter_rows())
        ]
    return {"id": stay["id"][0], "samples": shown, **_descriptions_and_units(shown, inputs.store.manifest)}


def _descriptions_and_units(samples: list[dict[str, Any]], manifest: Manifest) -> dict[str, Any]:
    """Of the variables that these samples have."""
    names = {name for sample in samples for key in NAMED_INPUTS for name in sample.get(key, ())}
    names |= {re.sub(r"=.*| \[.*]$", "", name) for name in names}  # the code of `CODE=text` and of `CODE [unit]`
    legend = {}
    for key in ("descriptions", "units"):
        if entries := {name: words for name, words in getattr(manifest, key).items() if name in names}:
            legend[key] = entries
    return legend


def _input(featurizer: Featurizer, arrays: Arrays, row: int) -> dict[str, Any]:
    spec = featurizer.spec
    shown: dict[str, Any] = {}
    if spec.needs.static_table:
        shown |= _static_input(spec, arrays, row)
    if spec.series:
        shown["scaled_series"] = _series_input(spec, arrays, row)
    if spec.codes:
        shown["codes"] = _code_input(spec, arrays, row)
    if featurizer.chunker:
        shown["notes"] = [_note_input(featurizer, arrays, note) for note in arrays.sample_notes[row]]
    return shown


def _static_input(spec: FeatureSpec, arrays: Arrays, row: int) -> dict[str, Any]:
    by_id = [None, *(category for known in spec.static.categories.values() for category in known)]
    categories = [by_id[category_id] for category_id in arrays["categories"][row]]
    numbers = [None if np.isnan(number) else round(float(number), 4) for number in arrays["numbers"][row]]
    return {
        "categories": dict(zip(spec.static.categories, categories, strict=True)),
        "scaled_numbers": dict(zip(spec.static.numbers, numbers, strict=True)),
    }


def _series_input(spec: FeatureSpec, arrays: Arrays, row: int) -> dict[str, Any]:
    assert spec.series is not None
    length = int(arrays["steps"][row])
    steps = measured_steps(arrays, np.array([row]), spec)
    series = spec.series.filled(steps.values_STV)[0, :length].T.astype(float).round(4)
    counts = steps.counts_STV[0, :length].T
    shown = {}
    for name, values, measurements in zip(spec.series.variables, series, counts, strict=True):
        if not np.isnan(values).all():
            shown[name] = {
                "values": [None if np.isnan(value) else value for value in values.tolist()],
                "measurements": measurements.tolist(),
            }
    return shown


def _code_input(spec: FeatureSpec, arrays: Arrays, row: int) -> dict[str, list[int]]:
    """How often each of the sample's codes was recorded in each window."""
    counts = window_codes(arrays, np.array([row]), spec)
    by_code = zip(spec.codes, counts.T.toarray().astype(int), strict=True)
    return {code: by_window.tolist() for code, by_window in by_code if by_window.any()}


def _note_input(featurizer: Featurizer, arrays: Arrays, note: int) -> dict[str, Any]:
    assert featurizer.chunker is not None
    slot = int(arrays["note_slots"][note])
    chunks = [arrays.chunks[chunk].tolist() for chunk in arrays.note_chunks[note]]
    return {
        "step": slot - 1 if slot else "static",
        "tokens": sum(map(len, chunks)),
        "chunks": [featurizer.chunker.tokenizer.decode(ids, False) for ids in chunks],
    }
