"""The `README.md` of a saved model: what it is for, what it reads, how to call it, and how it scored."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.features.charts import indicators
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.traits import traits_of
from chartfuse.launch.report.intended_use import anchor_name, outcome_name, population, units
from chartfuse.launch.report.page import amount, cell
from chartfuse.launch.report.provenance import model_facts
from chartfuse.launch.report.scoring_call import scoring_call
from chartfuse.launch.runs.expected import Range, series_name
from chartfuse.launch.runs.saved_model import ModelInfo
from chartfuse.launch.scoring.metrics import TITLES

CARD = """\
# A chartfuse model of {outcome}

For research. It is not a medical device, and has been scored only on the data named here.

## Intended use

{use}

{cautions}## Inputs

{inputs}

A range runs from about the 1st to the 99th percentile of the training patients' values or, over time, of their means.
Each end is a mean of {least} patients. Where no unit is given, the training files stated none.

## Scoring one patient

{remark}

```python
{call}```

For many, run `chartfuse predict THIS_FOLDER FILES --out predictions.csv`.

## Scores

{scores}

## How it was made

{facts}

It holds no note text, and names no category or variable that fewer than {least} patients share. Trained weights
can still memorise their data, so share it only as you would share those.
"""
_MARKUP = re.compile(r"[\\`*<\[|&~$]|(?<!\w)_")


def model_card(info: ModelInfo, spec: FeatureSpec, metrics: dict[str, Any]) -> str:
    remark, call = scoring_call(info, spec)
    return CARD.format(
        outcome=_as_text(outcome_name(info)),
        use=_table(["", ""], _intended_use(info, spec)),
        cautions="".join(f"**Caution:** {_as_text(caution)}\n\n" for caution in metrics["cautions"]),
        inputs=_table(["Input", "Kind", "Unit", "Range or values"], _inputs(info, spec)),
        remark=remark,
        call=call,
        scores=_scores(metrics),
        facts=_table(["", ""], model_facts(info, spec)),
        least=MIN_PATIENTS,
    )


def _intended_use(info: ModelInfo, spec: FeatureSpec) -> Iterator[tuple[str, str]]:
    target = spec.target
    yield "Outcome", outcome_name(info)
    if target.classes:
        yield "Its values", listed(target.classes)
    if target.hazards:
        yield "Horizons", f"{listed(list(target.by_horizon()))} ({target.hazards.unit})"

    traits = traits_of(info.corpus)
    like = "patients like those of " if traits.labelled_rows else ""
    yield "Population", like + population(info.recipe.task, traits)
    yield "Prediction time", _prediction_time(info)


def _prediction_time(info: ModelInfo) -> str:
    task = info.recipe.task
    traits = traits_of(info.corpus)
    if traits.labelled_rows or traits.narrative:
        return "when all the inputs below are known"
    if task.retrospective:
        return "after discharge, from the whole stay"
    if not (info.expected.own_times or traits.histories):
        return task.definition.when.replace(f"after {task.anchor}", f"after {anchor_name(task)}")

    given = "each patient's own, from a label table"
    if traits.histories or not (hours := info.expected.prediction_hours):
        return given
    return f"{given}; in training, {_range(hours)} hours after {anchor_name(task)}"


def _inputs(info: ModelInfo, spec: FeatureSpec) -> Iterator[tuple[str, str, str, str]]:
    stated = units(info)
    ranges = info.expected.ranges
    static = spec.static
    for name in static.fields if spec.needs.static_fields else ():
        if name in static.numbers:
            yield name, "number", stated.get(name, ""), _range(ranges.get(name))
            continue
        wording = static.wording.get(name, {})
        categories = [f"{code} {wording.get(code, '')}".rstrip() for code in static.categories.get(name, ())]
        yield name, "category", "", listed(categories)

    always_one = indicators(spec)
    for name in spec.series.variables if spec.series else ():
        if name in always_one:
            yield name, "event over time", "", "1 where it is recorded"
        else:
            yield name, "number over time", stated.get(name, ""), _range(ranges.get(series_name(name, spec)))
    if spec.codes:
        yield "coded events", "codes over time", "", listed(spec.codes)
    if spec.needs.notes:
        for name in [column.name for column in info.layout.having("text")] if info.layout else ["notes"]:
            yield name, "text", "", ""


def _scores(metrics: dict[str, Any]) -> str:
    rows = []
    for split in [split for split in ("validation", "test") if split in metrics]:
        named = ", ".join(f"{TITLES[name]} {cell(value)}" for name, value in metrics[split].items() if name != "n")
        rows.append((split, cell(metrics[split]["n"]), named))
    table = _table(["Split", "Samples", "Scores"], rows)
    if scored_at := metrics.get("scored_at"):
        table += f"\n\nThese are for the predictions at {scored_at}."
    if folds := metrics.get("cross_validation"):
        table += f"\n\nThese pool {len(folds['folds'])} folds by {folds['by']}. This model was made from everyone."
    return table


def _range(span: Range | None) -> str:
    return f"{amount(span.low)} to {amount(span.high)}" if span else "too few patients to say"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_as_text, line))} |" for line in lines)


def _as_text(text: str) -> str:
    """On one line, and with nothing that Markdown would act on."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
