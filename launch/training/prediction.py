"""The objective of `train`: to predict a task's label."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.features.cache import Features
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.passes import Keeping
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import build_model, fitted_buffers, make_exact
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import load_weights
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import network_importance
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table
from chartfuse.launch.scoring.scorer import Scorer
from chartfuse.launch.training.frozen import FrozenReading
from chartfuse.launch.training.initialisation import initialise_parts
from chartfuse.launch.training.objective import Job, Objective
from chartfuse.launch.training.sample_job import sample_job, say_sample_counts
from chartfuse.launch.training.scored_network import BEFORE, NetworkInfo, ScoredNetwork


class Prediction(Objective):
    model: FusedModel

    def __init__(self, inputs: Inputs, features: Path, engine: Engine) -> None:
        self._inputs = inputs
        self._engine = engine
        self._features = Features(features)
        spec = self._features.spec
        first = inputs.first
        saved_weights = first.saved.weights if first else None
        self.model = build_model(inputs.recipe, spec, inputs.lm, engine, inputs.adapter, saved_weights)
        self._first_weights: Weights = {}
        if first:
            first.say_inherited(inputs.asked, inputs.recipe, spec)
            self._first_weights = first.network_weights(self.model, spec)
            load_weights(self.model, fitted_buffers(self.model) | self._first_weights, first.folder)
        self.lm = self.model.lm
        self.chunk_tokens = spec.text.chunk_tokens
        self._reading: FrozenReading | None = None
        self._last_validation: tuple[Weights, Array] | None = None
        say_sample_counts(self._features)
        if self.lm and inputs.recipe.text.layers == "auto" and self._layers:
            say(
                f"The LM's first {self._layers} of {self.lm.layers[1]} layers read the notes. text.layers changes that."
            )

    @property
    def lora_share(self) -> float:
        if self.lm is None or not any(weight.requires_grad for weight in self.lm.parameters()):
            return 0
        return self._inputs.recipe.lora.share

    def job(self) -> Job:
        return self._job(self._batcher())

    def initialise(self, resumed: bool) -> None:
        if not resumed and not self._first_weights:
            initialise_parts(self.model, self._features, self._engine, self._inputs.recipe.seed)

    def frozen_job(self, epochs: float, stop: StopWish) -> Job:
        self._reading = self._frozen_reading(epochs)
        if self._reading is None:
            return self._job(self._batcher(frozen=True))
        return self._job(self._reading.batcher(self._rows_before_test(), stop))

    def as_if_frozen(self, epochs: float) -> tuple[Job, int]:
        reading = self._frozen_reading(epochs)
        if reading is None:
            return self._job(self._batcher(frozen=True)), 0
        arrays = self._features.arrays
        tokens = arrays.chunks.lengths[arrays.chunks_of(self._rows_before_test())].sum()
        return self._job(reading.as_if_kept()), int(tokens)

    def finish(self, best: Weights, lm_changed: bool, run: RunFolder, stop: StopWish) -> dict[str, Any]:
        engine = self._engine
        report = self._inputs.recipe.report
        engine.assign(best)
        is_as_trained = not make_exact(self.model, engine)
        outputs: dict[str, Array] = {}
        importance = None
        held_out = self._features.held_out_rows()
        if self.model.members and held_out:
            reported = "test" if "test" in held_out else "validation"
            for split, rows in held_out.items():
                is_explained = report.enabled and split == reported
                known = self._validated_with(best) if split == "validation" and is_as_trained else None
                if known is not None and not is_explained:
                    outputs[split] = known
                    continue
                scorer = self._scorer(
                    rows, is_as_trained and not lm_changed, Keeping(run.scoring / f"{split}-notes", stop)
                )
                outputs[split] = scorer.outputs(rows, keeping=Keeping(run.scoring / split, stop))
                if is_explained:
                    importance = network_importance(
                        self.model, scorer, self._features.spec, rows, report.subsample, stop
                    )
            if self._first_weights and report.enabled:
                outputs[BEFORE] = self._first_outputs(held_out[reported], is_as_trained, run, stop)

        adapted = self.lm.adapted if self.lm else []
        info = NetworkInfo(hardware=engine.hardware, precision=engine.precision, adapted=adapted, layers=self._layers)
        network = ScoredNetwork(info, best | fitted_buffers(self.model), outputs, importance)
        engine.ranks.from_first(lambda: network.save(run.network))
        return {}

    @staticmethod
    def conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        # With its figures, this import takes seconds, which the other ranks save.
        from chartfuse.launch.training.conclusion import conclude_training

        return conclude_training(inputs, run)

    @property
    def _layers(self) -> int | None:
        """How many of the LM's layers run, if not all."""
        used, total = self.lm.layers if self.lm else (0, 0)
        return used if used < total else None

    def _batcher(self, frozen: bool = False) -> Batcher:
        return Batcher(self._features.arrays, self._features.spec, self.model.layout, frozen=frozen)

    def _job(self, batcher: Batcher) -> Job:
        return sample_job(self._inputs, self._features, self._engine, batcher, self._validate)

    def _rows_before_test(self) -> Array:
        """The test split's notes are read once, by the finished model."""
        return np.setdiff1d(np.arange(len(self._features.arrays.tokens)), self._features.rows("test"))

    def _frozen_reading(self, epochs: float) -> FrozenReading | None:
        encoder = self.model.encoder
        passes = epochs * (self._inputs.recipe.split.folds or 1)
        if not isinstance(encoder, NoteEncoder) or passes <= 1:
            return None
        reading = FrozenReading(encoder, self._inputs, self._features, self._engine)
        return reading if reading.is_worth_keeping() else None

    def _scorer(self, rows: Array, lm_is_frozen: bool, keeping: Keeping) -> Scorer:
        """It has read these rows' notes, unless their states are kept from before."""
        if self._reading and lm_is_frozen:
            return Scorer(self._engine, self._reading.batcher(rows, keeping.stop))
        return Scorer(self._engine, self._batcher()).having_read(self.model.encoder, rows, keeping)

    def _first_outputs(self, rows: Array, is_as_trained: bool, run: RunFolder, stop: StopWish) -> Array:
        """Those of the network that the run started from. The model is left with its weights."""
        self._engine.assign(self._first_weights)
        scorer = self._scorer(rows, is_as_trained, Keeping(run.scoring / f"{BEFORE}-notes", stop))
        return scorer.outputs(rows, keeping=Keeping(run.scoring / BEFORE, stop))

    def _validate(self, scorer: Scorer) -> tuple[str, float]:
        features = self._features
        target = features.spec.target
        rows = features.rows("validation")
        outputs = scorer.outputs(rows)
        self._last_validation = self._engine.weights(), outputs

        scoring = scoring_of(target)
        calibration = Calibration()
        if self._inputs.recipe.report.calibrate:  # or a better checkpoint would lose for being too sure
            calibration = scoring.fit_calibration(outputs, features.arrays["labels"][rows], shrunk=False)
        return scoring.selection_score(prediction_table(features.samples[rows], outputs, target, calibration))

    def _validated_with(self, weights: Weights) -> Array | None:
        """The validation split's outputs, if the last validation was of these weights."""
        if self._last_validation is None:
            return None
        validated, outputs = self._last_validation
        return outputs if all(torch.equal(validated[name], weights[name]) for name in weights) else None
