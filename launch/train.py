"""`train`: from a recipe to a saved model and its scores."""

from collections import Counter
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
from chartfuse.data.outputs import new_file, write_json
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS, SplitSettings
from chartfuse.data.text.packing import pack_chunks
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.assembly import build_model, make_exact, own_buffers, probe
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.metrics import score_splits, selection_score
from chartfuse.launch.predictions import model_outputs, prediction_table, write_predictions
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.saved_model import BaseLM, ModelInfo, SavedModel, load_weights
from chartfuse.launch.training.checkpoints import Checkpoint, newest_whole
from chartfuse.launch.training.engine import Engine, Weights
from chartfuse.launch.training.loop import Job, Loop, parameter_groups
from chartfuse.launch.training.run_folder import RunFolder

STANDARDISING_TOKENS = 8192


def train(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Train, or resume, and return the scores of `metrics.json`.

    Settings are given as on the command line (`"train.epochs=5"`), as dictionaries, or as keywords (`out=...`).
    """
    resolved = load_recipe(recipe, [*overrides, settings])
    run = RunFolder(resolved.run_folder)
    engine = Engine(resolved.train)
    engine.from_first_rank(lambda: Inputs(resolved).lm)  # one rank downloads the LM
    inputs = Inputs(resolved)
    if metrics := engine.from_first_rank(lambda: run.finished_metrics(resolved, inputs.fingerprints)):
        say(f"{run.path} is already finished.")
        return metrics
    say(f"Training with {engine}.")
    return _Training(inputs, Features(engine.from_first_rank(inputs.features)), engine, run).finish()


class _Training:
    def __init__(self, inputs: Inputs, features: Features, engine: Engine, run: RunFolder) -> None:
        self.inputs, self.features, self.engine, self.run = inputs, features, engine, run
        self.recipe = inputs.recipe
        self.model = build_model(self.recipe, features.spec, inputs.lm, engine)
        say(f"Trainable parameters: {_parameter_counts(self.model)}.")
        say(f"Samples: {', '.join(f'{len(features.rows(split)):,} {split}' for split in SPLITS)}.")
        for reason, count in features.excluded.items():
            say(f"  left out {count:,}: {reason}")

    def finish(self) -> dict[str, Any]:
        recipe, features, engine = self.recipe, self.features, self.engine
        order = TrainingOrder(features.rows("train"), recipe.train.batch_size, recipe.seed)
        state = self._start(order.steps_per_epoch)
        job = Job(
            order=order,
            tokens=features.arrays.tokens,
            collate=lambda micro, step: collate(features.arrays, micro, self.model.layout, recipe.seed, step),
            validate=lambda: selection_score(self._predict(features.rows("validation")), features.spec.target),
        )
        best = Loop(job, engine, recipe.train, self.run, state).fit()
        engine.from_first_rank(lambda: self._save_model(best | state.buffers))
        engine.assign(best)
        make_exact(self.model, engine)
        predictions = self._predict(np.sort(np.concatenate([features.rows(split) for split in SPLITS[1:]])))
        return engine.from_first_rank(lambda: self._report(predictions, state))

    def _start(self, steps_per_epoch: int) -> Checkpoint:
        """Hand the model to the engine, with the newest checkpoint's state if there is one."""
        engine, settings = self.engine, self.recipe.train
        path = engine.from_first_rank(lambda: newest_whole(self.run.checkpoints))
        state = Checkpoint.load(path) if path else Checkpoint()
        if path:
            say(f"Resuming from step {state.progress.step:,}.")
            load_weights(self.model, state.weights | state.buffers, path)
        if self.model.encoder is not None and settings.gradient_checkpointing:
            self.model.encoder.lm.checkpoint_layers()
        engine.prepare(self.model, parameter_groups(self.model, settings, steps_per_epoch))
        probe(self.model, self.features.spec, engine)
        engine.start_from(state.progress.step, state.moments)
        if not path:
            self._standardise()
        engine.from_first_rank(lambda: self.run.begin(self.recipe, self.inputs.fingerprints))
        return Checkpoint(state.progress, best=state.best, buffers=own_buffers(self.model))

    def _standardise(self) -> None:
        if (encoder := self.model.encoder) is None:
            return
        arrays, chance = self.features.arrays, np.random.default_rng(self.recipe.seed)
        notes = arrays.sample_notes.take(self.features.rows("train")).values
        chunks = chance.permutation(arrays.note_chunks.take(notes).values)
        fitting = np.searchsorted(np.cumsum(arrays.chunks.lengths[chunks]), STANDARDISING_TOKENS)
        sample = arrays.chunks.take(chunks[: max(fitting, 64)])
        if len(sample):
            slices = -(-len(sample.values) // self.recipe.train.token_budget)
            packs, places = pack_chunks(sample, self.model.layout, slices)
            encoder.standardise_on(self.engine.to_device(packs), torch.from_numpy(places))

    def _predict(self, rows: Array) -> pl.DataFrame:
        outputs = model_outputs(self.model, self.engine, self.features.arrays, rows, self.recipe.train.token_budget)
        return prediction_table(self.features.samples[rows], outputs, self.features.spec.target)

    def _save_model(self, weights: Weights) -> None:
        lm, name, base = self.inputs.lm, self.recipe.text.model, None
        if lm:
            local, fingerprint = Path(name).expanduser().is_dir(), self.inputs.fingerprints["text.model"]
            base = BaseLM(name=str(lm) if local else name, revision=None if local else lm.name, fingerprint=fingerprint)
        portable = {
            "store": None,
            "out": None,
            "cache": None,
            "task.labels": None,
            "split": SplitSettings(),
            "train.precision": self.engine.precision,
        }
        info = ModelInfo(
            corpus=self.inputs.store.manifest.corpus, base=base, recipe=load_recipe(self.recipe, [portable])
        )
        SavedModel(info, self.features.featurizer, weights).save(self.run.model)
        with new_file(self.run.split) as scratch:
            self.features.samples.select("id", "patient_id", "admitted", "split").unique(
                maintain_order=True
            ).write_parquet(scratch)

    def _report(self, predictions: pl.DataFrame, state: Checkpoint) -> dict[str, Any]:
        write_predictions(predictions, self.run.predictions)
        if self.inputs.store.manifest.corpus == "meds" and "probability" in predictions.columns:
            for (split,), rows in predictions.partition_by("split", as_dict=True).items():
                write_predictions(as_meds_predictions(rows), self.run.path / f"meds-{split}.parquet")
        splits = {split: predictions.filter(split=split) for split in SPLITS if split in predictions["split"]}
        metrics = score_splits(splits, self.features.spec.target, self.recipe.task)
        metrics["training"] = {"steps": state.progress.step, "best_step": state.progress.best_step}
        metrics["excluded"] = self.features.excluded
        write_json(self.run.metrics, metrics)
        return metrics


def _parameter_counts(model: FusedModel) -> str:
    counts: Counter[str] = Counter()
    for name, parameter in model.named_parameters():
        part = name.replace(".fusion.", ".").split(".")[2] if name.startswith("members.") else "note encoder"
        part = "frozen" if not parameter.requires_grad else "LoRA" if "lora_" in name else part
        counts[part.replace("_", " ")] += parameter.numel()
    frozen = counts.pop("frozen", 0)
    return ", ".join(f"{part} {count:,}" for part, count in counts.items()) + f"; frozen LM {frozen:,}" * (frozen > 0)
