"""What a recipe reads: its store, its base LM and its features."""

from dataclasses import replace
from pathlib import Path

from chartfuse.data.features.cache import cached_features, side_files
from chartfuse.data.settings import FeatureSettings
from chartfuse.data.store import Store
from chartfuse.data.text.lm_files import lm_fingerprint, lm_folder
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe


class Inputs:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.store = Store(recipe.store_folder)
        needs, kept = recipe.model.needs, self.store.manifest.kept
        if not kept["notes"] and not needs.words:
            needs = replace(needs, static_notes=False, temporal_notes=False)
        sections = {name: getattr(recipe, name) for name in ("task", "split", "static", "series")}
        self.settings = FeatureSettings(**sections, text=recipe.text.chunking, needs=needs)
        self.fingerprints = {"store": self.store.manifest.fingerprint, **side_files(self.settings)}
        self.lm = lm_folder(recipe.text.model, recipe.text.trust_remote_code) if needs.notes else None
        self.fingerprints |= {"text.model": lm_fingerprint(self.lm)} if self.lm else {}

    def features(self) -> Path:
        recipe = self.recipe
        return cached_features(self.store, recipe.cache_folder, self.settings, self.lm, recipe.text.trust_remote_code)


def featurize(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> Path:
    """Fill the feature cache ahead of training, and return the features' folder."""
    return Inputs(load_recipe(recipe, [*overrides, settings])).features()
