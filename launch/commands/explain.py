from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import chartfuse
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import (
    Labels,
    Mapped,
    MovedLM,
    OtherCorpus,
    Overwrite,
    Run,
    Trust,
    mapped_columns,
)

EXAMPLE = "chartfuse explain runs/emr 100042 --at 48h --out stay.html"


def command(
    run: Run,
    record: Annotated[str, Argument(metavar="ID", help="A stay's or case's id.")],
    out: Annotated[Path, Option(help="An .html file. It will hold the patient's text.")],
    at: Annotated[str | None, Option(help="Which prediction time. [default: the first]")] = None,
    outcome: Annotated[
        str | None, Option(help="Which class, label or horizon. [default: the likeliest, or the first horizon]")
    ] = None,
    data: Annotated[list[Path] | None, Option(help="Raw files or a store. [default: the run's store]")] = None,
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Explain one prediction: the main reasons, the passages that mattered, and the measurements."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    predictor.explain(
        record,
        out,
        at=at,
        outcome=outcome,
        paths=data,
        corpus=corpus,
        columns=mapped_columns(mapped),
        labels=labels,
        overwrite=overwrite,
    )
    show(f"Wrote {out}. It holds a patient's notes and measurements.")
