"""What a user says of a score that was made elsewhere."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import field_validator

from chartfuse.data.base.documents import Settings, Several
from chartfuse.data.base.errors import InputError

ROW_NUMBERS = "row"
_OPTION = re.compile(r":(\w+)=")


class ScoreSpec(Settings):
    file: Path
    column: str
    id: str | None = None
    """The column that names the stay, or `row` for the rows' numbers."""
    where: Several[str] = []  # noqa: RUF012
    """Read only the rows with each `COLUMN=VALUE`."""
    missing: Several[str] = []  # noqa: RUF012
    """The values that mean unscored. `none` says that every value is a score."""
    worse: Literal["high", "low"] | None = None
    probability: bool | None = None
    name: str | None = None
    encoding: str | None = None

    @field_validator("where")
    @classmethod
    def _are_conditions(cls, conditions: list[str]) -> list[str]:
        if not all("=" in condition for condition in conditions):
            raise ValueError("write it as where=COLUMN=VALUE")
        return conditions

    @classmethod
    def of(cls, score: str | Mapping[str, Any]) -> Self:
        """From `FILE:COLUMN`, with any `:KEY=VALUE` after it, or from a dict of these."""
        if isinstance(score, Mapping):
            return cls.parse(dict(score), "A score")
        source, *words = _OPTION.split(score)
        options: dict[str, Any] = {}
        for key, value in zip(words[::2], words[1::2], strict=True):
            options[key] = [*options.get(key, []), value] if key in ("where", "missing") else value

        colons = [place for place, letter in enumerate(source) if letter == ":"]
        if not colons or source.endswith(":"):
            raise InputError(f"--score {score}: write FILE:COLUMN, such as apache.csv:predicted_mortality.")
        colon = next((place for place in colons if Path(source[:place]).expanduser().is_file()), colons[-1])
        return cls.parse(options | {"file": source[:colon], "column": source[colon + 1 :]}, f"--score {score}")

    @property
    def conditions(self) -> dict[str, str]:
        return dict(condition.split("=", 1) for condition in self.where)

    @property
    def title(self) -> str:
        if self.name:
            return self.name
        return f"{self.column} ({', '.join(self.conditions.values())})" if self.where else self.column

    def __str__(self) -> str:
        return f"{self.file}, column {self.column}"
