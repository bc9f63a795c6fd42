from pathlib import Path
from typing import Annotated

from typer import Option

import chartfuse
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import Overrides, Overwrite, RecipeName
from chartfuse.launch.recipe import load_recipe

EXAMPLE = "chartfuse glossary adapt-notes store=stores/emr --out terms.txt"


def command(
    recipe: RecipeName,
    out: Annotated[Path, Option(help="A new text file.")],
    overrides: Overrides = None,
    size: Annotated[int, Option(help="The most terms to propose.")] = 500,
    overwrite: Overwrite = False,
) -> None:
    """Propose terms for text.glossary, from the training notes."""
    resolved = load_recipe(recipe, overrides or [])
    glossary = chartfuse.glossary(resolved, out=out, size=size, overwrite=overwrite)
    before = glossary.tokens_before
    after = glossary.tokens_after
    show(f"Wrote {len(glossary.terms):,} terms to {out}. Read them before you use them.")
    show(f"They take validation notes from {before:,} tokens to {after:,}: {1 - after / max(before, 1):.1%} fewer.")
