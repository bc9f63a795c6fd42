"""`report.html`, for `train` and `evaluate` alike."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import first_line
from chartfuse.launch.report import figures
from chartfuse.launch.report.alerts import alerts
from chartfuse.launch.report.cohort import cohort
from chartfuse.launch.report.estimates import estimates
from chartfuse.launch.report.evidence import Evidence
from chartfuse.launch.report.groups import is_small
from chartfuse.launch.report.new_site import before_and_after, new_site
from chartfuse.launch.report.page import Block, Figure, Section, Table, Text, write_page
from chartfuse.launch.report.performance import calibration_metrics, performance, survey_weighted
from chartfuse.launch.report.provenance import provenance
from chartfuse.launch.report.summary import summary
from chartfuse.launch.report.thresholds import operating_points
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
    leaks = [f"Possible leak. {finding.check}: {finding.result}." for finding in evidence.findings if finding.alarm]
    cautions = list(dict.fromkeys([*evidence.metrics.get("cautions", []), *leaks]))
    added_metrics = estimates(evidence) | calibration_metrics(evidence) | operating_points(evidence)
    added_metrics |= before_and_after(evidence) | survey_weighted(evidence) | {"cautions": cautions}

    sections = [
        summary(evidence, added_metrics),
        new_site(evidence, added_metrics),
        cohort(evidence),
        Section("Shifts", evidence.shifts),
        performance(evidence, added_metrics),
        alerts(evidence),
        _audit(evidence),
        _importance(evidence),
        *provenance(evidence),
    ]
    write_page(folder / REPORT, title, sections, folder / "report")

    if evidence.findings:
        added_metrics["audit"] = [asdict(finding) for finding in evidence.findings]
    return added_metrics


def _audit(evidence: Evidence) -> Section:
    rows = [[finding.check, "ALARM" if finding.alarm else "clear", finding.result] for finding in evidence.findings]
    return Section("Leakage audit", [Table("audit", "", ["check", "verdict", "result"], rows, 3)] if rows else [])


def _importance(evidence: Evidence) -> Section:
    people = evidence.explained()
    if is_small(people) or not evidence.outcome.varies(people):
        return Section("What the model uses")

    remark = f"On a random {people.height:,} of the {evidence.split} samples, without training again. "
    if evidence.spec.needs.words:
        remark += "Hybrid fusion also reads the static fields as words, which stay in the text."
    blocks: list[Block] = [Text(remark, "aside"), _modality_ablation(evidence), *_variable_importance(evidence)]
    return Section("What the model uses", blocks)


def _modality_ablation(evidence: Evidence) -> Table:
    def headline(without: str = "") -> Any:
        return score(evidence.explained(without), evidence.target)[evidence.headline]

    whole = headline()
    rows: list[list[Any]] = [["nothing", whole, None]]
    for modality in evidence.modalities:
        ablated = headline(modality)
        change = None if whole is None else ablated - whole
        rows.append([modality.replace("_", " "), ablated, change])
    header = ["without", TITLES[evidence.headline], "change"]
    return Table("modalities", "The score with one modality hidden.", header, rows)


def _variable_importance(evidence: Evidence) -> list[Block]:
    rises = sorted(evidence.loss_rises().items(), key=lambda pair: -pair[1])
    if not rises:
        return []

    rows = [[name, f"{rise:.5f}"] for name, rise in rises]
    caption = "The most important variables: the rise in the loss when each is taken from another sample."
    if any(len(fit.importance.measured) < len(fit.importance.exchanged) for fit in evidence.fits):
        caption += " Only those that move the predictions most were measured."
    return [
        Figure("variables", caption, figures.bars(dict(rises[:VARIABLES_DRAWN]), "Rise in loss")),
        Table("variables", caption, ["variable", "rise in loss"], rows, shown=False),
    ]
