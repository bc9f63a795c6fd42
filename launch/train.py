"""`train`: from a recipe to a saved model and its scores."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.console import say
from chartfuse.data.corpora.meds import as_meds_predictions
from chartfuse.data.features.cache import Features
from chartfuse.data.outputs import new_folder
from chartfuse.data.ragged import Array
from chartfuse.data.settings import SPLITS, AugmentSettings, SplitSettings
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.splits import SPLIT_RECORD
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.assembly import build_model, make_exact, own_buffers
from chartfuse.launch.calibration import Calibration
from chartfuse.launch.fitting import blend_share, fit_parts, fit_plain
from chartfuse.launch.frozen import frozen_vectors
from chartfuse.launch.imputation import Imputation
from chartfuse.launch.metrics import score_splits, selection_score
from chartfuse.launch.predictions import model_outputs, prediction_table, sample_job
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.provenance import model_card
from chartfuse.launch.report.report import try_report
from chartfuse.launch.report.shifts import profile, variable_values
from chartfuse.launch.saved_model import ModelInfo, SavedModel
from chartfuse.launch.study import cached_study
from chartfuse.launch.training.course import Course
from chartfuse.launch.training.engine import Weights
from chartfuse.launch.usage import Usage, measure_usage


def train(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Train, or resume, and return the scores of `metrics.json`.

    Settings are given as on the command line (`"train.epochs=5"`), as dictionaries, or as keywords (`out=...`).
    """
    resolved = load_recipe(recipe, [*overrides, settings]).for_command("train")
    return course_of(resolved).follow(resolved)


def course_of(recipe: Recipe) -> type[Course]:
    return Imputation if recipe.task.name == "imputation" else Training


class Training(Course):
    model: FusedModel

    def build(self, features: Path) -> None:
        self._features = own = Features(features)
        self.model = build_model(self.recipe, own.spec, self.inputs.lm, self.engine, self.inputs.adapter)
        self.lm, self.chunk_tokens = self.model.lm, own.spec.text.chunk_tokens
        self.job = sample_job(self.model, own, self.inputs, self._validate)

    def initialise(self, resumed: bool) -> None:
        if not resumed:
            fit_parts(self.model, self._features, self.engine, self.recipe.seed)
        encoder = self.model.encoder
        if isinstance(encoder, NoteEncoder) and not any(one.requires_grad for one in encoder.lm.parameters()):
            self._features.arrays.vectors = frozen_vectors(encoder, self.inputs, self._features, self.engine)
            self.job = replace(self.job, costs=self._features.arrays.tokens)

    def finish(self, best: Weights) -> dict[str, Any]:
        engine, own, report = self.engine, self._features, self.recipe.report
        engine.assign(best)
        own.arrays.vectors = None  # the scores come from the LM itself, as `predict`'s will
        fit_plain(self.model, own, engine)
        make_exact(self.model, engine)
        rows = {split: found for split in SPLITS[1:] if len(found := own.rows(split))}
        outputs = {"validation": self._settle_blend()} if self.recipe.model.blends else {}
        outputs |= {split: self._outputs(split) for split in rows if split not in outputs}
        info, metrics = engine.from_first_rank(lambda: self._save(best | own_buffers(self.model), outputs))
        if report.enabled:
            split = list(rows)[-1]
            usage = measure_usage(self.model, engine, own.arrays, own.spec, rows[split], report.subsample)
            evidence = partial(self._evidence, info, metrics, split, outputs[split], usage)
            metrics |= engine.from_first_rank(
                lambda: try_report(self.run.path, f"Report: {self.run.path.name}", evidence)
            )
        return metrics

    def _validate(self) -> tuple[str, float]:
        own, rows = self._features, self._features.rows("validation")
        predictions = prediction_table(own.samples[rows], self._outputs("validation"), own.spec.target, Calibration())
        return selection_score(predictions, own.spec.target)

    def _outputs(self, split: str) -> Array:
        return model_outputs(self.model, self.engine, self._features.arrays, self._features.rows(split))

    def _settle_blend(self) -> Array:
        """Returns the validation outputs at the share that is kept."""
        outputs = self._outputs("validation")
        share, outputs = self.engine.from_first_rank(partial(blend_share, self.model, self._features, outputs))
        if share < self.model.share:
            say(f"Validation prefers the network, so the blend's share is lowered to {share:.3g}.")
        self.model.share = share
        return outputs

    def _save(self, weights: Weights, outputs: dict[str, Array]) -> tuple[ModelInfo, dict[str, Any]]:
        own, target, calibration = self._features, self._features.spec.target, Calibration()
        if self.recipe.report.calibrate:
            calibration = Calibration.fit(outputs["validation"], own.arrays["labels"][own.rows("validation")], target)
        predictions = {
            split: prediction_table(own.samples[own.rows(split)], x, target, calibration)
            for split, x in outputs.items()
        }
        metrics = score_splits(predictions, target, self.recipe.task) | {"excluded": own.excluded | own.left_out}
        info = self._info(calibration)
        SavedModel(info, own.featurizer, weights).save(self.run.model, model_card(info, own.spec, metrics))
        write_table(own.samples.drop_nulls("split").select(SPLIT_RECORD).unique(maintain_order=True), self.run.split)
        write_table(pl.concat(predictions.values()), self.run.predictions)
        for split, rows in predictions.items() if info.corpus == "meds" and target.kind == "binary" else ():
            write_table(as_meds_predictions(rows), self.run.path / f"meds-{split}.parquet")
        return info, metrics

    def _info(self, calibration: Calibration) -> ModelInfo:
        portable = {
            **dict.fromkeys(
                ("store", "out", "cache", "task.labels", "text.adapter", "text.glossary", "text.dictionary")
            ),
            "split": SplitSettings(),
            "augment": AugmentSettings(),
            "train.precision": self.engine.precision,
            "model.blend": self.model.share if self.recipe.model.blends else 0,
            **({"lora.targets": self.lm.adapted} if self.lm and self.inputs.adapter else {}),
        }
        own, manifest = self._features, self.inputs.store.manifest
        return ModelInfo(
            corpus=manifest.corpus,
            base=self.inputs.base,
            recipe=load_recipe(self.recipe, [portable]),
            store=manifest.fingerprint,
            calibration=calibration,
            profile=profile(variable_values(own.arrays, own.rows("train"), own.spec)),
        )

    def _evidence(self, info: ModelInfo, metrics: dict[str, Any], split: str, outputs: Array, usage: Usage) -> Evidence:
        own, study = self._features, cached_study(self.inputs.store, self._features, self.recipe.task.name)
        with new_folder(self.run.baseline) as scratch:  # outside model/, since it knows words of single patients
            study.baseline.save(scratch)
        return Evidence(
            recipe=self.recipe,
            info=info,
            spec=own.spec,
            manifest=self.inputs.store.manifest,
            hardware=self.engine.hardware,
            metrics=metrics,
            people=study.people,
            split=split,
            outputs=outputs,
            baseline=(study.baseline.name, study.outputs[(study.people["split"] == split).to_numpy()]),
            excluded=own.excluded,
            left_out=own.left_out,
            usage=usage,
            labels=own.arrays["labels"][usage.rows],
            findings=study.findings,
            log=self.run.logged(),
        )
