"""Finds the inputs that a store holds and that give the model nothing, so that the run can say so."""

from collections import Counter

import numpy as np
import polars as pl

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.spellings import respelled
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cutoff import parts
from chartfuse.data.features.notes import chosen_notes
from chartfuse.data.features.settings import Needs
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store

LEAST_SHARE = 0.5
"""An input is pointed out if less than this share of the samples that have it give it to the model."""


def unused_inputs(store: Store, samples: pl.DataFrame, spec: FeatureSpec, asked: Needs, arrays: Arrays) -> list[str]:
    """Sentences for the user. `asked` is what the model would read, and `arrays` has a row for each of `samples`."""
    rows = (samples["split"] == "train").arg_true().to_numpy()
    training = samples[rows]
    cautions = []
    if spec.needs.notes:
        cautions += _unread_notes(store, training, spec)
    if asked.temporal_table and store.manifest.kept["events"] and not spec.reads_events:
        cautions.append(
            f"None of the store's {store.manifest.kept['events']:,} measurements reached the model: no variable was "
            f"known for {MIN_PATIENTS} training patients by the prediction time. Check task.at and the events' times."
        )
    if asked.static_fields:
        cautions += _unread_fields(store, training, spec, arrays["numbers"][rows], arrays["categories"][rows])
    return cautions


def _unread_notes(store: Store, training: pl.DataFrame, spec: FeatureSpec) -> list[str]:
    with_notes = np.count_nonzero(store.counts["notes"][training["row"].to_numpy()])
    reading = 0
    for part in parts(store, training):
        notes = chosen_notes(store, part, spec)
        reading += notes["sample"].n_unique()
    if reading >= LEAST_SHARE * with_notes:
        return []
    reached = f"only {reading:,}" if reading else "none"
    return [
        f"Notes reached {reached} of the {with_notes:,} training samples whose "
        "stays have notes. A note counts once it is known, and one with only a date from the next midnight. "
        "Check task.at, model.modalities and the notes' times."
    ]


def _unread_fields(
    store: Store, training: pl.DataFrame, spec: FeatureSpec, numbers: np.ndarray, categories: np.ndarray
) -> list[str]:
    static = spec.static
    holders = _samples_per_field(store, training, static.fields)

    # Hybrid fusion writes even a rare category before the text.
    worded = (spec.text.fields or static.fields) if spec.needs.words else []
    read = dict(zip(static.categories, np.count_nonzero(categories, axis=0), strict=True))
    rare = [
        name
        for name in static.fields
        if name not in static.numbers and name not in worded and read.get(name, 0) < LEAST_SHARE * holders[name]
    ]

    columns = dict(zip(static.categories, categories.T, strict=True))
    columns |= dict(zip(static.numbers, numbers.T, strict=True))
    constant = [name for name, column in columns.items() if len(np.unique(column)) == 1 and name not in rare]
    constant = [name for name in constant if holders[name]]  # a first run may know fields that this store lacks

    scarce = sorted(holders.keys() - set(static.fields))
    # In MEDS a field is a code, and a rare one may tell who a patient is.
    scarce_names = f"{len(scarce):,} of MEDS's codes" if store.manifest.traits.histories else listed(scarce)

    cautions = []
    if rare:
        cautions.append(
            f"The model gets little or nothing of these static fields, most of whose values fewer than {MIN_PATIENTS} "
            f"training patients share: {listed(rare)}. Group their values, or give prose as notes."
        )
    if scarce:
        cautions.append(
            f"The model gets nothing of these static fields, which fewer than {MIN_PATIENTS} training patients have "
            f"by the prediction time: {scarce_names}."
        )
    if constant:
        cautions.append(
            f"The model gets nothing of these static fields, which all training samples share: {listed(constant)}."
        )
    return cautions


def _samples_per_field(store: Store, samples: pl.DataFrame, spellings: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for part in parts(store, samples):
        names = store.inputs("static", part["row"]).explode().struct.field("name").drop_nulls()
        counts.update(dict(respelled(names, spellings).value_counts().iter_rows()))
    return counts
