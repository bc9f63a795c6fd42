"""`predict` and `evaluate`: a saved model on new files."""

from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.console import say
from chartfuse.data.corpora.meds import as_meds_predictions
from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.outputs import check_free, new_folder, scratch_folder, write_json
from chartfuse.data.prepare import Location, Locations, as_paths
from chartfuse.data.tables.writer import write_table
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.assembly import build_model, make_exact, probe
from chartfuse.launch.metrics import score_splits
from chartfuse.launch.predictions import model_outputs, prediction_table
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.request import Request
from chartfuse.launch.saved_model import ModelInfo, SavedModel, load_weights
from chartfuse.launch.training.engine import Engine
from chartfuse.launch.training.run_folder import RunFolder

EVALUATION = "evaluation.json"


class Predictor:
    def __init__(self, run: Location, lm: Location | None = None, trust_remote_code: bool = False) -> None:
        path = Path(run).expanduser()
        self._folder = path if (path / ModelInfo.FILE).exists() else RunFolder(path).model
        if not self._folder.is_dir():
            raise InputError(f"{path} holds no model. Give a finished run's folder, or its model/ folder.")
        self._saved = SavedModel.load(self._folder)
        # Whoever sent the model does not get to decide whether code runs here.
        here = {"train": {"zero_stage": None, "cpu_offload": False}, "text.trust_remote_code": trust_remote_code}
        self._recipe = load_recipe(self._saved.info.recipe, [here])
        self._engine = Engine(self._recipe.train, trains=False)
        if self._recipe.text.quantize and self._engine.zero_stage == 3:
            raise InputError("ZeRO-3 cannot partition this model's 4-bit weights. Predict without it.")
        self._engine.from_first_rank(lambda: self._base_lm(lm))  # one rank downloads the LM
        self._lm = self._base_lm(lm)

    def predict(
        self,
        paths: Locations,
        out: Location | None = None,
        *,
        corpus: str | None = None,
        labels: Location | None = None,
        meds: bool = False,
        overwrite: bool = False,
    ) -> pl.DataFrame:
        """Score every case in raw files or a store. `out` is a .csv or .parquet file.

        `corpus` is the raw files' kind, if not the model's own. `labels` is a table of labels or prediction times.
        `meds` gives MEDS's columns.
        """
        path = Path(out).expanduser() if out else None
        if path and path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError(f"--out {path} must end in .csv or .parquet.")
        if path:
            self._engine.from_first_rank(lambda: check_free(path, overwrite))
        predictions, _ = self._predict(self._request(paths, corpus, labels, external=False), path)
        predictions = as_meds_predictions(predictions) if meds else predictions
        if path:
            self._engine.from_first_rank(lambda: write_table(predictions, path))
        return predictions

    def evaluate(
        self,
        paths: Locations,
        out: Location | None = None,
        *,
        corpus: str | None = None,
        labels: Location | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Score the labelled cases of patients that the run has not learned from. `out` is a folder."""
        path = Path(out).expanduser() if out else None
        if path:
            self._engine.from_first_rank(lambda: check_free(path, overwrite, EVALUATION))
        request = self._request(paths, corpus, labels, external=True)
        predictions, excluded = self._predict(request, path)
        metrics = score_splits({"external": predictions}, self._saved.featurizer.spec.target, request.task)
        metrics["excluded"] = excluded

        def write(path: Path) -> None:
            with new_folder(path) as folder:
                write_table(predictions, folder / "predictions.parquet")
                write_json(folder / "metrics.json", metrics)
                write_json(folder / EVALUATION, {"model": str(self._folder), "paths": list(map(str, request.paths))})

        if path:
            self._engine.from_first_rank(lambda: write(path))
        return metrics

    def _request(self, paths: Locations, corpus: str | None, labels: Location | None, external: bool) -> Request:
        task = self._recipe.task
        if labels:
            task = load_recipe(
                self._recipe, [{"task.labels": labels, "task.kind": self._saved.featurizer.spec.target.kind}]
            ).task
        elif external and task.name == "labels":
            raise InputError("This model was trained on a label table. Give these stays' labels with --labels.")
        split = RunFolder(self._folder.parent).split
        return Request(as_paths(paths), corpus or self._saved.info.corpus, task, external, split)

    def _predict(self, request: Request, out: Path | None) -> tuple[pl.DataFrame, dict[str, int]]:
        engine, featurizer = self._engine, self._saved.featurizer
        # Other ranks read the features too, so they lie beside the output rather than on this node's own disk.
        with scratch_folder(out or (Path(gettempdir()) if engine.ranks == 1 else Path.cwd()) / "chartfuse") as scratch:
            cohort, folder = engine.from_first_rank(lambda: (request.encode(featurizer, scratch), scratch))
            outputs = model_outputs(self._model, engine, Arrays(folder), np.arange(cohort.samples.height))
        return prediction_table(cohort.samples, outputs, featurizer.spec.target), dict(cohort.excluded)

    def _base_lm(self, moved: Location | None) -> Path | None:
        base = self._saved.info.base
        return base.find(moved, self._recipe.text.trust_remote_code) if base else None

    @cached_property
    def _model(self) -> FusedModel:
        say(f"Predicting with {self._engine}.")
        spec = self._saved.featurizer.spec
        model = build_model(self._recipe, spec, self._lm, self._engine)
        load_weights(model, self._saved.weights, self._folder)
        self._engine.prepare(model)
        make_exact(model, self._engine)
        probe(model.lm, spec.text.chunk_tokens, self._engine)
        return model


def load(run: Location, *, lm: Location | None = None, trust_remote_code: bool = False) -> Predictor:
    """Open a run's folder or its `model/`. `lm` is the base LM's folder or Hub name, if it has moved."""
    return Predictor(run, lm, trust_remote_code)


def predict(run: Location, paths: Locations, out: Location | None = None, **options: Any) -> pl.DataFrame:
    return load(run).predict(paths, out, **options)


def evaluate(run: Location, paths: Locations, out: Location | None = None, **options: Any) -> dict[str, Any]:
    return load(run).evaluate(paths, out, **options)
