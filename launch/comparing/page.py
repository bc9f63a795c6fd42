"""The report of a comparison."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.launch.comparing.outcomes import ComparedOutcome, Contender
from chartfuse.launch.report.estimates import signed, verb_for
from chartfuse.launch.report.page import Block, Section, Table, Text, with_interval, write_page
from chartfuse.launch.report.summary import FOR_A_CLAIM, informative_patients
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.patients import RANKING

MOST_VERDICTS = 6


def write_report(
    folder: Path, title: str, comparison: dict[str, Any], contenders: Mapping[str, Contender], outcome: ComparedOutcome
) -> None:
    first = next(iter(contenders.values()))
    events = informative_patients(first.predictions, outcome.scoring.outcome)
    lead = (
        f"Predictions of {comparison['label']}, for the {comparison['n']:,} samples of {comparison['patients']:,} "
        "patients that every run held out and every score covers."
    )
    summary: list[Block] = [Text(lead, "lead"), *_verdicts(comparison, events)]
    summary += [Text(caution, "caution") for caution in comparison["cautions"]]
    summary += _tables(comparison, [metric for contender in contenders.values() for metric in contender.metrics])
    if per_patient := comparison.get("per_patient"):
        summary.append(Text("By patient, where each has the highest of their risks:"))
        summary += _tables(per_patient, RANKING, "-by-patient")

    curves: list[Block] = [Text(f"Under {MIN_PATIENTS} patients have the rarer outcome. Curves would count them.")]
    if events >= MIN_PATIENTS:
        curves = list(outcome.figures(contenders))
    sections = [Section("", summary), Section("Curves", curves), Section("Who and what", [*_provenance(comparison)])]
    write_page(RunFolder(folder).report, title, sections, folder / "report")


def _pairs(comparison: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    return [(name, *pair) for name, others in comparison["differences"].items() for pair in others.items()]


def _verdicts(comparison: dict[str, Any], events: int) -> Iterator[Text]:
    if events < FOR_A_CLAIM:
        yield Text(f"Too few patients for any claim: under {FOR_A_CLAIM}, or so few with the rarer outcome.", "verdict")
        return
    for name, other, differences in _pairs(comparison)[:MOST_VERDICTS]:
        metric = next(iter(differences), "")
        if metric and (compared := differences[metric])["interval"]:
            verb = verb_for(metric, compared["interval"])
            yield Text(f"{name} {verb} {other}. The difference in {TITLES[metric]} is {signed(compared)}.", "verdict")


def _tables(comparison: dict[str, Any], scored: Iterable[str], suffix: str = "") -> Iterator[Table]:
    metrics = list(dict.fromkeys(scored))
    titles = [TITLES[metric] for metric in metrics]
    rows = [
        [name, *(with_interval(scores.get(metric), scores["intervals"].get(metric)) for metric in metrics)]
        for name, scores in comparison["scores"].items()
    ]
    caption = "Scores, with 95% intervals from 1,000 resamples of the patients."
    yield Table(f"scores{suffix}", caption, ["", *titles], rows)

    pairs = _pairs(comparison)
    shared = [metric for metric in metrics if any(metric in differences for _, _, differences in pairs)]
    paired = [
        [f"{name} − {other}", *(signed(differences[metric]) if metric in differences else None for metric in shared)]
        for name, other, differences in pairs
    ]
    caption = "Differences, with paired 95% intervals. They are not widened for the number of comparisons."
    yield Table(f"differences{suffix}", caption, ["", *(TITLES[metric] for metric in shared)], paired)


def _provenance(comparison: dict[str, Any]) -> Iterator[Table]:
    counts = [[f"held out by {name}", count] for name, count in comparison["held_out"].items()]
    counts += [[f"left out: {reason}", count] for reason, count in comparison["left_out"].items()]
    counts.append(["compared", comparison["n"]])
    yield Table("samples", "A sample that is left out counts under its first reason.", ["", "samples"], counts)
    sources = [[name, scores["source"]] for name, scores in comparison["scores"].items()]
    yield Table("sources", "", ["name", "what it is"], sources, words=2)
