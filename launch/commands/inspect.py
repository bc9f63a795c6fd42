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
    inspection = chartfuse.inspect(resolved, record=record)
    if as_json:
        show(json.dumps(inspection, indent=2, ensure_ascii=False))
    else:
        _show(inspection)


def _show(inspection: Mapping[str, Any]) -> None:
    if "id" in inspection:
        show(dump_yaml(inspection))
        return
    show_counts(dropped=inspection["dropped"], store={"stays": inspection["stays"]}, excluded=inspection["excluded"])

    rows = {name: inspection[name] for name in ("samples", "patients", "tokens") if name in inspection}
    for name, counts in inspection.get("classes", {}).items():
        rows[f"{name} {inspection['class_names'].get(name, '')}"] = counts
    show_table(["", *inspection["samples"]], ([name, *counts.values()] for name, counts in rows.items()))

    if inspection.get("audit"):
        checks = (
            [finding["check"], "ALARM" if finding["alarm"] else "clear", finding["result"]]
            for finding in inspection["audit"]
        )
        show_table(["leakage audit", "", ""], checks)
    tell(inspection.get("cautions", ()))
