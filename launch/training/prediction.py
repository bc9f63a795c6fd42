"""The objective of `train`: to predict a task's label."""

from pathlib import Path
from typing import Any

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batcher, ChunkVectors
from chartfuse.data.features.cache import Features
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.passes import Keeping
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.assembly import build_model, fitted_buffers, make_exact
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import network_importance
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table
from chartfuse.launch.scoring.scorer import Scorer
from chartfuse.launch.training.frozen import frozen_vectors
from chartfuse.launch.training.initialisation import initialise_parts
from chartfuse.launch.training.objective import Job, Objective
from chartfuse.launch.training.sample_job import sample_job, say_sample_counts
from chartfuse.launch.training.scored_network import NetworkInfo, ScoredNetwork


class Prediction(Objective):
    model: FusedModel

    def __init__(self, inputs: Inputs, features: Path, engine: Engine) -> None:
        self._inputs = inputs
        self._engine = engine
        self._features = Features(features)
        spec = self._features.spec
        self.model = build_model(inputs.recipe, spec, inputs.lm, engine, inputs.adapter)
        self.lm = self.model.lm
        self.chunk_tokens = spec.text.chunk_tokens
        say_sample_counts(self._features)

    def job(self) -> Job:
        return self._job(vectors=None)

    def initialise(self, resumed: bool) -> None:
        if not resumed:
            initialise_parts(self.model, self._features, self._engine, self._inputs.recipe.seed)

    def read_ahead(self, stop: StopWish) -> Job:
        encoder = self._frozen_encoder
        if encoder is None:
            return self.job()
        return self._job(frozen_vectors(encoder, self._inputs, self._features, self._engine, stop))

    def as_if_read_ahead(self) -> tuple[Job, int]:
        """Random vectors stand in for the frozen LM's."""
        encoder = self._frozen_encoder
        if encoder is None:
            return self.job(), 0
        rng = np.random.default_rng(0)
        job = self._job(lambda chunks: rng.standard_normal((len(chunks), encoder.width), np.float32))
        return job, int(self._features.arrays.chunks.lengths.sum())

    def finish(self, best: Weights, run: RunFolder, stop: StopWish) -> dict[str, Any]:
        """The scores come from the LM itself, and not from vectors read ahead, as `predict`'s will."""
        engine = self._engine
        report = self._inputs.recipe.report
        engine.assign(best)
        make_exact(self.model, engine)
        scorer = Scorer(engine, Batcher(self._features.arrays, self.model.layout))
        outputs: dict[str, Array] = {}
        importance = None
        if self.model.members:
            held_out = self._features.held_out_rows()
            for split, rows in held_out.items():
                outputs[split] = scorer.outputs(rows, keeping=Keeping(run.scoring / split, stop))
            if report.enabled:
                reported = held_out.get("test", held_out["validation"])
                keeping = Keeping(run.scoring / "importance", stop)
                spec = self._features.spec
                importance = network_importance(self.model, scorer, spec, reported, report.subsample, keeping)

        adapted = self.lm.adapted if self.lm else []
        info = NetworkInfo(hardware=engine.hardware, precision=engine.precision, adapted=adapted)
        network = ScoredNetwork(info, best | fitted_buffers(self.model), outputs, importance)
        engine.ranks.from_first(lambda: network.save(run.network))
        return {}

    @staticmethod
    def conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        # With its figures, this import takes seconds, which the other ranks save.
        from chartfuse.launch.training.conclusion import conclude_training

        return conclude_training(inputs, run)

    @property
    def _frozen_encoder(self) -> NoteEncoder | None:
        """The encoder, if nothing in its LM is trained."""
        encoder = self.model.encoder
        if isinstance(encoder, NoteEncoder) and not any(weight.requires_grad for weight in encoder.lm.parameters()):
            return encoder
        return None

    def _job(self, vectors: ChunkVectors | None) -> Job:
        batcher = Batcher(self._features.arrays, self.model.layout, vectors)
        return sample_job(self._inputs, self._features, self._engine, batcher, self._validate)

    def _validate(self, scorer: Scorer) -> tuple[str, float]:
        features = self._features
        target = features.spec.target
        rows = features.rows("validation")
        predictions = prediction_table(features.samples[rows], scorer.outputs(rows), target, Calibration())
        return scoring_of(target).selection_score(predictions)
