"""A page is sections of text, tables and figures. All of its text is escaped, and it loads and runs nothing."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import polars as pl

from chartfuse.data.base.outputs import new_folder, write_text
from chartfuse.data.tables.writer import write_table


@dataclass(frozen=True)
class Text:
    text: str
    style: str = ""
    """`lead`, `verdict`, `caution`, `aside` or `code`."""


@dataclass(frozen=True)
class Tiles:
    tiles: list[tuple[str, str, str]]
    """Each has a name, a value, and a line below it."""


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    words: int = 1
    """How many columns, from the left, hold words rather than numbers."""
    shown: bool = True
    """If not, it is only saved as CSV."""

    @property
    def cells(self) -> list[list[str]]:
        return [[cell(value) for value in row] for row in self.rows]


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    svg: str
    wide: bool = False

    @property
    def address(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


Block = Text | Tiles | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


def write_page(path: Path, title: str, sections: list[Section], parts: Path | None = None) -> None:
    """The folder `parts` also gets each figure as SVG and each table as CSV."""
    filled = [section for section in sections if section.blocks]
    page = render("page.html", title=title, sections=filled, kind=lambda block: type(block).__name__)
    if parts:
        _write_parts(parts, sections)
    write_text(path, page)


def render(template: str, **context: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chartfuse.launch.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(context)


def _write_parts(folder: Path, sections: list[Section]) -> None:
    blocks = [block for section in sections for block in section.blocks]
    with new_folder(folder) as scratch:
        for block in blocks:
            if isinstance(block, Figure):
                (scratch / f"{block.name}.svg").write_text(block.svg, encoding="utf-8")
            elif isinstance(block, Table):
                lines = pl.DataFrame([list(block.header), *block.cells], orient="row")
                write_table(lines, scratch / f"{block.name}.csv", header=False)


def cell(value: Any, decimals: int = 3) -> str:
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:,.{decimals}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "–" if value is None else str(value)


def amount(value: float, digits: int = 4) -> str:
    """To so many significant digits, but with all those before the point."""
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")


def with_interval(value: float | None, interval: Sequence[float] | None, decimals: int = 3) -> str:
    if not interval or value is None:
        return cell(value, decimals)
    return f"{cell(value, decimals)} ({cell(interval[0], decimals)} to {cell(interval[1], decimals)})"
