"""`explain`, once the stay is found: its explanation, and what the run knows to set beside it."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.features.charts import Chart
from chartfuse.data.prepare import Location
from chartfuse.data.store import Store
from chartfuse.data.tasks.identity import GENERATION
from chartfuse.launch.inference.new_data import Encoded
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.report.case import Case, Prediction, Rank, percent
from chartfuse.launch.report.intended_use import class_name, outcome_name
from chartfuse.launch.report.page import amount
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import SavedModel
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.chart_scorer import ChartScorer
from chartfuse.launch.scoring.explanation import Explainer
from chartfuse.launch.scoring.outcomes import Subject, scoring_of

TRAINED_ON = "The model was trained on this record and its outcome, so it may do better here than for a new patient."


def run_data(run: RunFolder, model: Path, labels: Location | None) -> tuple[Path, Location | None]:
    """The store that the run was trained on, and its label table unless `labels` is another."""
    if not run.config.is_file():
        raise InputError(f"{model} came without its run. Name the stay's files or store with --data.")
    trained = load_recipe(run.config)
    return trained.store_folder, labels or trained.task.labels


def explain_case(encoded: Encoded, saved: SavedModel, run: RunFolder, scorer: ChartScorer, key: str | None) -> Case:
    """`key` is the class, label or horizon to explain."""
    info = saved.info
    spec = saved.featurizer.spec
    scoring = scoring_of(spec.target)
    chart = Chart.of(Store(encoded.store), encoded.samples, spec)
    named_class = partial(class_name, task=info.recipe.task, wording=chart.manifest.wording)
    subjects = scoring.subjects(outcome_name(info), named_class)

    values = scorer.values([chart])[0]
    column = scoring.explained(values) if key is None else _column_of(str(key), subjects)
    explanation = Explainer(chart, scorer, column).explanation(subjects[column].name, float(values[column]))

    held_out = _HeldOut(run, chart)
    in_training = scoring.values(np.array([spec.target.prior]), Calibration())[0]
    is_local = info.origin is not None and held_out.covers(subjects)
    in_cohort = [held_out.values(subject).to_numpy().mean() for subject in subjects] if is_local else in_training
    predictions = [
        Prediction(subject.name, float(value), float(average))
        for subject, value, average in zip(subjects, values, in_cohort, strict=False)
    ]

    cohort = "The training cohort"
    if info.origin:
        cohort = "This site's average prediction" if is_local else "The first site's training cohort"
    cautions = list(encoded.cautions)
    if chart.manifest.fingerprint == info.store:
        if _was_trained_on(run, chart):
            cautions.append(TRAINED_ON)
        if (in_fold := held_out.in_own_fold(subjects[column])) is not None:
            shown = amount(in_fold) if scoring.outcome.is_amount else percent(in_fold)
            cautions.append(f"This is the model made from everyone. The fold that held this record out gave {shown}.")
    rank = held_out.rank(subjects[column], explanation.value)
    return Case(explanation, chart, info, spec, predictions, column, cohort, rank, cautions)


def _column_of(key: str, subjects: list[Subject]) -> int:
    keys = [subject.key for subject in subjects]
    if keys == [""]:
        raise InputError(f"This model predicts only {subjects[0].name}. Leave out --outcome.")
    if key not in keys:
        raise InputError(f"--outcome: the model has no class, label or horizon {key}. {nearest(key, keys)}")
    return keys.index(key)


def _was_trained_on(run: RunFolder, chart: Chart) -> bool:
    if (record := run.read_split()) is None:
        return False
    if GENERATION in record.columns:  # an earlier site's stays have ids of their own
        record = record.filter(pl.col(GENERATION) == 0)
    return "train" in record.filter(id=chart.sample["id"].item())["split"]


class _HeldOut:
    """The run's predictions at the chart's prediction time, or else at all. A model without its run has none."""

    def __init__(self, run: RunFolder, chart: Chart) -> None:
        self._sample = chart.sample
        self._rows = pl.DataFrame(schema={"id": pl.String, "at": pl.String})
        if run.predictions.is_file():
            self._rows = pl.read_parquet(run.predictions.read_bytes())
        same_time = self._rows.filter(at=chart.sample["at"].item())
        if same_time.height >= MIN_PATIENTS:
            self._rows = same_time

    def covers(self, subjects: list[Subject]) -> bool:
        """Folds leave out a class that one of them could not learn."""
        needed = {name for subject in subjects for name in subject.predicted.meta.root_names()}
        return self._rows.height >= MIN_PATIENTS and needed <= set(self._rows.columns)

    def values(self, subject: Subject) -> pl.Series:
        return self._rows.select(subject.predicted).to_series()

    def rank(self, subject: Subject, value: float) -> Rank | None:
        if not self.covers([subject]):
            return None
        values = self.values(subject)
        return Rank(int((values < value).sum()), len(values))

    def in_own_fold(self, subject: Subject) -> float | None:
        if not ("fold" in self._rows.columns and self.covers([subject])):
            return None
        own = self._rows.join(self._sample, ["id", "at"], "semi").select(subject.predicted)
        return own.item() if own.height == 1 else None
