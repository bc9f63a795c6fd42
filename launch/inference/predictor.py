"""`predict`, `evaluate`, `recalibrate` and `explain`: a saved model on new files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import polars as pl

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import Output, scratch_folder, write_json
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.corpora.meds.reader import as_meds_predictions
from chartfuse.data.corpora.table.layout import Layout
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.prepare import Location, Tables, as_sources
from chartfuse.data.store import Store
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.identity import split_record
from chartfuse.fusion.devices import is_gpu
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.inference.new_data import Encoded, NewData
from chartfuse.launch.preparation.assembly import build_model, make_exact, probe
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.runs.run_folder import EVALUATION, RunFolder
from chartfuse.launch.runs.saved_model import SavedModel, check_apart, load_weights, model_folder
from chartfuse.launch.scoring.chart_scorer import ChartScorer
from chartfuse.launch.scoring.explanation import Explanation
from chartfuse.launch.scoring.importance import network_importance
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table, score_cautions, score_splits
from chartfuse.launch.scoring.scorer import Scorer


class Predictor:
    """A trained model, as `chartfuse.load` and `chartfuse.fit` return it. Its weights load once, on first use."""

    def __init__(self, run: Location, lm: Location | None = None, trust_remote_code: bool = False) -> None:
        self._folder = model_folder(Path(run).expanduser())
        self._saved = SavedModel.load(self._folder)
        self._run = RunFolder(self._folder.parent)
        # Whoever sent the model does not get to decide whether code runs here.
        here = {"train": {"zero_stage": None, "cpu_offload": False}, "text.trust_remote_code": trust_remote_code}
        self._recipe = load_recipe(self._saved.info.recipe, [here])
        self._engine = Engine(self._recipe.train, trains=False)
        if self._recipe.text.quantize and self._engine.zero_stage == 3:
            raise InputError("ZeRO-3 cannot partition this model's 4-bit weights. Predict without it.")
        self._engine.ranks.from_first(lambda: self._base_lm(lm))  # one rank downloads the LM
        self._lm = self._base_lm(lm)

    def predict(
        self,
        paths: Tables,
        out: Location | None = None,
        *,
        corpus: str | None = None,
        labels: Location | None = None,
        columns: Mapping[str, str] | None = None,
        meds: bool = False,
        embeddings: bool = False,
        overwrite: bool = False,
    ) -> pl.DataFrame:
        """Score new patients, and return a Polars frame with a row for each stay and prediction time.

        `paths` names raw files or a store. A model of one table also takes a pandas or Polars frame, a `Dataset`, a
        dict or a list of dicts, and gives a row for each of theirs, in order. `out` is a `.csv` or `.parquet` file to
        write, and `overwrite` lets it replace one.

        `corpus` is the raw files' kind, such as `"emr"`, if it is not the model's own. `labels` is a table of labels or
        prediction times. `columns` maps a column that the model knows to its header in these files. `meds` gives the
        columns of MEDS's prediction schema. `embeddings` adds each patient's vector, as `embedding_0` and so on.

        How the data differ from the training split is printed last.
        """
        output = self._output(out, overwrite)
        width = self._saved.featurizer.spec.target.width
        if output and output.path.suffix.lower() not in (".csv", ".parquet"):
            raise InputError(f"--out {output.path} must end in .csv or .parquet.")
        if embeddings and self._recipe.model.classical_share(self._saved.featurizer.spec.needs) == 1:
            raise InputError("This model is no network, and has no vectors. Leave out --embeddings.")

        with self._encoded(self._new_data(paths, corpus, labels, columns), output, may_hold=True) as (encoded, arrays):
            outputs = self._scorer(arrays).outputs(np.arange(encoded.samples.height), embed=embeddings)
        predictions = self._table(encoded, outputs[:, :width])
        if meds:
            predictions = as_meds_predictions(predictions)
        vectors = outputs[:, width:]
        predictions = predictions.hstack([pl.Series(f"embedding_{n}", column) for n, column in enumerate(vectors.T)])
        self._write(output, partial(write_table, predictions))
        tell(encoded.cautions)
        return predictions

    def evaluate(
        self,
        paths: Tables,
        out: Location | None = None,
        *,
        corpus: str | None = None,
        labels: Location | None = None,
        columns: Mapping[str, str] | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Validate the model on labelled patients, and return the scores, which are under `"external"`.

        Patients that the run trained or validated on are left out. The folder `out` gets `metrics.json`, `report.html`
        and `predictions.parquet`. Only with `out` are intervals and the baseline's scores computed. A model of a label
        table needs `labels`. The other arguments are those of `predict`.
        """
        # These take seconds to import, with their figures, and `predict` does without them.
        from chartfuse.launch.inference.evaluation import external_evidence
        from chartfuse.launch.report.report import try_report

        output = self._output(out, overwrite, EVALUATION)
        engine = self._engine
        spec = self._saved.featurizer.spec
        new_data = self._labelled_data(paths, corpus, labels, columns)

        with self._encoded(new_data, output) as (encoded, arrays):
            scorer = self._scorer(arrays)
            outputs = scorer.outputs(np.arange(encoded.samples.height))
            predictions = self._table(encoded, outputs)
            metrics = score_splits({"external": predictions}, spec.target, new_data.task)
            metrics["excluded"] = encoded.excluded | encoded.left_out
            metrics["shifts"] = asdict(encoded.shifts)
            metrics["cautions"] = encoded.cautions + score_cautions({"external": predictions}, metrics, spec.target)
            if not output:
                tell(metrics["cautions"])
                return metrics

            with_loss = np.flatnonzero(scoring_of(spec.target).has_loss(arrays["labels"]))
            importance = network_importance(self._model, scorer, spec, with_loss, self._recipe.report.subsample)
            recipe = self._recipe.model_copy(update={"task": new_data.task})
            evidence = partial(
                external_evidence,
                self._saved,
                recipe,
                self._run.baseline,
                encoded,
                outputs,
                importance,
                engine.hardware,
                metrics,
            )

            def write() -> dict[str, Any]:
                with output.folder() as folder:
                    write_table(predictions, folder / "predictions.parquet")
                    scored = encoded.samples.with_columns(split=pl.lit("external"))
                    write_table(split_record(Store(encoded.store), scored), RunFolder(folder).split)
                    metrics.update(try_report(folder, f"External validation: {output.path.name}", evidence))
                    write_json(folder / "metrics.json", metrics)
                    sources = {"model": str(self._folder.resolve()), "paths": list(map(str, new_data.paths))}
                    write_json(folder / EVALUATION, sources)
                return metrics

            metrics = engine.ranks.from_first(write)
        tell(metrics["cautions"])
        return metrics

    def recalibrate(
        self,
        paths: Tables,
        out: Location,
        *,
        test: float = 0.5,
        seed: int = 0,
        corpus: str | None = None,
        labels: Location | None = None,
        columns: Mapping[str, str] | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Calibrate the model on a new site's labelled patients, and return its scores there, before and after.

        The folder `out` becomes a run with the same weights and the new calibration. `test` is the share of the
        patients that is kept back for the scores, and `seed` decides who they are. The other arguments are those of
        `evaluate`.
        """
        from chartfuse.launch.inference.recalibration import MARKER, LocalSplit, Recalibration

        split = LocalSplit(test, seed)
        check_apart(self._folder, Path(out).expanduser(), f"--out {out}")
        new_data = self._labelled_data(paths, corpus, labels, columns)
        for path in new_data.paths:
            if isinstance(path, Path) and path.resolve().is_relative_to(Path(out).expanduser().resolve()):
                raise InputError(f"{path} lies in --out {out}, and would be lost with it. Choose another --out.")
        output = self._output(out, overwrite, MARKER)
        assert output is not None
        engine = self._engine

        with self._encoded(new_data, output) as (encoded, arrays):
            encoded = split.applied(encoded, scoring_of(self._saved.featurizer.spec.target).outcome)
            outputs = self._scorer(arrays).outputs(np.arange(encoded.samples.height))
            recalibration = Recalibration(
                self._saved, self._run, new_data.task, split, encoded, outputs, engine.hardware
            )
            metrics = engine.ranks.from_first(partial(recalibration.write, output))
        tell(metrics["cautions"])
        return metrics

    def explain(
        self,
        record: str,
        out: Location | None = None,
        *,
        at: str | None = None,
        outcome: str | None = None,
        paths: Tables | None = None,
        corpus: str | None = None,
        labels: Location | None = None,
        columns: Mapping[str, str] | None = None,
        overwrite: bool = False,
    ) -> Explanation:
        """Explain the prediction for the stay or row whose id is `record`, and return an `Explanation`.

        Its `value` is the prediction, and its `effects` say how much each field, variable and code raises it. `out` is
        an `.html` page to write, which holds the patient's notes and measurements.

        `at` is the prediction time, such as `"48h"`, and is the first by default. `outcome` is the class, label or
        horizon to explain: by default the likeliest, or the first horizon. The stay is looked up in `paths`, or else in
        the run's own store. The other arguments are those of `predict`.
        """
        from chartfuse.launch.inference.explaining import explain_case, run_data
        from chartfuse.launch.report.explanation_page import write_explanation

        output = self._output(out, overwrite)
        saved = self._saved
        if paths is None or (isinstance(paths, list | tuple) and not paths):
            paths, labels = run_data(self._run, self._folder, labels)
        new_data = replace(self._new_data(paths, corpus, labels, columns), record=str(record), at=at)

        with self._encoded(new_data, output) as (encoded, _):
            scorer = ChartScorer(self._model, self._engine, saved.featurizer, saved.info.calibration)
            case = explain_case(encoded, saved, self._run, scorer, outcome)
        self._write(output, partial(write_explanation, case))
        tell(case.cautions)
        return case.explanation

    def _output(self, out: Location | None, overwrite: bool, marker: str | None = None) -> Output | None:
        if not out:
            return None
        path = Path(out)
        return self._engine.ranks.from_first(lambda: Output(path.expanduser(), overwrite, marker))

    def _write(self, output: Output | None, write: Callable[[Path], None]) -> None:
        def publish(output: Output) -> None:
            with output.file() as scratch:
                write(scratch)

        if output:
            self._engine.ranks.from_first(partial(publish, output))

    def _new_data(
        self, paths: Tables, corpus: str | None, labels: Location | None, columns: Mapping[str, str] | None
    ) -> NewData:
        task = self._recipe.task
        if labels:
            given = {"task.labels": labels, "task.kind": self._saved.featurizer.spec.target.kind}
            task = load_recipe(self._recipe, [given]).task
        corpus = corpus or self._saved.info.corpus
        return NewData(as_sources(corpus, paths), corpus, task, lambda: self._run_split, columns)

    def _labelled_data(
        self, paths: Tables, corpus: str | None, labels: Location | None, columns: Mapping[str, str] | None
    ) -> NewData:
        if self._recipe.task.definition.has_label_table and not labels:
            raise InputError("This model was trained on a label table. Give these stays' labels with --labels.")
        return replace(self._new_data(paths, corpus, labels, columns), external=True)

    @contextmanager
    def _encoded(
        self, new_data: NewData, output: Output | None, may_hold: bool = False
    ) -> Iterator[tuple[Encoded, Arrays]]:
        """With `may_hold`, the features of a table in memory stay in memory."""
        frame = new_data.paths[0]
        if may_hold and isinstance(frame, Frame) and self._layout:
            yield new_data.encode_in_memory(self._saved, frame, self._layout)
            return

        engine = self._engine
        # Other ranks read the features too, so they lie beside the output rather than on this node's own disk.
        elsewhere = Path(gettempdir()) if engine.ranks.count == 1 else Path.cwd()
        with scratch_folder(output.path if output else elsewhere / "chartfuse") as scratch:
            encoded = engine.ranks.from_first(lambda: new_data.encode(self._saved, scratch))
            yield encoded, Arrays(encoded.folder)

    def _scorer(self, arrays: Arrays) -> Scorer:
        return Scorer(self._engine, Batcher(arrays, self._saved.featurizer.spec, self._model.layout))

    def _table(self, encoded: Encoded, outputs: Array) -> pl.DataFrame:
        return prediction_table(
            encoded.samples, outputs, self._saved.featurizer.spec.target, self._saved.info.calibration
        )

    def _base_lm(self, moved: Location | None) -> Path | None:
        base = self._saved.info.base
        return base.find(moved, self._recipe.text.trust_remote_code) if base else None

    @cached_property
    def _layout(self) -> Layout | None:
        return self._saved.info.layout

    @cached_property
    def _run_split(self) -> pl.DataFrame | None:
        return self._run.read_split()

    @cached_property
    def _model(self) -> FusedModel:
        if not is_gpu(self._engine.device) and self._engine.precision != "fp32" and self._lm:
            say(f"Predicting with {self._engine} weights and fp32 arithmetic.")
        else:
            say(f"Predicting with {self._engine}.")

        spec = self._saved.featurizer.spec
        model = build_model(self._recipe, spec, self._lm, self._engine, saved_weights=self._saved.weights)
        load_weights(model, self._saved.weights, self._folder)
        self._engine.prepare(model)
        make_exact(model, self._engine)
        probe(model.lm, spec.text.chunk_tokens, self._engine)
        return model


def load(run: Location, *, lm: Location | None = None, trust_remote_code: bool = False) -> Predictor:
    """Open a trained model, and return it as a `Predictor`.

    `run` is a finished run's folder, or its `model/` alone. `lm` is the base LM's folder or Hub name, if it has moved
    since training. `trust_remote_code` lets an LM that ships its own Python code run it.
    """
    return Predictor(run, lm, trust_remote_code)


def predict(run: Location, paths: Tables, out: Location | None = None, **options: Any) -> pl.DataFrame:
    """Score the patients in `paths` with the model in `run`, and return the predictions as a Polars frame.

    `out` is a `.csv` or `.parquet` file to write. The `options` are those of `Predictor.predict`. To score more than
    once, `load` the model and keep it.
    """
    return load(run).predict(paths, out, **options)


def evaluate(run: Location, paths: Tables, out: Location | None = None, **options: Any) -> dict[str, Any]:
    """Validate the model in `run` on the labelled patients in `paths`, and return the scores.

    The folder `out` gets them with a report. The `options` are those of `Predictor.evaluate`.
    """
    return load(run).evaluate(paths, out, **options)


def recalibrate(run: Location, paths: Tables, out: Location, **options: Any) -> dict[str, Any]:
    """Calibrate the model in `run` on the labelled patients in `paths`, and return its scores before and after.

    The folder `out` becomes the new run. The `options` are those of `Predictor.recalibrate`.
    """
    return load(run).recalibrate(paths, out, **options)


def explain(run: Location, record: str, out: Location | None = None, **options: Any) -> Explanation:
    """Explain what the model in `run` predicts for the stay or row whose id is `record`, and return an `Explanation`.

    `out` is an `.html` page to write. The `options` are those of `Predictor.explain`.
    """
    return load(run).explain(record, out, **options)
