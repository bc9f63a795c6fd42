"""Figures as SVG whose text stays text, so that the reader's own fonts draw Chinese."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from chartfuse.data.base.ragged import Array

BLUE = "#1f5fa8"
ORANGE = "#d9730d"
GREY = "#7a8594"
COLOURS = (BLUE, ORANGE, "#1b8a6b", "#b0508f", "#56b4e9", "#8a6d1b", "#1b2430")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "chartfuse",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
LINE_AXES = (0.2, 0.125, 0.77, 0.835)
"""Left, bottom, width and height. The left margin has room for the longest tick labels."""
Line = tuple[Any, Any]


@contextmanager
def drawing(svg: io.StringIO, size: tuple[float, float] = (5, 3.6), fitted: bool = True) -> Iterator[Any]:
    """Yields a figure, which is then written to `svg`. To have its margins `fitted`, it is drawn twice."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure(size, layout="constrained" if fitted else None)
        yield figure
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def lines(
    curves: Mapping[str, Line],
    x: str,
    y: str,
    guides: Mapping[str, Line] | None = None,
    marker: str = "",
    band: Array | None = None,
    **limits: Any,
) -> str:
    """`band` has four rows: x, a smooth curve, and the ends of its interval. Points are then not joined."""
    with drawing(svg := io.StringIO(), fitted=False) as figure:
        axes = figure.add_axes(LINE_AXES)
        for (name, guide), dashes in zip((guides or {}).items(), ("--", ":"), strict=False):
            axes.plot(*guide, dashes, color=GREY, linewidth=1, label=name)
        for order, ((name, curve), colour) in enumerate(zip(curves.items(), cycle(COLOURS))):
            style = "-" if band is None else "none"
            layer = 2 + len(curves) - order
            axes.plot(*curve, ls=style, color=colour, marker=marker, markersize=4, label=name, zorder=layer)
        if band is not None:
            axes.plot(band[0], band[1], color=BLUE, linewidth=1)
            axes.fill_between(band[0], band[2], band[3], color=BLUE, alpha=0.15, linewidth=0, label="95% band")
        axes.set(xlabel=x, ylabel=y, **limits)
        if len(curves) + len(guides or ()) > 1:
            handles = [*axes.lines, *axes.collections]  # a name may begin with _, which would otherwise hide it
            named = [handle for handle in handles if not handle.get_label().startswith("_child")]
            axes.legend(named, [short(handle.get_label(), 44) for handle in named])
    return svg.getvalue()


def bars(values: Mapping[str, float], x: str, spreads: Sequence[float] | None = None, dots: bool = False) -> str:
    with drawing(svg := io.StringIO(), (9 if dots else 5, 0.9 + 0.24 * len(values))) as figure:
        axes = figure.subplots()
        places = range(len(values))
        if dots:
            axes.errorbar(list(values.values()), places, xerr=spreads, fmt="o", color=BLUE)
        else:
            colours = [BLUE if value >= 0 else ORANGE for value in values.values()]
            axes.barh(places, list(values.values()), color=colours)
        axes.set_yticks(places, [short(name, 70 if dots else 30) for name in values])
        axes.set(xlabel=x, ylim=(len(values) - 0.4, -0.6))
    return svg.getvalue()


def confusion(shares: Array, names: Sequence[str]) -> str:
    with drawing(svg := io.StringIO(), (8, 7)) as figure:
        axes = figure.subplots()
        names = [short(name, 24) for name in names]
        figure.colorbar(axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1), label="Share of the true class")
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90)
        axes.set_yticks(np.arange(len(names)) + 0.5, names)
        axes.set(xlabel="Predicted", ylabel="True", ylim=(len(names), 0))
    return svg.getvalue()


def flow(stages: Sequence[tuple[str, Sequence[str]]], ends: Sequence[str]) -> str:
    """Each stage's box, with what is left out before the next one beside the arrow, and then the boxes at the end."""
    wrapped = [
        [line for loss in losses for line in textwrap.wrap(loss, 88, subsequent_indent="    ")] for _, losses in stages
    ]
    tops = np.cumsum([0, *(len(losses) + 4 for losses in wrapped)])
    with drawing(svg := io.StringIO(), (9.5, 0.165 * (tops[-1] + 5)), fitted=False) as figure:
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set(xlim=(0, 1), ylim=(tops[-1] + 3, -2))
        axes.axis("off")

        arrow = {"arrowstyle": "->", "color": GREY}
        box = {"ha": "center", "va": "center", "bbox": {"boxstyle": "round,pad=0.5", "fc": "#eef4fb", "ec": BLUE}}
        for (name, _), losses, top, bottom in zip(stages, wrapped, tops, tops[1:], strict=False):
            axes.text(0.16, top, name, **box)
            axes.annotate("", (0.16, bottom - 1.3), (0.16, top + 1), arrowprops=arrow)
            axes.text(0.19, (top + bottom) / 2, "\n".join(losses), va="center", color="#55606e", linespacing=1.25)
        for place, name in zip((0.16, 0.45, 0.74), ends, strict=False):
            axes.text(place, tops[-1] + 0.4, name, **box)
            axes.annotate("", (place, tops[-1] - 1.3), (0.16, tops[-2] + 1), arrowprops=arrow)
    return svg.getvalue()


def short(name: str, most: int) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"
