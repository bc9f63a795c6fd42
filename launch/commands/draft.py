from pathlib import Path
from typing import Annotated

from typer import Argument

import chartfuse
from chartfuse.launch.commands.display import show

EXAMPLE = "chartfuse draft emr export/ > export/mapping.yaml"


def command(
    corpus: Annotated[str, Argument(help="emr, mimic3 or mimic4.")],
    folder: Annotated[Path | None, Argument(help="The export's folder.")] = None,
) -> None:
    """Print YAML to edit: a mapping for an export, or MIMIC's variables."""
    show(chartfuse.draft(corpus, folder).rstrip())
