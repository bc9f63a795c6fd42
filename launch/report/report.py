"""`report.html`, for `train` and `evaluate` alike."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import first_line
from chartfuse.data.base.ragged import Array
from chartfuse.launch.report import figures
from chartfuse.launch.report.cohort import cohort
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import is_small
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text, write_page
from chartfuse.launch.report.performance import performance, survey_weighted
from chartfuse.launch.report.provenance import provenance
from chartfuse.launch.report.summary import estimates, summary
from chartfuse.launch.scoring.metrics import TITLES
from chartfuse.launch.scoring.predictions import score

REPORT = "report.html"
VARIABLES_DRAWN = 15


def try_report(folder: Path, title: str, gather: Callable[[], Evidence]) -> dict[str, Any]:
    """Write the report, and return what it adds to the scores. A failure costs neither the model nor its scores."""
    try:
        return write_report(folder, title, gather())
    except Exception as error:
        say(f"The report could not be made ({type(error).__name__}: {first_line(error)}). The other outputs are whole.")
        return {"report_error": first_line(error)}


def write_report(folder: Path, title: str, evidence: Evidence) -> dict[str, Any]:
    leaks = [f"Possible leak. {one.check}: {one.result}." for one in evidence.findings if one.alarm]
    cautions = list(dict.fromkeys([*evidence.metrics.get("cautions", []), *leaks]))
    found = estimates(evidence) | survey_weighted(evidence) | {"cautions": cautions}
    first = [
        summary(evidence, found),
        cohort(evidence),
        Section("Shifts", evidence.shifts),
        performance(evidence, found),
    ]
    write_page(
        folder / REPORT,
        title,
        [*first, _audit(evidence), _importance(evidence), *provenance(evidence)],
        folder / "report",
    )
    return found | ({"audit": [asdict(one) for one in evidence.findings]} if evidence.findings else {})


def _audit(evidence: Evidence) -> Section:
    rows = [[one.check, "ALARM" if one.alarm else "clear", one.result] for one in evidence.findings]
    return Section("Leakage audit", [Table("audit", "", ["check", "verdict", "result"], rows, 3)] if rows else [])


def _importance(evidence: Evidence) -> Section:
    importance, name, target = evidence.importance, evidence.headline, evidence.target
    people = evidence.people[evidence.people["row"].search_sorted(importance.rows)]
    if is_small(people) or people["label"].n_unique() < 2:
        return Section("What the model uses")

    def headline(outputs: Array) -> Any:
        return score(evidence.predicted(people, outputs, evidence.info.calibration), target)[name]

    def loss(outputs: Array) -> float:
        return evidence.scoring.learner.mean_loss(outputs, evidence.labels)

    whole, scores = (
        headline(importance.whole),
        {key.replace("_", " "): headline(own) for key, own in importance.without.items()},
    )
    rows = [
        ["nothing", whole, None],
        *([key, own, None if whole is None else own - whole] for key, own in scores.items()),
    ]
    remark = f"On a random {len(importance.rows):,} of the {evidence.split} samples, without training again. "
    remark += "Hybrid fusion also reads the static fields as words, which stay in the text." * evidence.spec.needs.words
    blocks: list[Block] = [
        Text(remark, "aside"),
        Table("modalities", "The score with one modality hidden.", ["without", TITLES[name], "change"], rows),
    ]
    if rises := sorted(
        ((key, loss(own) - loss(importance.whole)) for key, own in importance.exchanged.items()),
        key=lambda pair: -pair[1],
    ):
        caption = "The most important variables: the rise in the loss when each is taken from another sample."
        blocks.append(Figure("variables", caption, figures.bars(dict(rises[:VARIABLES_DRAWN]), "Rise in loss")))
        blocks.append(
            Table("variables", caption, ["variable", "rise in loss"], [[k, f"{x:.5f}"] for k, x in rises], shown=False)
        )
    return Section("What the model uses", blocks)
