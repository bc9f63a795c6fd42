"""`recalibrate`, once the model has scored the local samples: a run with the same weights and another calibration."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import Output, write_json, write_text
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.store import Store
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.identity import split_record, with_earlier
from chartfuse.data.tasks.local_events import LEAST_TO_FIT, LEAST_TO_SCORE, check_local_events
from chartfuse.data.tasks.outcomes import Outcome
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.splits import split_stays
from chartfuse.launch.inference.evaluation import external_evidence
from chartfuse.launch.inference.new_data import Encoded
from chartfuse.launch.recipe import Recipe, load_recipe
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.model_card import model_card
from chartfuse.launch.report.report import try_report
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import SavedModel
from chartfuse.launch.scoring.importance import Importance
from chartfuse.launch.scoring.operating_points import with_sensitivities
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.predictions import prediction_table, score_cautions, score_splits

MARKER = "recalibration.json"


@dataclass(frozen=True)
class LocalSplit:
    """The local patients are split at random: `test` is the share that is scored, and the rest calibrate."""

    test: float
    seed: int

    def __post_init__(self) -> None:
        if not 0 < self.test < 1:
            raise InputError(f"--test {self.test:g}: give the share of the patients to score, between 0 and 1.")

    def applied(self, encoded: Encoded, outcome: Outcome) -> Encoded:
        """Those who calibrate are its `validation` split. Outcomes play no part, or both would have one event rate."""
        draws = split_stays(Store(encoded.store), SplitSettings(by="random", seed=self.seed))["draw"]
        ranks = draws.gather(encoded.samples["row"]).rank("dense")
        is_test = ranks <= round(self.test * ranks.n_unique())
        samples = encoded.samples.with_columns(
            split=pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("validation"))
        )

        more = "Give more labelled patients"
        calibrating = samples.filter(split="validation")
        check_local_events(calibrating, outcome, LEAST_TO_FIT, "recalibrate", f"{more}, or lower --test.")
        scored = samples.filter(split="test")
        check_local_events(scored, outcome, LEAST_TO_SCORE, "score the change", f"{more}, or raise --test.")
        return replace(encoded, samples=samples)


@dataclass(frozen=True)
class Recalibration:
    first: SavedModel
    first_run: RunFolder
    task: TaskSettings
    split: LocalSplit
    encoded: Encoded
    outputs: Array
    hardware: str

    def write(self, output: Output) -> dict[str, Any]:
        """The new run's scores."""
        target = self.first.featurizer.spec.target
        samples = self.encoded.samples
        rows = {split: (samples["split"] == split).arg_true().to_numpy() for split in ("validation", "test")}
        labels = Arrays(self.encoded.folder)["labels"][rows["validation"]]
        before = self.first.info.calibration
        calibration = scoring_of(target).recalibration(self.outputs[rows["validation"]], labels, before)
        predictions = {
            split: prediction_table(samples[chosen], self.outputs[chosen], target, calibration)
            for split, chosen in rows.items()
        }
        if scoring_of(target).outcome.is_event:
            calibration = with_sensitivities(calibration, predictions["validation"], self.first.info.recipe)

        metrics = score_splits(predictions, target, self.task)
        metrics["excluded"] = self.encoded.excluded | self.encoded.left_out
        metrics["shifts"] = asdict(self.encoded.shifts)
        metrics["cautions"] = self.encoded.cautions + score_cautions(predictions, metrics, target)

        earlier = self.first_run.read_split()
        origin = self.first.info.as_origin("recalibrated", has_record=earlier is not None)
        info = self.first.info.model_copy(update={"calibration": calibration, "origin": origin})
        model = replace(self.first, info=info)
        with output.folder() as folder:
            run = RunFolder(folder)
            model.save(run.model, model_card(info, model.featurizer.spec, metrics))
            write_table(with_earlier(split_record(Store(self.encoded.store), samples), earlier), run.split)
            write_table(pl.concat(predictions.values()), run.predictions)
            recipe = self._write_inputs(run, output.path.resolve())

            def evidence() -> Evidence:
                outputs = self.outputs[rows["test"]]
                # What the model uses has not changed, and would take twice as long as all the rest.
                unexplained = Importance(rows["test"][:0], outputs[:0], without={}, exchanged={})
                gathered = external_evidence(
                    model, recipe, run.baseline, self.encoded, outputs, unexplained, self.hardware, metrics, "test"
                )
                return replace(gathered, before=(outputs, before))

            metrics |= try_report(folder, f"Recalibration: {output.path.name}", evidence)
            write_json(run.metrics, metrics)
        return metrics

    def _write_inputs(self, run: RunFolder, out: Path) -> Recipe:
        """What other commands look for in a run, which will be moved to `out`. It keeps a store made of raw files."""
        store = self.encoded.store.resolve()
        if store.is_relative_to(self.encoded.folder.resolve()):
            shutil.copytree(store, run.store)
            store = RunFolder(out).store
        if self.first_run.baseline.is_dir():
            shutil.copytree(self.first_run.baseline, run.baseline)

        recipe = load_recipe(self.first.info.recipe, [{"store": store, "out": out}])
        recipe = recipe.model_copy(update={"task": self.task})
        write_text(run.config, recipe.as_yaml())
        fingerprints = {"store": Store(self.encoded.store).manifest.fingerprint, "model": self.first.info.fingerprint}
        write_json(run.inputs, fingerprints)
        write_json(run.path / MARKER, {"model": str(self.first_run.model), **asdict(self.split)})
        return recipe
