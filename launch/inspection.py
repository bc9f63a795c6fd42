"""`inspect`: a recipe's cohort, or exactly what the model is given of one record."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cache import Features
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.outputs import scratch_folder
from chartfuse.data.settings import SPLITS
from chartfuse.data.store import Store
from chartfuse.data.tasks import draw_samples, training_cohort
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe


def inspect(
    recipe: RecipeName | Recipe, *overrides: Override, record: str | None = None, **settings: object
) -> dict[str, Any]:
    """The cohort's counts or, with `record`, that stay's model input, read back from the encoded features."""
    resolved = load_recipe(recipe, [*overrides, settings])
    return _cohort(resolved) if record is None else _record(resolved, str(record))


def _cohort(recipe: Recipe) -> dict[str, Any]:
    store = Store(recipe.store_folder)
    cohort, target = training_cohort(store, recipe.task, recipe.split)
    by_split = {split: cohort.samples.filter(split=split) for split in SPLITS}
    return {
        "stays": store.manifest.kept["stays"],
        "dropped": store.manifest.dropped,
        "excluded": dict(cohort.excluded),
        "samples": {split: samples.height for split, samples in by_split.items()},
        "patients": {split: samples["patient_id"].n_unique() for split, samples in by_split.items()},
        "classes": {
            name: {split: int((samples["label"] == name).sum()) for split, samples in by_split.items()}
            for name in target.classes
        },
        "class_names": {
            name: words for name, words in store.manifest.wording.get("diagnosis", {}).items() if name in target.classes
        },
    }


def _record(recipe: Recipe, record: str) -> dict[str, Any]:
    inputs = Inputs(recipe)
    stays = inputs.store.stays
    stay = stays.filter(pl.col("id").is_in([record, record.lstrip("0")]))[:1]
    if stay.is_empty():
        raise InputError(f"{inputs.store.path} has no record {record}. Its ids look like {stays['id'][0]}.")
    features = Features(inputs.features())
    samples = draw_samples(stay, recipe.task).samples
    splits = dict(features.samples.filter(id=stay["id"][0]).select("at", "split").iter_rows())
    with scratch_folder(Path(features.folder)) as scratch:
        arrays = Arrays.write(scratch, features.featurizer.encode(inputs.store, samples))
        shown = [
            {"at": at, "split": splits.get(at), "label": label, **_input(features.featurizer, arrays, row)}
            for row, (at, label) in enumerate(samples.select("at", "label").iter_rows())
        ]
    return {"id": stay["id"][0], "samples": shown}


def _input(featurizer: Featurizer, arrays: Arrays, row: int) -> dict[str, Any]:
    spec, shown = featurizer.spec, dict[str, Any]()
    if spec.needs.static:
        values = [None, *(value for known in spec.static.categories.values() for value in known)]
        shown["categories"] = dict(
            zip(spec.static.categories, (values[n] for n in arrays["categories"][row]), strict=True)
        )
        scaled = (None if np.isnan(number) else round(float(number), 4) for number in arrays["numbers"][row])
        shown["scaled_numbers"] = dict(zip(spec.static.numbers, scaled, strict=True))
    if chunker := featurizer.chunker:
        notes = [[arrays.chunks[n].tolist() for n in arrays.note_chunks[note]] for note in arrays.sample_notes[row]]
        shown["notes"] = [
            {"chunks": [chunker.tokenizer.decode(ids, False) for ids in chunks], "tokens": sum(map(len, chunks))}
            for chunks in notes
        ]
    return shown
