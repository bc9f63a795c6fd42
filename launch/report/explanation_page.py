"""The page of `explain`. Its layout is in `explanation.html`."""

from functools import partial
from pathlib import Path

from chartfuse.data.base.outputs import write_text
from chartfuse.data.features.grid import Grid
from chartfuse.data.tasks.settings import DISCHARGE
from chartfuse.launch.report.case import Case, Prediction, percent
from chartfuse.launch.report.courses import courses
from chartfuse.launch.report.intended_use import anchor_name
from chartfuse.launch.report.page import render
from chartfuse.launch.report.reasons import Reasons, code_reason, note_title

MOST_OUTCOMES = 6


def write_explanation(case: Case, path: Path) -> None:
    explanation = case.explanation
    codes = sorted(explanation.codes, key=lambda code: -abs(code.effect))
    page = render(
        "explanation.html",
        title=_title(case),
        occasion=_occasion(case),
        tiles=_tiles(case),
        outcomes=_outcomes(case),
        case=case,
        explanation=explanation,
        reasons=Reasons(case),
        note_title=partial(note_title, case),
        courses=courses(case),
        codes=[code_reason(case, code) for code in codes],
        unrecorded=_unrecorded(case),
        window_name=partial(_window_name, case.spec.grid),
    )
    write_text(path, page)


def _title(case: Case) -> str:
    if case.outcome.is_amount:
        return f"Predicted {case.explanation.outcome}"
    return f"{case.quantity.capitalize()} of {case.explanation.outcome}"


def _occasion(case: Case) -> str:
    record = f"Record {case.chart.sample['id'].item()}"
    at = case.chart.sample["at"].item()
    task = case.info.recipe.task
    if not case.has_course:
        return f"{record}."
    if at == DISCHARGE:
        return f"{record}, from the whole stay."
    if at in task.at:
        return f"{record}, from what was known {at} after {anchor_name(task)}."
    return f"{record}, from what was known at {at}."


def _tiles(case: Case) -> list[tuple[str, str, str]]:
    prediction = case.predictions[case.explained]
    remark = ""
    if case.outcome.is_event:
        threshold = case.info.calibration.thresholds[0]
        side = "reaches" if prediction.value >= threshold else "is under"
        remark = f"{side} the model's threshold of {percent(threshold)}"

    average = "on average" if case.outcome.is_amount or case.info.origin else "had this outcome"
    tiles = [
        ("This patient", case.value(prediction.value), remark),
        (case.cohort, case.value(prediction.in_cohort), average),
    ]
    if rank := case.rank:
        share = 100 * rank.lower // rank.among
        tiles.append(("Higher than", f"{share}%", f"of the run's {rank.among:,} held-out predictions"))
    return tiles


def _outcomes(case: Case) -> list[Prediction]:
    """The likeliest classes or labels, or the horizons."""
    if len(case.predictions) == 1:
        return []
    if case.outcome.is_timed:
        return sorted(case.predictions, key=lambda prediction: prediction.value)
    return sorted(case.predictions, key=lambda prediction: -prediction.value)[:MOST_OUTCOMES]


def _unrecorded(case: Case) -> list[str]:
    """The model's fields and variables that this chart lacks."""
    spec = case.spec
    fields = spec.static.fields if spec.needs.static_fields else []
    recorded = {*case.explanation.effects, *case.chart.events["name"].unique()}
    inputs = [*fields, *(spec.series.variables if spec.series else ())]
    return [case.name(name) for name in inputs if name not in recorded]


def _window_name(grid: Grid, window: int) -> str:
    start, end = grid.edges[[window * grid.window_steps, (window + 1) * grid.window_steps]] / 3600
    if grid.wide_windows:
        last = grid.edges[-1] / 3600
        return f"{last - start:,g} to {last - end:,g} hours before the prediction"
    return f"hours {start:g} to {end:g}"
