"""The page of `explain`."""

import io
from pathlib import Path
from typing import Any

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


def write_explanation(path: Path, title: str, explanation: Explanation, spec: FeatureSpec, cautions: list[str]) -> None:
    is_amount = OUTCOMES[spec.target.kind].is_amount
    blocks: list[Block] = [Text(WARNING, "caution"), _tiles(explanation, is_amount), Text(LIMITS, "aside")]
    blocks += [Text(caution, "caution") for caution in cautions]
    if explanation.steps > 1:
        caption = "The stay up to the prediction time. Red is above the training patients' median, and blue below."
        blocks.append(Figure("timeline", caption, _timeline(explanation, spec), wide=True))

    scale = 1 if is_amount else 100
    unit = "" if is_amount else " percentage points"
    sections = [
        Section("", blocks),
        Section("Removals", _removals(explanation, scale, unit)),
        Section("Notes", _notes(explanation, spec.grid, scale, unit)),
    ]
    write_page(path, title, sections)


def _tiles(explanation: Explanation, is_amount: bool) -> Tiles:
    if is_amount:
        name = "Predicted amount"
        value = f"{explanation.value:,.4g}"
    else:
        name = f"Probability of {explanation.subject}" if explanation.subject else "Predicted risk"
        value = f"{explanation.value:.1%}"
    tiles = [(name, value, "calibrated as in the predictions")]

    gate = explanation.gates.get("static", [np.nan])[0]
    if np.isfinite(gate):
        tiles.append(("Static gate", f"{gate:.2f}", "0 shuts the second static modality out, and 1 lets it in"))
    return Tiles(tiles)


def _removals(explanation: Explanation, scale: int, unit: str) -> list[Block]:
    note_changes = {f"note {number}": note.change for number, note in enumerate(explanation.notes, 1)}
    axis_label = f"Change in{unit}" if unit else "Change"
    blocks: list[Block] = []
    for kind, changes in (("variable", explanation.variables), ("note", note_changes)):
        if not changes:
            continue
        largest = sorted(changes, key=lambda name: -abs(changes[name]))[:MOST_VARIABLES]
        svg = figures.bars({name: changes[name] * scale for name in largest}, axis_label)
        caption = f"The change when each {kind} is removed. A bar to the left means that it had raised the prediction."
        blocks.append(Figure(f"{kind}s", caption, svg))
    return blocks


def _notes(explanation: Explanation, grid: Grid, scale: int, unit: str) -> list[Block]:
    if not explanation.notes:
        return []
    remark = "The text as the model read it, shaded by attention. A note's is its share among the notes of its kind."
    blocks: list[Block] = [Text(remark, "aside")]
    for number, note in enumerate(explanation.notes, 1):
        when = "static" if note.step is None else _when(note.step, grid)
        attention = "" if note.attention is None else f"attention {note.attention:.0%}; "
        heading = f"Note {number}, {when}: {attention}without it, {note.change * scale:+.2f}{unit}"
        largest_share = max(share for _, share in note.chunks)
        passages = [(text.strip(), (share / largest_share) ** 2, f"{share:.0%}") for text, share in note.chunks]
        blocks.append(Passages(heading, passages))
    return blocks


def _when(step: int, grid: Grid) -> str:
    end = grid.edges[step + 1]
    if grid.wide_windows:
        return f"by {(grid.edges[-1] - end) / 3600:g} hours before the prediction"
    return f"by hour {end / 3600:g}"


def _timeline(explanation: Explanation, spec: FeatureSpec) -> str:
    grid = spec.grid
    step_hours = grid.step_seconds / 3600
    variables = sorted(explanation.measured, key=lambda name: -abs(explanation.variables[name]))[:MOST_VARIABLES]
    by_window = {"attention": explanation.windows, "gate": explanation.gates.get("temporal")}
    window_panels = {name: values for name, values in by_window.items() if values}

    heights = []
    if variables:
        heights.append(0.22 * len(variables))
    if explanation.notes:
        heights.append(0.5)
    heights += [0.8] * len(window_panels)
    if not heights:
        heights.append(1)

    with figures.drawing(svg := io.StringIO(), (9.5, sum(heights) + 1)) as figure:
        rows = list(figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0])
        _draw_time_axis(rows[-1], grid, explanation.steps, step_hours)
        if variables:
            _draw_measurements(rows.pop(0), explanation, variables, step_hours)
        if explanation.notes:
            _draw_notes(rows.pop(0), explanation, step_hours)
        width = grid.window_steps * step_hours
        for axes, (name, shares) in zip(rows, window_panels.items(), strict=False):
            axes.bar(np.arange(len(shares)) * width, shares, width * 0.96, align="edge", color=figures.BLUE)
            axes.set_ylabel(f"window's\n{name}", rotation=0, ha="right", va="center")
    return svg.getvalue()


def _draw_time_axis(axes: Any, grid: Grid, steps: int, step_hours: float) -> None:
    end = steps * grid.step_seconds / 3600
    axes.set(xlabel="Hours", xlim=(-end / 50, end))
    if grid.wide_windows:  # steps are drawn equally wide, and the ticks say how long they are
        starts = np.arange(0, grid.steps + 1, grid.window_steps)
        hours_before = (grid.edges[-1] - grid.edges[starts]) / 3600
        axes.set_xticks(starts * step_hours, [f"{hours:,.0f}" for hours in hours_before])
        axes.set(xlabel="Hours before the prediction")


def _draw_measurements(axes: Any, explanation: Explanation, variables: list[str], step_hours: float) -> None:
    values = np.array([explanation.measured[name] for name in variables])
    places, steps = np.nonzero(~np.isnan(values))
    hours = (steps + 0.5) * step_hours
    axes.scatter(hours, places, c=values[places, steps], marker="s", cmap="coolwarm", vmin=-3, vmax=3)
    axes.set_yticks(range(len(variables)), [figures.short(name, 30) for name in variables])
    axes.set(ylim=(len(variables) - 0.5, -0.5))


def _draw_notes(axes: Any, explanation: Explanation, step_hours: float) -> None:
    for number, note in enumerate(explanation.notes, 1):
        hour = 0 if note.step is None else (note.step + 0.5) * step_hours
        box = {"boxstyle": "round", "fc": "#fdf3e9", "ec": figures.ORANGE}
        axes.text(hour, 0.5, number, ha="center", va="center", bbox=box)
    axes.set_yticks([0.5], ["notes"])
    axes.set(ylim=(0, 1))
