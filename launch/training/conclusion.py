"""The end of a training, which needs neither a GPU nor the LM: the blend, calibration, `model/` and the report."""

from functools import partial
from typing import Any

import polars as pl

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import first_line
from chartfuse.data.base.outputs import new_folder
from chartfuse.data.base.ragged import Array
from chartfuse.data.corpora.meds.reader import as_meds_predictions
from chartfuse.data.features.cache import Features
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.identity import split_record, with_earlier
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.settings import SplitSettings
from chartfuse.data.text.settings import AugmentSettings
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.model_card import model_card
from chartfuse.launch.report.report import try_report
from chartfuse.launch.runs.expected import Expected, profile, variable_values
from chartfuse.launch.runs.folds import fold_recipes
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import ModelInfo, SavedModel
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.operating_points import with_sensitivities
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table, score_cautions, score_splits
from chartfuse.launch.scoring.study import baseline_of_everyone, cached_study
from chartfuse.launch.training.blend import Blend
from chartfuse.launch.training.cautions import run_cautions, suggest_folds
from chartfuse.launch.training.gathering import NETWORK_ALONE, pooled_evidence, run_evidence
from chartfuse.launch.training.pooling import PooledFolds
from chartfuse.launch.training.scored_network import BEFORE, ScoredNetwork
from chartfuse.launch.training.tuning import Tuning


def conclude_training(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
    return _Conclusion(inputs, run).write()


class _Conclusion:
    def __init__(self, inputs: Inputs, run: RunFolder) -> None:
        self._inputs = inputs
        self._recipe = inputs.recipe
        self._run = run
        self._features = Features(inputs.features())
        self._network = ScoredNetwork.load(run.network)
        target = self._features.spec.target
        folds = [RunFolder(fold.run_folder) for fold in fold_recipes(self._recipe)]
        self._folds = PooledFolds.of(inputs, folds, target) if folds else None
        out_of_fold = Tuning.out_of_fold(folds, target) if folds else None
        self._blend = Blend(self._recipe.model, self._features, self._network, inputs.first, out_of_fold)

    def write(self) -> dict[str, Any]:
        halves = {split: self._blend.halves(split) for split in self._features.held_out_rows()}
        outputs = {split: self._blend.outputs(halves[split]) for split in halves}
        info, metrics = self._save(outputs)
        if self._recipe.split.fold:
            halves["test"].save(self._run.test_outputs)
        if self._recipe.report.enabled and self._recipe.split.fold:
            self._keep_for_report(outputs)
        elif self._recipe.report.enabled:
            evidence = partial(self._evidence, info, metrics, outputs)
            metrics |= try_report(self._run.path, f"Report: {self._run.path.name}", evidence)
        suggest_folds(self._recipe, self._features, self._inputs.store)
        return metrics

    def _save(self, outputs: dict[str, Array]) -> tuple[ModelInfo, dict[str, Any]]:
        features = self._features
        run = self._run
        target = features.spec.target
        store = self._inputs.store
        calibration = self._calibration()
        if self._folds:
            predictions = {"test": self._folds.predictions}
            metrics = self._folds.metrics_beside(self._cautions())
            seen = self._folds.seen_beside(features.samples)
        else:
            predictions = {
                split: prediction_table(features.samples[features.rows(split)], outputs[split], target, calibration)
                for split in outputs
            }
            metrics = score_splits(predictions, target, self._recipe.task)
            metrics["cautions"] = [*score_cautions(predictions, metrics, target), *self._cautions()]
            seen = features.samples
        metrics["excluded"] = features.excluded | features.left_out

        info = self._info(calibration)
        earlier = None
        if first := self._inputs.first:
            info = first.inherited_info(info)
            earlier = first.inheritance.cohort.record
        model = SavedModel(info, features.featurizer, self._blend.weights())
        model.save(run.model, model_card(info, features.spec, metrics))
        write_table(with_earlier(split_record(store, seen), earlier), run.split)
        self._write_predictions(predictions)
        return info, metrics

    def _calibration(self) -> Calibration:
        target = self._features.spec.target
        tuning = self._blend.tuning
        outputs = self._blend.outputs(tuning)
        calibration = Calibration()
        if self._recipe.report.calibrate:
            calibration = scoring_of(target).fit_calibration(outputs, tuning.labels)
        if not OUTCOMES[target.kind].is_event:
            return calibration
        predictions = prediction_table(tuning.samples, outputs, target, calibration)
        return with_sensitivities(calibration, predictions, self._recipe)

    def _cautions(self) -> list[str]:
        store = self._inputs.store
        tuning = self._blend.tuning
        return [
            *self._inputs.adapter_doubts,
            *self._first_run_cautions(),
            *self._recipe.task.definition.cautions(store),
            *run_cautions(self._recipe, self._features, store.manifest, tuning, self._blend.outputs(tuning)),
        ]

    def _first_run_cautions(self) -> list[str]:
        if not (first := self._inputs.first):
            return []
        cautions = first.cautions(self._inputs.store, self._features, self._recipe.task)
        if not self._run.scores_so_far(self._recipe)["training"]["best_step"]:
            cautions.append(
                "Fine-tuning gave no better validation score, so the network keeps the first run's weights."
            )
        return cautions

    def _write_predictions(self, predictions: dict[str, pl.DataFrame]) -> None:
        write_table(pl.concat(predictions.values()), self._run.predictions)
        target = self._features.spec.target
        if self._inputs.store.manifest.traits.meds_predictions and OUTCOMES[target.kind].is_event:
            for split, rows in predictions.items():
                write_table(as_meds_predictions(rows), self._run.path / f"meds-{split}.parquet")

    def _info(self, calibration: Calibration) -> ModelInfo:
        paths = "store", "out", "cache", "task.labels", "text.adapter", "text.glossary", "text.dictionary"
        portable: dict[str, Any] = dict.fromkeys(paths) | {
            "train.init": None,
            "split": SplitSettings(),
            "augment": AugmentSettings(),
            "text.layers": self._network.info.layers if self._inputs.lm else self._recipe.text.layers,
            "train.precision": self._network.info.precision,
            "model.blend": self._blend.share if self._recipe.model.blends else 0,
        }
        if self._inputs.adapter and self._network.info.adapted:
            portable["lora.targets"] = self._network.info.adapted

        features = self._features
        manifest = self._inputs.store.manifest
        return ModelInfo(
            corpus=manifest.corpus,
            base=self._inputs.base,
            recipe=load_recipe(self._recipe, [portable]),
            store=manifest.fingerprint,
            calibration=calibration,
            profile=profile(variable_values(features.arrays, features.rows("train"), features.spec)),
            expected=Expected.fit(features, manifest, self._recipe.task),
            reading=manifest.reading,
        )

    def _evidence(self, info: ModelInfo, metrics: dict[str, Any], outputs: dict[str, Array]) -> Evidence:
        self._save_baseline()
        if self._folds:
            return pooled_evidence(self._inputs, info, metrics, self._folds.target)
        return run_evidence(self._inputs, info, metrics, self._scored_model(outputs))

    def _keep_for_report(self, outputs: dict[str, Array]) -> None:
        """A fold does its share of the report's work. As with a report, a failure costs no model and no score."""
        try:
            self._save_baseline()
            self._scored_model(outputs).save(self._run.held_out)
        except Exception as error:
            say(f"This fold's part of the report could not be made ({type(error).__name__}: {first_line(error)}).")

    def _save_baseline(self) -> None:
        cohort = self._inputs.store, self._features, self._recipe.task.definition
        baseline = baseline_of_everyone(*cohort) if self._folds else cached_study(*cohort).baseline
        with new_folder(self._run.baseline) as scratch:  # outside model/, since it knows words of single patients
            baseline.save(scratch)

    def _scored_model(self, outputs: dict[str, Array]) -> ScoredNetwork:
        split = list(outputs)[-1]
        if self._blend.share and split in self._network.outputs:
            outputs = outputs | {NETWORK_ALONE: self._network.outputs[split]}
        if self._inputs.first:
            outputs = outputs | {BEFORE: self._blend.first_outputs(split)}
        importance = self._blend.importance(split, self._recipe.report.subsample)
        return ScoredNetwork(self._network.info, {}, outputs, importance)
