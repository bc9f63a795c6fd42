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

EXAMPLE = "chartfuse recalibrate runs/mortality exports/our-hospital --out runs/mortality-here"


def command(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="The new run's folder.")],
    test: Annotated[float, Option(help="The share of the local patients that is scored. The rest calibrate.")] = 0.5,
    seed: Annotated[int, Option(help="Decides who is scored.")] = 0,
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Calibrate a saved model for a new site."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    columns = mapped_columns(mapped)
    metrics = predictor.recalibrate(
        paths, out, test=test, seed=seed, corpus=corpus, columns=columns, labels=labels, overwrite=overwrite
    )
    show_scores(metrics)
    show(f"The model, predictions, report.html and scores are in {out}")
