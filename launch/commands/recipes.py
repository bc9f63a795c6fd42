from typing import Annotated

from typer import Argument

import chartfuse
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.launch.commands.display import show, show_table
from chartfuse.launch.recipe import SHIPPED

EXAMPLE = "chartfuse recipes neiss-hybrid > mine.yaml"


def command(name: Annotated[str | None, Argument(help="A recipe, sweep or Accelerate file to print.")] = None) -> None:
    """List the shipped recipes, sweeps and Accelerate files, or print one to copy."""
    shipped = {kind: chartfuse.recipes(kind) for kind in SHIPPED}
    texts = {name: text for files in shipped.values() for name, text in files.items()}
    if name and name not in texts:
        raise InputError(f"Nothing named {name} is shipped. {nearest(name, texts)}")
    if name:
        show(texts[name].rstrip())
        return
    for kind, files in shipped.items():
        rows = [(name, text.splitlines()[0].lstrip("# ")) for name, text in files.items()]
        show_table([kind, "what it does"], rows)
