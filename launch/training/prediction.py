"""`train`: from a recipe to a saved model and its scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.cache import Features
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.preparation.assembly import build_model, make_exact, own_buffers
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import measure_usage
from chartfuse.launch.scoring.metrics import selection_score
from chartfuse.launch.scoring.predictions import held_out_rows, model_outputs, prediction_table, sample_job
from chartfuse.launch.training.frozen import frozen_vectors
from chartfuse.launch.training.imputation import Imputation
from chartfuse.launch.training.initialisation import fit_parts
from chartfuse.launch.training.scored_network import NetworkInfo, ScoredNetwork
from chartfuse.launch.training.trainer import Course


def train(recipe: RecipeName | Recipe, *overrides: Override, **settings: object) -> dict[str, Any]:
    """Train, or resume, and return the scores of `metrics.json`. Its cautions are printed last.

    Settings are given as on the command line (`"train.epochs=5"`), as dictionaries, or as keywords (`out=...`).
    """
    resolved = load_recipe(recipe, [*overrides, settings]).for_command("train")
    metrics = course_of(resolved).follow(resolved)
    tell(metrics.get("cautions", ()))
    return metrics


def course_of(recipe: Recipe) -> type[Course]:
    return Imputation if recipe.task.name == "imputation" else Training


class Training(Course):
    model: FusedModel

    def build(self, features: Path) -> None:
        self.features = Features(features)
        spec = self.features.spec
        self.model = build_model(self.recipe, spec, self.inputs.lm, self.engine, self.inputs.adapter)
        self.lm = self.model.lm
        self.chunk_tokens = spec.text.chunk_tokens
        self.job = sample_job(self.model, self.features, self.inputs, self._validate)

    def initialise(self, resumed: bool) -> None:
        if not resumed:
            fit_parts(self.model, self.features, self.engine, self.recipe.seed)

    @property
    def frozen_encoder(self) -> NoteEncoder | None:
        """The encoder, if nothing in its LM is trained."""
        encoder = self.model.encoder
        if isinstance(encoder, NoteEncoder) and not any(weight.requires_grad for weight in encoder.lm.parameters()):
            return encoder
        return None

    def read_ahead(self) -> None:
        if encoder := self.frozen_encoder:
            self.features.arrays.vectors = frozen_vectors(encoder, self.inputs, self.features, self.engine, self.stop)
            self.job = replace(self.job, costs=self.features.arrays.tokens)

    @contextmanager
    def as_if_read_ahead(self) -> Iterator[int]:
        """For a rehearsal: random vectors stand in for the frozen LM's. It yields the tokens that the LM would read."""
        arrays, job = self.features.arrays, self.job
        if (encoder := self.frozen_encoder) is None:
            yield 0
            return
        rng = np.random.default_rng(0)
        arrays.vectors = lambda chunks: rng.standard_normal((len(chunks), encoder.width), np.float32)
        self.job = replace(job, costs=arrays.tokens)
        try:
            yield int(arrays.chunks.lengths.sum())
        finally:
            arrays.vectors = None
            self.job = job

    def finish(self, best: Weights) -> dict[str, Any]:
        engine, model, arrays = self.engine, self.model, self.features.arrays
        engine.assign(best)
        arrays.vectors = None  # the scores come from the LM itself, as `predict`'s will
        make_exact(model, engine)
        outputs: dict[str, Array] = {}
        usage = None
        if model.members:
            for split, rows in held_out_rows(self.features).items():
                outputs[split] = model_outputs(model, engine, arrays, rows, keeping=self.keeping(split))
            if self.recipe.report.enabled:
                size = self.recipe.report.subsample
                usage = measure_usage(model, engine, arrays, self.features.spec, rows, size, self.keeping("usage"))
        adapted = self.lm.adapted if self.lm else []
        info = NetworkInfo(hardware=engine.hardware, precision=engine.precision, adapted=adapted)
        network = ScoredNetwork(info, best | own_buffers(model), outputs, usage)
        engine.from_first_rank(lambda: network.save(self.run.network))
        return {}

    @staticmethod
    def conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        from chartfuse.launch.training.conclusion import (
            conclude_training,  # with its figures, seconds that other ranks save
        )

        return conclude_training(inputs, run)

    def _validate(self) -> tuple[str, float]:
        features = self.features
        rows = features.rows("validation")
        outputs = model_outputs(self.model, self.engine, features.arrays, rows)
        predictions = prediction_table(features.samples[rows], outputs, features.spec.target, Calibration())
        return selection_score(predictions, features.spec.target)
