"""What a recipe reads: its store, its base LM and its features."""

from pathlib import Path

from chartfuse.data.features.cache import cached_features
from chartfuse.data.store import Store
from chartfuse.data.text.lm_files import lm_fingerprint, lm_folder
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe


class Inputs:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.store = Store(recipe.store_folder)
        self.needs = recipe.model.needs
        self.lm = lm_folder(recipe.text.model, recipe.text.trust_remote_code) if self.needs.notes else None
        self.fingerprints = {
            "store": self.store.manifest.fingerprint,
            "text.model": lm_fingerprint(self.lm) if self.lm else None,
        }

    def features(self) -> Path:
        recipe = self.recipe
        return cached_features(
            self.store,
            recipe.cache_folder,
            recipe.task,
            recipe.split,
            recipe.text.chunking,
            self.needs,
            self.lm,
            recipe.text.trust_remote_code,
        )


def featurize(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> Path:
    """Fill the feature cache ahead of training, and return the features' folder."""
    return Inputs(load_recipe(recipe, [*overrides, settings])).features()
