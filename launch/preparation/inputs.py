"""What a recipe reads: its store, its base LM, its adapter and its features."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from chartfuse.data.base.cached import is_cached
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.features.adapted_notes import adapted_stays
from chartfuse.data.features.cache import build_features, data_fingerprints, features_folder, features_format
from chartfuse.data.features.inheritance import Inheritance
from chartfuse.data.features.settings import FeatureSettings, Needs
from chartfuse.data.store import Store
from chartfuse.data.tasks.splits import split_stays
from chartfuse.data.tasks.training_cohort import check_enough_events, training_cohort
from chartfuse.data.text.doc2vec import require_gensim
from chartfuse.data.text.lm_files import BaseLM, lm_folder
from chartfuse.data.text.settings import AugmentSettings
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.runs.adapters import Adapter, MergedInfo, check_merged_patients
from chartfuse.launch.runs.folds import fold_recipes

if TYPE_CHECKING:
    from chartfuse.launch.preparation.first_run import FirstRun


class Inputs:
    def __init__(self, recipe: Recipe) -> None:
        self.asked = recipe
        self.store = Store(recipe.store_folder)
        self.first = first_run(recipe)
        if self.first:
            recipe = self.first.continued_by(recipe)
            self.first.check_store(self.store.manifest)
        self.recipe = recipe
        self.settings = feature_settings(recipe, self.store)
        if self.first:
            self.settings = self.settings.model_copy(update={"format": self.first.spec.format})
        needs = self.settings.needs
        text = recipe.text
        if recipe.adapts and not needs.notes:
            self.check_cohort()
        if needs.static_notes and needs.encoder == "paper":
            require_gensim()

        self.fingerprints = data_fingerprints(self.store, self.settings)
        self.adapter = Adapter(text.adapter) if text.adapter and needs.lm else None
        revision = self.adapter.revision_of(text.model) if self.adapter else None
        self.lm: Path | None = None
        if self.first:
            self.fingerprints["train.init"] = self.first.fingerprint
            self.lm = self.first.lm(recipe)
        elif needs.lm:
            self.lm = lm_folder(text.model, text.trust_remote_code, revision)
        self.base = BaseLM.of(text.model, self.lm) if self.lm else None
        self.vocabulary = self._vocabulary(self.lm) if self.lm and not self.first else None
        if self.base:
            self.fingerprints["text.model"] = self.base.fingerprint
        if self.base and self.adapter:
            self.adapter.check_base(self.base)
            self.fingerprints["text.adapter"] = self.adapter.fingerprint
            lora = self.adapter.lora.model_copy(update={"share": recipe.lora.share})
            self.recipe = recipe.model_copy(update={"lora": lora})

    def check_cohort(self) -> None:
        if self.recipe.adapts:
            adapted_stays(self.store, self.recipe.split, Counter())
        else:
            first = self.first.inheritance.cohort if self.first else None
            task = self.recipe.task
            cohort, _ = training_cohort(self.store, task, self.recipe.split, self.settings.format, first)
            check_enough_events(cohort, self.store, task, self.recipe.split)

    def check_adapter(self) -> None:
        for doubt in self.adapter_doubts:
            say(doubt)

    @cached_property
    def folds(self) -> list[Inputs]:
        """Those of each fold, under cross-validation."""
        return [Inputs(recipe) for recipe in fold_recipes(self.recipe)]

    def check_folds(self) -> None:
        """Raise what would stop any fold, before the first is trained."""
        for number, fold in enumerate(self.folds, 1):
            try:
                fold.check_cohort()
                fold.adapter_doubts  # noqa: B018
            except InputError as error:
                raise InputError(f"Fold {number} of {len(self.folds)}: {error}") from error

    @cached_property
    def adapter_doubts(self) -> list[str]:
        """Cautions on whom the LM has seen. An adapter, merged or not, that saw held-out patients is refused."""
        if self.lm is None or not (self.adapter or MergedInfo.origins_of(self.lm)):
            return []
        stays = split_stays(self.store, self.recipe.split)
        doubts = self.adapter.check_patients(self.store, stays) if self.adapter else []
        return doubts + check_merged_patients(self.lm, self.store, stays)

    def features_folder(self) -> Path:
        return features_folder(self.store, self.recipe.cache_folder, self.settings, self.vocabulary, self._inheritance)

    def features(self) -> Path:
        """Their folder, which is filled if need be."""
        self.check_adapter()
        folder = self.features_folder()
        if not is_cached(folder):
            build_features(folder, self.store, self.settings, self.vocabulary, self._inheritance)
        return folder

    @property
    def _inheritance(self) -> Inheritance | None:
        return self.first.inheritance if self.first else None

    def _vocabulary(self, lm: Path) -> VocabularySource:
        trusted = self.recipe.text.trust_remote_code
        if self.adapter:
            return self.adapter.vocabulary(lm, trusted)
        return VocabularySource(lm, trusted, whole_words=self.settings.format > 1)


def first_run(recipe: Recipe) -> FirstRun | None:
    if recipe.train.init is None:
        return None
    from chartfuse.launch.preparation.first_run import FirstRun  # its weights need torch, which takes seconds

    return FirstRun(recipe.train.init)


def feature_settings(recipe: Recipe, store: Store) -> FeatureSettings:
    needs = recipe.model.needs
    if not recipe.model.classical:
        needs = replace(needs, encoder=recipe.text.encoder)
    if hidden_share := recipe.task.definition.hidden_share:
        needs = Needs(temporal_table=True, hidden=hidden_share)
    if not store.manifest.kept["notes"] and not needs.words:
        writes_history = recipe.text.history > 0 and store.manifest.kept["events"] > 0
        needs = replace(needs, static_notes=False, temporal_notes=needs.temporal_notes and writes_history)
    if store.manifest.traits.labelled_rows:
        needs = replace(needs, temporal_table=False, codes=False, temporal_notes=False)

    augment = recipe.augment if needs.notes and recipe.augment.extra else AugmentSettings()
    sections = {name: getattr(recipe, name) for name in ("task", "split", "static", "series")}
    seed = recipe.seed if augment.extra else 0
    format = features_format(recipe.out)
    return FeatureSettings(
        **sections, text=recipe.text.chunking, needs=needs, augment=augment, seed=seed, format=format
    )


def featurize(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> Path:
    """Build a recipe's features and keep them in the cache. `train` does this itself if they are not there.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings that replace the recipe's, as for `train`.
        **settings: More settings, as for `train`.

    Returns:
        The features' folder in the cache.
    """
    inputs = Inputs(load_recipe(recipe, [*overrides, settings]))
    folder = inputs.features()
    for fold in inputs.folds:
        fold.features()
    return folder
