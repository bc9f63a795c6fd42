from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import chartfuse
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import MovedLM, Overwrite, Trust

EXAMPLE = "chartfuse merge runs/adapted --out models/clinical-lm"


def command(
    run: Annotated[Path, Argument(help="An `adapt` run's folder, or an adapter's.")],
    out: Annotated[Path, Option(help="A new folder.")],
    overwrite: Overwrite = False,
    lm: MovedLM = None,
    trust_remote_code: Trust = False,
) -> None:
    """Fold an adapter into its LM, as a plain Transformers folder."""
    chartfuse.merge(run, out, lm=lm, trust_remote_code=trust_remote_code, overwrite=overwrite)
    show(f"The merged LM is in {out}")
