from pathlib import Path
from typing import Annotated

from typer import Option

import chartfuse
from chartfuse.launch.commands.display import show, show_scores
from chartfuse.launch.commands.options import (
    Labels,
    Mapped,
    MovedLM,
    OtherCorpus,
    Overwrite,
    Paths,
    Run,
    Trust,
    mapped_columns,
)

EXAMPLE = "chartfuse evaluate runs/neiss neiss2024.xlsx --out runs/neiss-on-2024"


def command(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A new folder.")],
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Score a saved model on other data."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    columns = mapped_columns(mapped)
    metrics = predictor.evaluate(paths, out, corpus=corpus, columns=columns, labels=labels, overwrite=overwrite)
    show_scores(metrics)
    show(f"The predictions, scores and report.html are in {out}")
