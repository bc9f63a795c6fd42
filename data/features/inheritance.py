"""Features at a new site: all of a first model's, unchanged and in their places, and then those that are new."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.sizes import FirstInputs
from chartfuse.data.base.spellings import speller
from chartfuse.data.features.cutoff import known
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.fitting import fit_events, for_static_fields
from chartfuse.data.features.series import SeriesSpec
from chartfuse.data.features.settings import FeatureSettings
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.features.summaries import STAY_SUMMARIES
from chartfuse.data.store import Store
from chartfuse.data.tasks.first_cohort import FirstCohort
from chartfuse.data.tasks.target import Target

FILLED_ALONE = ("mean", "carry", "interpolate")
"""The ways of filling in which no variable depends on another, so that a new one changes none."""


@dataclass(frozen=True)
class Inheritance:
    featurizer: Featurizer
    cohort: FirstCohort
    fingerprint: str
    takes_new_inputs: bool
    """Whether the network can be given further inputs without a change in its outputs."""

    def extended(
        self, store: Store, samples: pl.DataFrame, target: Target, settings: FeatureSettings
    ) -> tuple[Featurizer, list[str]]:
        """The features for these samples, and a caution on any new inputs for which the network has no place."""
        first = self.featurizer.spec
        training = samples.filter(split="train")
        static = first.static.extended(
            known(store, for_static_fields(training, settings), "static"), store.manifest.wording
        )
        series = None
        codes: list[str] = []
        if settings.needs.temporal_table:
            series, codes = fit_events(store, training, first.grid, settings)

        changes: dict[str, object] = {"target": target}
        unread = []
        if first.needs.static_table and self.takes_new_inputs:
            changes["static"] = static
        elif settings.needs.static_fields:
            unread += _new_names(static.fields, first.static.fields)
            unread += [name for name, known in first.static.categories.items() if static.categories[name] != known]

        if series and first.series and self.takes_new_inputs and first.series.settings.fill in FILLED_ALONE:
            changes["series"] = _with_new_variables(first.series, series)
        elif series:
            unread += _new_names(list(series.variables), list(first.series.variables) if first.series else [])

        new_codes = _new_names(codes, first.codes)
        if first.codes and self.takes_new_inputs:
            changes["codes"] = first.codes + new_codes
        else:
            unread += new_codes

        if first.needs.words and first.text.fields is None:  # a new field's words would change what the LM reads
            changes["text"] = first.text.model_copy(update={"fields": first.static.fields})
        spec = first.model_copy(update=changes)
        spec = spec.model_copy(update={"first": _oldest_inputs(first, spec)})
        if settings.needs.notes and not first.needs.notes:
            unread.append("notes")
        caution = (
            f"The first run's network has no place for these new inputs or their new categories: {listed(unread)}."
        )
        return self.featurizer.with_spec(spec), [caution] if unread else []


def inputs_within(first: FeatureSpec, spec: FeatureSpec) -> FirstInputs:
    """Where the inputs of `first` lie among those of `spec`, which extends it."""
    ids = {category: place for place, category in enumerate(_categories(spec), start=1)}
    categories = [ids[category] for category in _categories(first)]
    sizes = first.sizes
    return FirstInputs(sizes.numbers, categories, sizes.variables, sizes.codes)


def new_inputs(first: FeatureSpec, spec: FeatureSpec) -> dict[str, list[str]]:
    """The names of what `spec` adds, by kind."""
    known_categories = set(_categories(first))
    return {
        "numbers": list(spec.static.numbers)[first.sizes.numbers :],
        "categories": ["=".join(category) for category in _categories(spec) if category not in known_categories],
        "variables": list(spec.series.variables)[first.sizes.variables :] if spec.series else [],
        "codes": spec.codes[first.sizes.codes :],
    }


def _oldest_inputs(first: FeatureSpec, spec: FeatureSpec) -> FirstInputs:
    """`first` may itself have started from another model."""
    inputs = inputs_within(first, spec)
    if not (oldest := first.first):
        return inputs
    categories = [inputs.categories[category - 1] for category in oldest.categories]
    return FirstInputs(oldest.numbers, categories, oldest.variables, oldest.codes)


def _categories(spec: FeatureSpec) -> list[tuple[str, str]]:
    """Each field with each of its values, in the order of their ids."""
    return [(field, value) for field, values in spec.static.categories.items() for value in values]


def _new_names(names: list[str], known: list[str]) -> list[str]:
    spell = speller(known)
    return [name for name in names if spell(name) is None]


def _with_new_variables(first: SeriesSpec, local: SeriesSpec) -> SeriesSpec:
    new = _new_names(list(local.variables), list(first.variables))
    is_new = np.repeat([name in new for name in local.variables], len(STAY_SUMMARIES))
    extended = {
        "variables": first.variables | {name: scale for name, scale in local.variables.items() if name in new},
        "summary_centers": first.summary_centers + np.compress(is_new, local.summary_centers).tolist(),
        "summary_spreads": first.summary_spreads + np.compress(is_new, local.summary_spreads).tolist(),
    }
    return first.model_copy(update=extended)
