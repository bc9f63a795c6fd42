"""`predict` and `evaluate`: a saved model on new files."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.console import say
from chartfuse.data.errors import InputError
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.outputs import check_free, new_folder, scratch_folder, write_json
from chartfuse.data.prepare import Location, Locations, as_paths, open_stays
from chartfuse.data.tasks import Cohort, draw_samples
from chartfuse.data.text.lm_files import lm_fingerprint, lm_folder
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.assembly import build_model, make_exact, probe
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.saved_model import ModelInfo, SavedModel, load_weights
from chartfuse.launch.scoring import model_outputs, prediction_table, score, write_predictions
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
        here = {"train.zero_stage": None, "text.trust_remote_code": trust_remote_code}
        self._recipe = load_recipe(self._saved.info.recipe, [here])
        self._engine = Engine(self._recipe.train)
        self._engine.from_first_rank(lambda: self._base_lm(lm))  # one rank downloads the LM
        self._lm = self._base_lm(lm)

    def predict(self, paths: Locations, out: Location | None = None, *, overwrite: bool = False) -> pl.DataFrame:
        """Score every case in raw files or a store. `out` is a .csv or .parquet file."""
        path = Path(out).expanduser() if out else None
        if path and path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError(f"--out {path} must end in .csv or .parquet.")
        if path:
            self._engine.from_first_rank(lambda: check_free(path, overwrite))
        predictions, _ = self._predict(paths, path, lambda cohort: None)
        if path:
            self._engine.from_first_rank(lambda: write_predictions(predictions, path))
        return predictions

    def evaluate(self, paths: Locations, out: Location | None = None, *, overwrite: bool = False) -> dict[str, Any]:
        """Score the labelled cases of patients that the run has not learned from. `out` is a folder."""
        path = Path(out).expanduser() if out else None
        if path:
            self._engine.from_first_rank(lambda: check_free(path, overwrite, EVALUATION))
        predictions, cohort = self._predict(paths, path, self._keep_external)
        metrics = {
            "external": score(predictions, self._saved.featurizer.spec.target),
            "excluded": dict(cohort.excluded),
        }

        def write(path: Path) -> None:
            with new_folder(path) as folder:
                write_predictions(predictions, folder / "predictions.parquet")
                write_json(folder / "metrics.json", metrics)
                write_json(folder / EVALUATION, {"model": str(self._folder), "paths": list(map(str, as_paths(paths)))})

        if path:
            self._engine.from_first_rank(lambda: write(path))
        return metrics

    def _predict(
        self, paths: Locations, out: Path | None, narrow: Callable[[Cohort], None]
    ) -> tuple[pl.DataFrame, Cohort]:
        engine, sources = self._engine, as_paths(paths)
        # Other ranks read the features too, so they lie beside the output rather than on this node's own disk.
        with scratch_folder(out or (Path(gettempdir()) if engine.ranks == 1 else Path.cwd()) / "chartfuse") as scratch:
            cohort, folder = engine.from_first_rank(lambda: (self._encode(sources, scratch, narrow), scratch))
            rows, budget = np.arange(cohort.samples.height), self._recipe.train.token_budget
            outputs = model_outputs(self._model, engine, Arrays(folder), rows, budget)
        return prediction_table(cohort.samples, outputs, self._saved.featurizer.spec.target), cohort

    def _encode(self, paths: list[Path], folder: Path, narrow: Callable[[Cohort], None]) -> Cohort:
        with open_stays(self._saved.info.corpus, paths, folder / "stays") as store:
            cohort = draw_samples(self._with_splits(store.stays), self._recipe.task)
            narrow(cohort)
            left_out = [f"{count:,}: {why}" for why, count in (store.manifest.dropped | cohort.excluded).items()]
            if cohort.samples.is_empty():
                raise InputError(f"Nothing to score in {paths[0]}. Left out {'; '.join(left_out)}.")
            for line in left_out:
                say(f"Left out {line}")
            Arrays.write(folder, self._saved.featurizer.encode(store, cohort.samples))
        return cohort

    def _with_splits(self, stays: pl.DataFrame) -> pl.DataFrame:
        if not (path := RunFolder(self._folder.parent).split).is_file():
            return stays
        splits = pl.read_parquet(path.read_bytes(), columns=["patient_id", "split"]).unique("patient_id")
        return stays.join(splits, on="patient_id", how="left", maintain_order="left")

    def _keep_external(self, cohort: Cohort) -> None:
        cohort.keep_scorable()
        if "split" in cohort.samples.columns:
            cohort.keep(pl.col("split").fill_null("test") == "test", pl.format("in the run's {} split", "split"))
        else:
            say("This model came without its run's split.parquet: cannot tell whether it has seen these patients.")

    def _base_lm(self, moved: Location | None) -> Path | None:
        if (base := self._saved.info.base) is None:
            return None
        if not moved and base.revision is None and not Path(base.name).is_dir():
            raise InputError(f"The base LM was in {base.name}, which is gone. Give its new place with --lm.")
        trust = self._recipe.text.trust_remote_code
        folder = lm_folder(str(moved), trust) if moved else lm_folder(base.name, trust, base.revision)
        if lm_fingerprint(folder) != base.fingerprint:
            raise InputError(f"{folder} has other weights than the base LM that {self._folder} was trained on.")
        return folder

    @cached_property
    def _model(self) -> FusedModel:
        spec = self._saved.featurizer.spec
        model = build_model(self._recipe, spec, self._lm, self._engine)
        load_weights(model, self._saved.weights, self._folder)
        self._engine.prepare(model)
        make_exact(model, self._engine)
        probe(model, spec, self._engine)
        return model


def load(run: Location, *, lm: Location | None = None, trust_remote_code: bool = False) -> Predictor:
    """Open a run's folder or its `model/`. `lm` is the base LM's folder or Hub name, if it has moved."""
    return Predictor(run, lm, trust_remote_code)


def predict(run: Location, paths: Locations, out: Location | None = None, *, overwrite: bool = False) -> pl.DataFrame:
    return load(run).predict(paths, out, overwrite=overwrite)


def evaluate(
    run: Location, paths: Locations, out: Location | None = None, *, overwrite: bool = False
) -> dict[str, Any]:
    return load(run).evaluate(paths, out, overwrite=overwrite)
