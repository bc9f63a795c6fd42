"""Prints docs/settings.md from the settings classes: `make docs` saves it."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from chartfuse.data.base.documents import Settings, section_of
from chartfuse.data.corpora.emr.mapping import ExportMapping
from chartfuse.launch.cluster.site import Site
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.sweeps.plan import Plan

PAGES = {"Recipe": Recipe, "EMR mapping": ExportMapping, "Site file": Site, "Sweep file": Plan}
OPENING = """\
# Settings

A recipe has three layers: these defaults, one YAML file, and `KEY=VALUE` overrides. Write a list as `[a, b]`, and no
value as `null`. An unknown key is an error that suggests the nearest. `make docs` generates this page.
"""


def choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def rows(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if (section := section_of(field.annotation)) and not field.description:
            yield from rows(section, f"{prefix}{name}.")
            continue
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`".replace('"', "")
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        if options := choices(field.annotation):
            meaning += f" Values: {', '.join(f'`{option}`' for option in options)}."
        yield f"| `{prefix}{name}` | {default} | {meaning} |"


print(OPENING, end="")
for title, settings in PAGES.items():
    print(f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|", *rows(settings), sep="\n")
