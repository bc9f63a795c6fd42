"""A sweep file, and the trials that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from chartfuse.data.base.documents import Settings, Several, read_yaml
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.launch.recipe import Override, RecipeName, as_settings, find_shipped, flatten

REPEATED = ("split.seed", "seed")
CASE = "case"


class Range(Settings):
    low: float
    high: float
    log: bool = False
    """Draw evenly on a logarithmic scale."""
    whole: bool = False
    """Draw whole numbers."""

    @model_validator(mode="after")
    def _can_be_drawn_from(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above zero on a logarithmic scale")
        return self


class Plan(Settings):
    recipe: str
    """A shipped recipe, or a YAML file from the sweep file's folder."""
    settings: dict[str, Any] = {}  # noqa: RUF012
    """Replace the recipe's in every trial. `KEY=VALUE` on the command line adds to them."""
    grid: dict[str, Several[Any]] = {}  # noqa: RUF012
    """Values to try in every combination. `seed` and `split.seed` repeat each candidate."""
    cases: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Named sets of settings, each of which is a candidate. They take the place of those under `settings`."""
    only: Several[str] | None = None
    """Run only these cases."""
    search: dict[str, Range | list[Any]] = {}  # noqa: RUF012
    """Values to draw: a list of choices, or `{low, high, log, whole}`."""
    method: Literal["random", "tpe"] = "tpe"
    """How the search draws."""
    candidates: int = Field(default=20, ge=1)
    """How many the search draws."""
    prune: bool = False
    """End a trial whose best validation score so far is below the median of the finished trials' at that point."""
    metric: str | None = None
    """The validation score that chooses the best candidate. By default top1, auroc, mae or bits_per_byte."""
    adapt: str | None = None
    """A recipe for `adapt`. It runs once for each split seed, and that seed's trials start from its adapter,
    but for a case that sets `text.adapter`."""
    adapt_settings: dict[str, Any] = {}  # noqa: RUF012
    """Replace that recipe's. The store, the split and the LM are always the trials'."""
    parallel: int | None = Field(default=None, ge=1)
    """On SLURM, the most trials that run at once. By default, all of a grid and 4 of a search."""

    @model_validator(mode="after")
    def _varies_one_way(self) -> Self:
        if self.search and self.grid.keys() - set(REPEATED):
            raise ValueError("beside a search, the grid may hold only seed and split.seed")
        if self.search and self.cases:
            raise ValueError("a search has no cases. Put the choices under search")
        if unknown := next((name for name in self.only or () if name not in self.cases), None):
            raise ValueError(f"only names {unknown}, which is no case. {nearest(unknown, self.cases)}")
        if both := {key for case in self.cases.values() for key, _ in flatten(case)} & {"out", *self.grid}:
            raise ValueError(f"{min(both)} cannot be set by a case")
        if stray := self.search.keys() & set(REPEATED):
            raise ValueError(f"searching for the best {min(stray)} only fits noise. Put it under grid")

        for key, values in (self.grid | self.search).items():
            if not values:
                raise ValueError(f"{key} has no values")
        for key, values in self.grid.items():
            if any(values.count(value) > 1 for value in values):
                raise ValueError(f"the grid has a value of {key} twice")

        varied = self.grid.keys() | self.search.keys()
        if both := varied & self.settings.keys():
            raise ValueError(f"{min(both)} is both set and varied")
        if "out" in varied or not self.settings.get("out"):
            raise ValueError("set out=FOLDER to say where the sweep goes")
        return self

    @property
    def folder(self) -> Path:
        return Path(self.settings["out"]).expanduser().resolve()

    @property
    def cells(self) -> list[dict[str, Any]]:
        """The candidates of a grid."""
        cases = {CASE: self.only or list(self.cases)} if self.cases else {}
        return _combinations(cases | {key: values for key, values in self.grid.items() if key not in REPEATED})

    def settings_of(self, candidate: dict[str, Any]) -> dict[str, Any]:
        case = self.cases.get(candidate.get(CASE, ""), {})
        varied = {key: value for key, value in candidate.items() if key != CASE}
        return as_settings([case, varied])

    @property
    def trials(self) -> list[Trial]:
        repeats = _combinations({key: self.grid[key] for key in REPEATED if key in self.grid})
        candidate_count = self.candidates if self.search else len(self.cells)
        pairs = product(range(candidate_count), repeats)
        return [
            Trial(number, candidate, repeat, self.folder / f"trial-{number:03}")
            for number, (candidate, repeat) in enumerate(pairs)
        ]


@dataclass(frozen=True)
class Trial:
    number: int
    candidate: int
    repeat: dict[str, Any]
    folder: Path


def load_plan(name: RecipeName, overrides: Sequence[Override]) -> Plan:
    """An override that names a key of the sweep file replaces it; any other is a setting for every trial."""
    path = find_shipped(name, "sweep")
    content = read_yaml(path)
    for key in ("recipe", "adapt"):
        if isinstance(content.get(key), str) and (beside := path.parent / content[key]).is_file():
            content[key] = str(beside)

    given = as_settings(overrides)
    for key in ("settings", "adapt_settings", "grid", "search"):
        section = given.pop(key, content.get(key)) or {}
        if not isinstance(section, dict):
            raise InputError(f"{name}: {key} must hold `key: value` lines.")
        content[key] = dict(flatten(section)) if key.endswith("settings") else section

    for key, value in given.items():
        section, _, rest = key.partition(".")
        if section not in Plan.model_fields:
            content["settings"][key] = value
        elif rest and isinstance(content.get(section), dict):
            content[section][rest] = value
        else:
            content[key] = value
    return Plan.parse(content, name)


def _combinations(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
