"""`train`: from a recipe to a saved model and its scores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from chartfuse.data.batch import collate
from chartfuse.data.console import say
from chartfuse.data.corpora.meds import as_meds_predictions
from chartfuse.data.features.cache import Features
from chartfuse.data.order import TrainingOrder
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS, AugmentSettings, SplitSettings
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.splits import SPLIT_RECORD
from chartfuse.data.text.packing import pack_chunks
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.assembly import build_model, make_exact
from chartfuse.launch.frozen import frozen_vectors
from chartfuse.launch.metrics import score_splits, selection_score
from chartfuse.launch.predictions import model_outputs, prediction_table
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.saved_model import ModelInfo, SavedModel
from chartfuse.launch.training.checkpoints import Checkpoint
from chartfuse.launch.training.course import Course
from chartfuse.launch.training.engine import Weights
from chartfuse.launch.training.loop import Job

STANDARDISING_TOKENS = 8192


def train(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Train, or resume, and return the scores of `metrics.json`.

    Settings are given as on the command line (`"train.epochs=5"`), as dictionaries, or as keywords (`out=...`).
    """
    return Training.follow(load_recipe(recipe, [*overrides, settings]).for_command("train"))


class Training(Course):
    model: FusedModel

    def build(self, features: Path) -> None:
        recipe, inputs = self.recipe, self.inputs
        self._features = own = Features(features)
        self.model = build_model(recipe, own.spec, inputs.lm, self.engine, inputs.adapter)
        self.lm, self.chunk_tokens = self.model.lm, own.spec.text.chunk_tokens
        self.job = Job(
            order=TrainingOrder(own.rows("train"), recipe.train.batch_size, recipe.seed, inputs.settings.augment.extra),
            costs=own.arrays.tokens,
            collate=lambda micro, step: collate(own.arrays, micro, self.model.layout, recipe.seed, step),
            validate=lambda: selection_score(self._predict(own.rows("validation")), own.spec.target),
        )
        say(f"Samples: {', '.join(f'{len(own.rows(split)):,} {split}' for split in SPLITS)}.")
        for reason, count in own.excluded.items():
            say(f"  left out {count:,}: {reason}")

    def initialise(self, resumed: bool) -> None:
        if (encoder := self.model.encoder) is None:
            return
        if not resumed:
            self._standardise(encoder)
        if not any(parameter.requires_grad for parameter in encoder.lm.parameters()):
            self._features.arrays.vectors = frozen_vectors(encoder, self.inputs, self._features, self.engine)
            self.job = replace(self.job, costs=self._features.arrays.tokens)

    def _standardise(self, encoder: NoteEncoder) -> None:
        arrays, chance = self._features.arrays, np.random.default_rng(self.recipe.seed)
        notes = arrays.sample_notes.take(self._features.rows("train")).values
        chunks = chance.permutation(arrays.note_chunks.take(notes).values)
        fitting = np.searchsorted(np.cumsum(arrays.chunks.lengths[chunks[:STANDARDISING_TOKENS]]), STANDARDISING_TOKENS)
        sample = arrays.chunks.take(chunks[: max(fitting, 64)])
        if len(sample):
            packs, places = pack_chunks(sample, self.model.layout, -(-len(sample.values) // self.engine.token_budget))
            encoder.standardise_on(self.engine.to_device(packs), torch.from_numpy(places))
            self.engine.settle()

    def finish(self, best: Weights, state: Checkpoint) -> dict[str, Any]:
        engine = self.engine
        engine.from_first_rank(lambda: self._save_model(best | state.buffers))
        engine.assign(best)
        self._features.arrays.vectors = None  # the scores come from the LM itself, as `predict`'s will
        make_exact(self.model, engine)
        predictions = self._predict(np.sort(np.concatenate([self._features.rows(split) for split in SPLITS[1:]])))
        return engine.from_first_rank(lambda: self._report(predictions))

    def _predict(self, rows: Array) -> pl.DataFrame:
        outputs = model_outputs(self.model, self.engine, self._features.arrays, rows)
        return prediction_table(self._features.samples[rows], outputs, self._features.spec.target)

    def _save_model(self, weights: Weights) -> None:
        portable = {
            **dict.fromkeys(("store", "out", "cache", "task.labels", "text.adapter", "text.glossary")),
            "split": SplitSettings(),
            "augment": AugmentSettings(),
            "train.precision": self.engine.precision,
            **({"lora.targets": self.lm.adapted} if self.lm and self.inputs.adapter else {}),
        }
        corpus, recipe = self.inputs.store.manifest.corpus, load_recipe(self.recipe, [portable])
        info = ModelInfo(corpus=corpus, base=self.inputs.base, recipe=recipe)
        SavedModel(info, self._features.featurizer, weights).save(self.run.model)
        stays = self._features.samples.drop_nulls("split").select(SPLIT_RECORD).unique(maintain_order=True)
        write_table(stays, self.run.split)

    def _report(self, predictions: pl.DataFrame) -> dict[str, Any]:
        write_table(predictions, self.run.predictions)
        if self.inputs.store.manifest.corpus == "meds" and "probability" in predictions.columns:
            for (split,), rows in predictions.partition_by("split", as_dict=True).items():
                write_table(as_meds_predictions(rows), self.run.path / f"meds-{split}.parquet")
        splits = {split: predictions.filter(split=split) for split in SPLITS if split in predictions["split"]}
        metrics = score_splits(splits, self._features.spec.target, self.recipe.task)
        return metrics | {"excluded": self._features.excluded}
