"""Each sample's values for Table 1, in the variables' own units, as they were known at its cut-off."""

import numpy as np
import polars as pl

from chartfuse.data.base.ragged import Array
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.cutoff import PART_SAMPLES, known, parts
from chartfuse.data.features.scales import Scale
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Store
from chartfuse.launch.runs.expected import summary_amounts

MOST_FIELDS = 60
MOST_SERIES = 40
VALUE = "value:"
"""Keeps a variable's column apart from ours."""


def characteristics(store: Store, samples: pl.DataFrame, arrays: Arrays, spec: FeatureSpec) -> pl.DataFrame:
    """A row for each row of the features: a column of numbers or of words for each variable, named by its title."""
    columns = {}
    if fields := spec.static.fields[:MOST_FIELDS]:
        static = pl.concat(_static(store, part, spec, fields) for part in parts(store, samples))
        columns = {_with_unit(name, name, store): values for name, values in zip(fields, static, strict=True)}

    summary = "last" if store.manifest.traits.histories else "first"
    for name, values in _series(arrays, samples.height, spec, summary).items():
        words = store.manifest.descriptions.get(name, name)
        title = _with_unit(f"{summary} {words}", name, store)
        if title in columns:  # two codes with one description
            title = f"{title}, {name}"
        columns[title] = values
    return pl.DataFrame({VALUE + title: values for title, values in columns.items()})


def _series(arrays: Arrays, count: int, spec: FeatureSpec, summary: str) -> dict[str, pl.Series]:
    """Of the variables that most samples have."""
    if not spec.series:
        return {}
    some = summary_amounts(arrays, np.arange(0, count, count // PART_SAMPLES + 1), spec, summary)
    names = sorted(some, key=lambda name: np.isnan(some[name]).sum())[:MOST_SERIES]
    blocks: dict[str, list[Array]] = {name: [] for name in names}
    for rows in np.array_split(np.arange(count), count // PART_SAMPLES + 1):
        amounts = summary_amounts(arrays, rows, spec, summary)
        for name in names:
            blocks[name].append(amounts[name])
    return {name: _without_noise(np.concatenate(blocks[name]), spec.series.variables[name]) for name in names}


def _static(store: Store, part: pl.DataFrame, spec: FeatureSpec, fields: list[str]) -> pl.DataFrame:
    by_field = spec.static.spelled(known(store, part, "static")).partition_by("name", as_dict=True)
    columns = {}
    for place, name in enumerate(fields):
        is_number = name in spec.static.numbers
        column = pl.repeat(None, part.height, dtype=pl.Float64 if is_number else pl.String, eager=True)
        if (values := by_field.get((name,))) is not None:
            values = values.unique("sample", keep="last").sort("sample")
            wording = store.manifest.wording.get(name, {})
            cells = values["number"].cast(pl.Float64) if is_number else values["category"].replace(wording)
            column = column.scatter(values["sample"], cells)
        columns[str(place)] = column if is_number else column.replace("", None)
    return pl.DataFrame(columns)


def _with_unit(title: str, name: str, store: Store) -> str:
    unit = store.manifest.units.get(name)
    return f"{title} ({unit})" if unit else title


def _without_noise(amounts: Array, scale: Scale) -> pl.Series:
    """The features hold them scaled and in 32 bits, from which a 0 may come back as 1e-7."""
    return pl.Series(amounts.round(4 - int(np.log10(scale.spread))) + 0.0, nan_to_null=True)
