"""Some samples' steps and windows, built from their events when they are needed. Shapes are as in `batch`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from chartfuse.data.base.ragged import Array, Ragged
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.summaries import means, window_summaries

if TYPE_CHECKING:
    from chartfuse.data.features.grid import Grid
    from chartfuse.data.features.spec import FeatureSpec


@dataclass(frozen=True)
class Steps:
    values_STV: Array
    """NaN where nothing was measured."""
    counts_STV: Array
    summaries_SWF: Array


def measured_steps(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Steps:
    """Without what the imputation task hides."""
    steps = _steps(arrays, rows, spec)
    if spec.needs.hidden:
        is_hidden = _is_hidden(arrays, rows, steps)
        steps.values_STV[is_hidden] = np.nan
        steps.counts_STV[is_hidden] = 0
    return steps


def hidden_values(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Array:
    """What the imputation task hides, and NaN elsewhere."""
    steps = _steps(arrays, rows, spec)
    return np.where(_is_hidden(arrays, rows, steps), steps.values_STV, np.nan)


def window_codes(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Any:
    """How often each code was recorded: a sparse matrix with a row for each of each sample's windows."""
    grid = spec.grid
    matrices = []
    for count, owners, places, steps in _placed(arrays, "code", rows, grid):
        windows = owners * grid.windows + steps // grid.window_steps
        entries = np.ones(len(places), np.float32), (windows, arrays["code_numbers"][places])
        matrices.append(sparse.csr_matrix(entries, (count * grid.windows, len(spec.codes))))
    return sparse.vstack(matrices, format="csr")


def last_recorded_steps(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Array:
    """Each sample's last step with a measurement or a code, counted from 1, or else 0."""
    last_steps = np.zeros(len(rows), np.int64)
    for kind in ("event", "code"):
        if f"{kind}_times" not in arrays:
            continue
        first = 0
        for count, owners, _, steps in _placed(arrays, kind, rows, spec.grid):
            np.maximum.at(last_steps, first + owners, steps + 1)
            first += count
    return last_steps


def _steps(arrays: Arrays, rows: Array, spec: FeatureSpec) -> Steps:
    grid = spec.grid
    variable_count = spec.sizes.variables
    values = []
    counts = []
    summaries = []
    for count, owners, places, steps in _placed(arrays, "event", rows, grid):
        variables = arrays["event_variables"][places]
        measured = arrays["event_values"][places]
        step_rows = owners * grid.steps + steps

        cells = step_rows * variable_count + variables
        size = count * grid.steps * variable_count
        values.append(means(cells, measured, size).astype(np.float32))
        counts.append(np.bincount(cells, minlength=size).clip(max=2**15 - 1).astype(np.int16))

        window_cells = step_rows // grid.window_steps * variable_count + variables
        summaries.append(window_summaries(window_cells, measured, size // grid.window_steps))

    shape = len(rows), grid.steps, variable_count
    return Steps(
        np.concatenate(values).reshape(shape),
        np.concatenate(counts).reshape(shape),
        np.concatenate(summaries).reshape(len(rows), grid.windows, spec.sizes.window_summaries),
    )


def _placed(arrays: Arrays, kind: str, rows: Array, grid: Grid) -> Iterator[tuple[int, Array, Array, Array]]:
    """For each group of the samples: their number, and each event's sample, its place in the arrays, and its step."""
    spans = Ragged(arrays[f"{kind}_times"], arrays[f"{kind}_counts"], arrays[f"{kind}_starts"])
    for group in spans.groups(rows):
        places = spans.places(group)
        owners = np.repeat(np.arange(len(group)), spans.lengths[group])
        yield len(group), owners, places, grid.step_at(spans.values[places] - arrays["origins"][group][owners])


def _is_hidden(arrays: Arrays, rows: Array, steps: Steps) -> Array:
    _, step_count, variable_count = steps.values_STV.shape
    bits = np.unpackbits(arrays["hidden"][rows], axis=1, count=step_count * variable_count)
    return bits.astype(bool).reshape(steps.values_STV.shape)
