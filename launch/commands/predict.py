from pathlib import Path
from typing import Annotated

from typer import Option

import chartfuse
from chartfuse.launch.commands.display import show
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

EXAMPLE = "chartfuse predict runs/neiss neiss2024.xlsx --out predictions.csv"


def command(
    run: Run,
    paths: Paths,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    meds: Annotated[bool, Option("--meds", help="Write MEDS's prediction columns.")] = False,
    embeddings: Annotated[bool, Option("--embeddings", help="Add each patient's vector.")] = False,
    corpus: OtherCorpus = None,
    mapped: Mapped = None,
    labels: Labels = None,
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Predict every case in raw files or a store."""
    predictor = chartfuse.load(run, lm=lm, trust_remote_code=trust_remote_code)
    predictions = predictor.predict(
        paths,
        out,
        corpus=corpus,
        columns=mapped_columns(mapped),
        labels=labels,
        meds=meds,
        embeddings=embeddings,
        overwrite=overwrite,
    )
    show(f"Wrote {len(predictions):,} predictions to {out}")
