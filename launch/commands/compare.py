from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import chartfuse
from chartfuse.launch.commands.display import show, show_counts, show_table
from chartfuse.launch.commands.options import Overwrite

EXAMPLE = "chartfuse compare runs/triage --score visits.csv:triage_level:worse=low --out runs/against-triage"
SCORE_HELP = (
    "A score made elsewhere. After it may come :id=COLUMN, :where=COLUMN=VALUE, :missing=VALUE, :worse=low, "
    ":probability=false, :name=NAME and :encoding=NAME. May be repeated."
)


def command(
    runs: Annotated[list[Path], Argument(help="Finished runs, or folders that `evaluate` wrote.")],
    out: Annotated[Path, Option(help="A new folder.")],
    score: Annotated[list[str] | None, Option(metavar="FILE:COLUMN", help=SCORE_HELP)] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare runs and scores on the patients that all of them held out."""
    comparison = chartfuse.compare(runs, out, scores=score or [], overwrite=overwrite)
    show_counts(samples={"compared": comparison["n"]}, **{"left out": comparison["left_out"]})
    header = ["first", "second", "score", "of the first", "of the second", "difference", "95%"]
    if per_patient := comparison.get("per_patient"):
        show("By each patient's highest risk:")
        show_table(header, _rows(per_patient))
        show("By prediction, at all the times together:")
    show_table(header, _rows(comparison))
    show(f"comparison.json and report.html are in {out}")


def _rows(comparison: dict[str, Any]) -> Iterator[list[object]]:
    scores = comparison["scores"]
    for name, others in comparison["differences"].items():
        for other, differences in others.items():
            for metric, compared in differences.items():
                ends = compared["interval"] and "{:+.4f} to {:+.4f}".format(*compared["interval"])
                yield [name, other, metric, scores[name][metric], scores[other][metric], compared["difference"], ends]
