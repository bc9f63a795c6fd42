import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

import chartfuse
from chartfuse.data.base.cautions import tell
from chartfuse.data.base.documents import dump_yaml
from chartfuse.launch.commands.display import show, show_counts, show_table
from chartfuse.launch.commands.options import (
    Overrides,
    RecipeName,
)
from chartfuse.launch.recipe import load_recipe

EXAMPLE = "chartfuse inspect neiss-hybrid store=stores/neiss --record 220110545"


def command(
    recipe: RecipeName,
    overrides: Overrides = None,
    record: Annotated[str | None, Option(help="A case's or stay's id.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the cohort, or exactly what the model sees of one record."""
    resolved = load_recipe(recipe, overrides or [])
    found = chartfuse.inspect(resolved, record=record)
    if as_json:
        show(json.dumps(found, indent=2, ensure_ascii=False))
    else:
        _show(found)


def _show(found: Mapping[str, Any]) -> None:
    if "id" in found:
        show(dump_yaml(found))
        return
    show_counts(dropped=found["dropped"], store={"stays": found["stays"]}, excluded=found["excluded"])
    rows = {name: found[name] for name in ("samples", "patients", "tokens") if name in found}
    rows |= {
        f"{name} {found['class_names'].get(name, '')}": counts for name, counts in found.get("classes", {}).items()
    }
    show_table(["", *found["samples"]], ([name, *counts.values()] for name, counts in rows.items()))
    if found.get("audit"):
        checks = ([one["check"], "ALARM" if one["alarm"] else "clear", one["result"]] for one in found["audit"])
        show_table(["leakage audit", "", ""], checks)
    tell(found.get("cautions", ()))
