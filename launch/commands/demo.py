from pathlib import Path
from typing import Annotated

from typer import Option

import chartfuse
from chartfuse.launch.commands.display import show, show_scores

EXAMPLE = "chartfuse demo --out runs/demo"


def command(out: Annotated[Path, Option(help="The folder for its files.")] = Path("runs/demo")) -> None:
    """Train a small pretrained LM on generated data."""
    show_scores(chartfuse.demo(out))
    show(f"Generated data is in {out / 'raw'}; the model, scores and report.html are in {out / 'run'}")
