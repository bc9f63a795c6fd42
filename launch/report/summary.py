"""The first screen: the task, the scores with their intervals, and whether the model beats the baseline."""

from typing import Any

import polars as pl

from chartfuse.data.base.cautions import few
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.tasks.settings import DISCHARGE
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import outcome_is_hidden
from chartfuse.launch.report.page import Block, Section, Text, Tiles, cell
from chartfuse.launch.scoring.intervals import bootstrap, interval
from chartfuse.launch.scoring.metrics import LOWER_IS_BETTER, TITLES
from chartfuse.launch.scoring.predictions import score

FOR_A_CLAIM, FOR_PRECISION = 20, 100


def estimates(evidence: Evidence) -> dict[str, Any]:
    """What `metrics.json` gains: the intervals, and the comparison with the baseline."""
    split, name, target = evidence.split, evidence.headline, evidence.target
    if evidence.metrics[split][name] is None:
        return {"intervals": {split: {}}}
    ours = bootstrap(evidence.scored, target)
    found: dict[str, Any] = {"intervals": {split: {key: interval(values) for key, values in ours.items()}}}
    if evidence.baseline and (scored := evidence.baseline_scored) is not None:
        theirs = score(scored, target)
        found["baseline"] = {
            "model": evidence.baseline[0],
            "score": name,
            split: theirs[name],
            "difference": evidence.metrics[split][name] - theirs[name],
            "interval": interval(ours[name] - bootstrap(scored, target)[name]),
        }
    return found


def summary(evidence: Evidence, found: dict[str, Any]) -> Section:
    scores, intervals, scored = evidence.metrics[evidence.split], found["intervals"][evidence.split], evidence.scored
    tiles = [
        (
            TITLES[name],
            cell(value),
            "95%: {} to {}".format(*map(cell, ends)) if (ends := intervals.get(name)) else "no interval",
        )
        for name, value in scores.items()
        if name != "n"
    ]
    patients, events = scored["patient_id"].n_unique(), _events(evidence)
    counted = f"{scored.height:,} {evidence.split} samples of {patients:,} patients"
    if evidence.outcome.is_event and outcome_is_hidden(scored):
        counted += f"; under {MIN_PATIENTS} of the patients have the rarer outcome"
    elif evidence.outcome.is_event:
        counted += f"; {scored['label'].sum():,} of the samples have the outcome"
    blocks: list[Block] = [
        Text(task_sentence(evidence), "lead"),
        Tiles(tiles),
        Text(f"On {counted}. Intervals are from 1,000 bootstrap resamples of the patients.", "aside"),
        Text(_verdict(evidence, found, events), "verdict"),
    ]
    basis = f"{events} patients" + " with the rarer outcome" * (evidence.outcome.is_event)
    cautions = [
        "These data are generated: the scores say nothing about real patients." * evidence.manifest.generated,
        *found["cautions"],
        "There is no test split. These patients helped to choose the model, so the scores are optimistic."
        * (evidence.split == "validation"),
        f"The scores are imprecise: they rest on {basis}, and {FOR_PRECISION} is the usual least."
        * (FOR_A_CLAIM <= events < FOR_PRECISION),
    ]
    return Section("", blocks + [Text(text, "caution") for text in cautions if text])


def task_sentence(evidence: Evidence) -> str:
    task = evidence.recipe.task
    traits = evidence.manifest.traits
    limits = [
        f"in the {task.cohort} cohort" * bool(task.cohort),
        f"with a diagnosis code of {', '.join(task.icd or ())}" * bool(task.icd),
        f"in {', '.join(task.units or ())}" * bool(task.units),
        "" if task.min_age is None else f"aged {task.min_age:g} or more",
        "" if task.max_age is None else f"aged up to {task.max_age:g}",
    ]
    at, anchor = evidence.scored["at"][0], "first ICU entry" if task.anchor == "icu" else "admission"
    when = f"from what was known {at} after {anchor}, {_who_remains(evidence)}"
    if traits.narrative:
        needs = evidence.spec.needs
        sources = {
            "the narrative without its diagnosis": needs.notes,
            "the coded fields": needs.static_fields,
        }
        when = " and ".join(f"from {source}" for source, is_read in sources.items() if is_read)
    elif at == DISCHARGE or at not in task.at:
        when = "from the whole stay" if at == DISCHARGE else "from what was known at each label's prediction time"
    who = ", ".join([traits.population, *filter(None, limits)])
    return f"For {who}, the model predicts {task.definition.subject}, {when}."


def _who_remains(evidence: Evidence) -> str:
    has_discharge = evidence.people["has_discharge"]
    if has_discharge.all():
        return "among those still in hospital then"
    if has_discharge.any():
        return "leaving out those known to have left by then"
    return "whether or not they had left by then, since the files give no discharge times"


def _events(evidence: Evidence) -> int:
    """The patients in the rarer class of a binary task, and otherwise all."""
    patients = pl.col("patient_id").n_unique()
    if not evidence.outcome.is_event:
        return int(evidence.scored.select(patients).item())
    return min(int(evidence.scored.filter(label=label).select(patients).item()) for label in (0, 1))


def _verdict(evidence: Evidence, found: dict[str, Any], events: int) -> str:
    if events < FOR_A_CLAIM:
        unit = "events" if evidence.outcome.is_event else "patients"
        return f"Too few {unit} for any claim: {few(events)}, where even {FOR_A_CLAIM} give only a rough idea."
    if not (baseline := found.get("baseline")) or not baseline["interval"]:
        return (
            "There is no baseline to compare with: the model came without its run's folder, or the labels do not vary."
        )
    (low, high), sign = baseline["interval"], -1 if evidence.headline in LOWER_IS_BETTER else 1
    verb = "is not clearly different from" if low <= 0 <= high else "beats" if sign * low > 0 else "is worse than"
    return (
        f"The model {verb} the baseline ({baseline['model']} on the same inputs and split, with "
        f"{TITLES[evidence.headline]} {cell(baseline[evidence.split])}). "
        f"The difference is {baseline['difference']:+.3f}, with a paired 95% interval of {low:+.3f} to {high:+.3f}."
    )
