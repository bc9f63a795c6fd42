"""The first screen: the task, the scores with their intervals, and whether the model beats the baseline."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from chartfuse.data.base.cautions import few
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.tasks.outcomes import Outcome
from chartfuse.data.tasks.settings import DISCHARGE
from chartfuse.launch.report.estimates import signed, verb_for
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.folds import fold_method
from chartfuse.launch.report.groups import outcome_is_hidden
from chartfuse.launch.report.intended_use import anchor_name, population
from chartfuse.launch.report.page import Block, Section, Text, Tiles, cell
from chartfuse.launch.scoring.metrics import TITLES

FOR_A_CLAIM = 20
FOR_PRECISION = 100


def summary(evidence: Evidence, added_metrics: dict[str, Any]) -> Section:
    events = informative_patients(evidence.scored, evidence.outcome)
    blocks: list[Block] = [
        Text(task_sentence(evidence), "lead"),
        _tiles(evidence.metrics[evidence.split], added_metrics["intervals"][evidence.split]),
        Text(f"On {_sample_size(evidence)}. Intervals are from 1,000 bootstrap resamples of the patients.", "aside"),
        *fold_method(evidence),
        Text(_verdict(evidence, added_metrics, events), "verdict"),
    ]
    if hazards := evidence.target.hazards:
        horizon = f"The outcome is the time to the event, with censoring. The horizon is {hazards.horizon_in_words}."
        blocks.insert(1, Text(horizon, "aside"))
    blocks += [Text(text, "caution") for text in _cautions(evidence, added_metrics, events) if text]
    return Section("", blocks)


def _tiles(scores: dict[str, Any], intervals: dict[str, Any]) -> Tiles:
    tiles = []
    for name, value in scores.items():
        if name == "n":
            continue
        ends = intervals.get(name)
        remark = f"95%: {cell(ends[0])} to {cell(ends[1])}" if ends else "no interval"
        tiles.append((TITLES[name], cell(value), remark))
    return Tiles(tiles)


def _sample_size(evidence: Evidence) -> str:
    scored = evidence.scored
    counted = f"{scored.height:,} {evidence.split} samples of {scored['patient_id'].n_unique():,} patients"
    if not evidence.outcome.counts_events:
        return counted
    if outcome_is_hidden(scored):
        return f"{counted}; under {MIN_PATIENTS} of the patients have the rarer outcome"
    return f"{counted}; {scored['label'].sum():,} of the samples have the outcome"


def _cautions(evidence: Evidence, added_metrics: dict[str, Any], events: int) -> Iterator[str]:
    if evidence.manifest.generated:
        yield "These data are generated: the scores say nothing about real patients."
    yield from added_metrics["cautions"]
    if evidence.split == "validation":
        yield "There is no test split. These patients helped to choose the model, so the scores are optimistic."
    if FOR_A_CLAIM <= events < FOR_PRECISION:
        basis = f"{events} patients"
        if evidence.outcome.counts_events:
            basis += " with the event" if evidence.outcome.is_timed else " with the rarer outcome"
        yield f"The scores are imprecise: they rest on {basis}, and {FOR_PRECISION} is the usual least."


def task_sentence(evidence: Evidence) -> str:
    task = evidence.recipe.task
    who = population(task, evidence.manifest.traits)
    if task.definition.labels_are_in_store and (label := evidence.manifest.label):
        return f"For {who}, the model predicts the column {label['name']} from other columns."
    return f"For {who}, the model predicts {task.definition.subject}, {_what_is_known(evidence)}."


def _what_is_known(evidence: Evidence) -> str:
    if evidence.manifest.traits.narrative:
        needs = evidence.spec.needs
        withheld = "the words that state it" if evidence.spec.note_cuts else "its diagnosis"
        sources = {
            f"the narrative without {withheld}": needs.notes,
            "the coded fields": needs.static_fields,
        }
        return " and ".join(f"from {source}" for source, is_read in sources.items() if is_read)

    task = evidence.recipe.task
    at = evidence.scored["at"][0]
    if at == DISCHARGE:
        return "from the whole stay"
    if at not in task.at:
        return "from what was known at each label's prediction time"
    if task.definition.warns and len(task.at) > 1:
        at = f"at each of {len(task.at)} times from {task.at[0]} to {task.at[-1]}"
    return f"from what was known {at} after {anchor_name(task)}, {_who_remains(evidence)}"


def _who_remains(evidence: Evidence) -> str:
    has_discharge = evidence.people["has_discharge"]
    if has_discharge.all():
        return "among those still in hospital then"
    if has_discharge.any():
        return "leaving out those known to have left by then"
    return "whether or not they had left by then, since the files give no discharge times"


def informative_patients(scored: pl.DataFrame, outcome: Outcome) -> int:
    """The patients in the rarer class of a binary task, those with the event of a survival time, and otherwise all."""
    patients = pl.col("patient_id").n_unique()
    if outcome.is_timed:
        return int(scored.filter(label=1).select(patients).item())
    if not outcome.is_event:
        return int(scored.select(patients).item())
    return min(int(scored.filter(label=label).select(patients).item()) for label in (0, 1))


def _verdict(evidence: Evidence, added_metrics: dict[str, Any], events: int) -> str:
    if events < FOR_A_CLAIM:
        unit = "events" if evidence.outcome.counts_events else "patients"
        return f"Too few {unit} for any claim: {few(events)}, where even {FOR_A_CLAIM} give only a rough idea."
    if not (baseline := added_metrics.get("baseline")) or not baseline["interval"]:
        return (
            "There is no baseline to compare with: the model came without its run's folder, or the labels do not vary."
        )

    low, high = baseline["interval"]
    verb = verb_for(evidence.headline, baseline["interval"])
    verdict = (
        f"The model {verb} the baseline ({baseline['model']} on the same inputs and split, with "
        f"{TITLES[evidence.headline]} {cell(baseline[evidence.split])}). "
        f"The difference is {baseline['difference']:+.3f}, with a paired 95% interval of {low:+.3f} to {high:+.3f}."
    )
    if "network" in added_metrics:
        network = added_metrics["network"]["differences"][evidence.headline]
        verdict += f" For the network alone, without the blend, it is {signed(network)}."
    return verdict
