"""The page of `explain`."""

import io
from pathlib import Path

import numpy as np

from chartfuse.data.features.grid import Grid
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.launch.report import figures
from chartfuse.launch.report.page import Block, Figure, Passages, Section, Text, Tiles, write_page
from chartfuse.launch.scoring.explanation import Explanation

WARNING = "This page holds a patient's notes and measurements. Keep it as you keep the record itself."
LIMITS = "Attention and removals show what the model responds to, not what causes the outcome."
MOST_VARIABLES = 20


def write_explanation(path: Path, title: str, found: Explanation, spec: FeatureSpec, cautions: list[str]) -> None:
    amount = OUTCOMES[spec.target.kind].is_amount
    name = "Predicted amount" if amount else f"Probability of {found.subject}" if found.subject else "Predicted risk"
    scale, unit = (1, "") if amount else (100, " percentage points")
    tiles = [(name, f"{found.value:,.4g}" if amount else f"{found.value:.1%}", "calibrated as in the predictions")]
    if np.isfinite(gate := found.gates.get("static", [np.nan])[0]):
        tiles.append(("Static gate", f"{gate:.2f}", "0 shuts the second static modality out, and 1 lets it in"))
    blocks: list[Block] = [Text(WARNING, "caution"), Tiles(tiles), Text(LIMITS, "aside")]
    blocks += [Text(caution, "caution") for caution in cautions]
    if found.steps > 1:
        caption = "The stay up to the prediction time. Red is above the training patients' median, and blue below."
        blocks.append(Figure("timeline", caption, _timeline(found, spec), wide=True))
    changes = {"variable": found.variables, "note": {f"note {n}": note.change for n, note in enumerate(found.notes, 1)}}
    removals: list[Block] = []
    for what, each in changes.items():
        if largest := {
            key: each[key] * scale for key in sorted(each, key=lambda key: -abs(each[key]))[:MOST_VARIABLES]
        }:
            caption = (
                f"The change when each {what} is removed. A bar to the left means that it had raised the prediction."
            )
            removals.append(Figure(f"{what}s", caption, figures.bars(largest, f"Change{unit and ' in' + unit}")))
    notes = list[Block]()
    for number, note in enumerate(found.notes, 1):
        when = "static" if note.step is None else _when(note.step, spec.grid)
        attention = "" if note.attention is None else f"attention {note.attention:.0%}; "
        heading = f"Note {number}, {when}: {attention}without it, {note.change * scale:+.2f}{unit}"
        most = max(share for _, share in note.chunks)
        notes.append(
            Passages(heading, [(text.strip(), (share / most) ** 2, f"{share:.0%}") for text, share in note.chunks])
        )
    remark = Text(
        "The text as the model read it, shaded by attention. A note's is its share among the notes of its kind.",
        "aside",
    )
    write_page(
        path,
        title,
        [Section("", blocks), Section("Removals", removals), Section("Notes", [remark, *notes] * bool(notes))],
    )


def _when(step: int, grid: Grid) -> str:
    end = grid.edges[step + 1]
    if grid.wide_windows:
        return f"by {(grid.edges[-1] - end) / 3600:g} hours before the prediction"
    return f"by hour {end / 3600:g}"


def _timeline(found: Explanation, spec: FeatureSpec) -> str:
    hours, end = spec.grid.step_seconds / 3600, found.steps * spec.grid.step_seconds / 3600
    names = sorted(found.measured, key=lambda name: -abs(found.variables[name]))[:MOST_VARIABLES]
    by_window = {"attention": found.windows, "gate": found.gates.get("temporal")}
    panels = {name: values for name, values in by_window.items() if values}
    heights = [0.22 * len(names)] * bool(names) + [0.5] * bool(found.notes) + [0.8] * len(panels) or [1]
    with figures.drawing(svg := io.StringIO(), (9.5, sum(heights) + 1)) as figure:
        rows = list(figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0])
        rows[-1].set(xlabel="Hours", xlim=(-end / 50, end))
        if spec.grid.wide_windows:  # steps are drawn equally wide, and the ticks say how long they are
            starts = np.arange(0, spec.grid.steps + 1, spec.grid.window_steps)
            before = (spec.grid.edges[-1] - spec.grid.edges[starts]) / 3600
            rows[-1].set_xticks(starts * hours, [f"{own:,.0f}" for own in before])
            rows[-1].set(xlabel="Hours before the prediction")
        if names:
            axes, values = rows.pop(0), np.array([found.measured[name] for name in names])
            places, steps = np.nonzero(~np.isnan(values))
            axes.scatter(
                (steps + 0.5) * hours, places, c=values[places, steps], marker="s", cmap="coolwarm", vmin=-3, vmax=3
            )
            axes.set_yticks(range(len(names)), [figures.short(name, 30) for name in names])
            axes.set(ylim=(len(names) - 0.5, -0.5))
        if found.notes:
            axes = rows.pop(0)
            for number, note in enumerate(found.notes, 1):
                at = 0 if note.step is None else (note.step + 0.5) * hours
                axes.text(
                    at,
                    0.5,
                    number,
                    ha="center",
                    va="center",
                    bbox={"boxstyle": "round", "fc": "#fdf3e9", "ec": figures.ORANGE},
                )
            axes.set_yticks([0.5], ["notes"])
            axes.set(ylim=(0, 1))
        width = spec.grid.window_steps * hours
        for axes, (name, shares) in zip(rows, panels.items(), strict=False):
            axes.bar(np.arange(len(shares)) * width, shares, width * 0.96, align="edge", color=figures.BLUE)
            axes.set_ylabel(f"window's\n{name}", rotation=0, ha="right", va="center")
    return svg.getvalue()
