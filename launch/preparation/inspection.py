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
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import draw_samples
from chartfuse.data.tasks.settings import SPLITS
from chartfuse.data.tasks.training_cohort import training_cohort
from chartfuse.launch.preparation.inputs import Inputs, feature_settings
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe

NAMED_INPUTS = ("categories", "scaled_numbers", "scaled_series")


def inspect(
    recipe: RecipeName | Recipe, *overrides: Override, record: str | None = None, **settings: object
) -> dict[str, Any]:
    """The cohort's counts and leakage audit or, with `record`, that stay's input as it was encoded."""
    resolved = load_recipe(recipe, [*overrides, settings])
    if resolved.adapts and record is None:
        return _notes(resolved)
    return _cohort(resolved) if record is None else _record(resolved, str(record))


def _notes(recipe: Recipe) -> dict[str, Any]:
    inputs = Inputs(recipe)
    corpus, manifest = NoteCorpus(inputs.features()), inputs.store.manifest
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
    cohort, target = training_cohort(store, recipe.task, recipe.split)
    by_split = {split: cohort.samples.filter(split=split) for split in SPLITS}
    classes = cohort.outcome.classes(target)
    findings = audit_cohort(store, cohort.samples, target, feature_settings(recipe, store)) if recipe.predicts else []
    return {
        "kind": target.kind,
        "stays": store.manifest.kept["stays"],
        "dropped": store.manifest.dropped,
        "excluded": dict(cohort.excluded),
        "cautions": noted_cautions(store.manifest.noted),
        "samples": {split: samples.height for split, samples in by_split.items()},
        "patients": {split: samples["patient_id"].n_unique() for split, samples in by_split.items()},
        "classes": {
            str(name): {split: int((samples["label"] == name).sum()) for split, samples in by_split.items()}
            for name in classes
        },
        "audit": [*map(asdict, findings)],
        "class_names": {
            name: words for name, words in store.manifest.wording.get("diagnosis", {}).items() if name in target.classes
        },
    }


def _record(recipe: Recipe, record: str) -> dict[str, Any]:
    inputs = Inputs(recipe)
    stay = inputs.store.find(record)
    samples = (cohort := draw_samples(stay, recipe.task, inputs.store.manifest)).samples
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
    found = {"id": stay["id"][0], "samples": shown}
    names = {name for sample in shown for key in NAMED_INPUTS for name in sample.get(key, ())}
    names |= {re.sub(r"=.*| \[.*]$", "", name) for name in names}  # the code of `CODE=text` and of `CODE [unit]`
    for key in ("descriptions", "units"):
        if own := {name: words for name, words in getattr(inputs.store.manifest, key).items() if name in names}:
            found[key] = own
    return found


def _input(featurizer: Featurizer, arrays: Arrays, row: int) -> dict[str, Any]:
    spec, shown = featurizer.spec, dict[str, Any]()
    if spec.needs.static_table:
        words = [None, *(value for known in spec.static.categories.values() for value in known)]
        shown["categories"] = dict(
            zip(spec.static.categories, (words[n] for n in arrays["categories"][row]), strict=True)
        )
        scaled = (None if np.isnan(number) else round(float(number), 4) for number in arrays["numbers"][row])
        shown["scaled_numbers"] = dict(zip(spec.static.numbers, scaled, strict=True))
    if spec.series:
        steps = int(arrays["steps"][row])
        values, counts = arrays["series"][row, :steps].T.astype(float).round(4), arrays["counts"][row, :steps].T
        shown["scaled_series"] = {
            name: {"values": [None if np.isnan(value) else value for value in own.tolist()], "measurements": n.tolist()}
            for name, own, n in zip(spec.series.variables, values, counts, strict=True)
            if not np.isnan(own).all()
        }
    if chunker := featurizer.chunker:
        shown["notes"] = []
        for note in arrays.sample_notes[row]:
            slot, chunks = (
                int(arrays["note_slots"][note]),
                [arrays.chunks[n].tolist() for n in arrays.note_chunks[note]],
            )
            texts = [chunker.tokenizer.decode(ids, False) for ids in chunks]
            shown["notes"].append(
                {"step": slot - 1 if slot else "static", "tokens": sum(map(len, chunks)), "chunks": texts}
            )
    return shown
