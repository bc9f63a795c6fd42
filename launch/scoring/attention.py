"""Where a network looked in one chart: its attention over chunks, notes and windows, and its gates."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from chartfuse.data.batching.batch import Notes
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.charts import Chart
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.fusion.attribution import attention_and_gates
from chartfuse.launch.scoring.chart_scorer import ChartScorer


@dataclass(frozen=True)
class AttendedNote:
    step: int | None
    """None for a static note."""
    share: float | None
    """Among the notes that are combined with it, if the model has attention over notes."""
    chunks: list[tuple[str, float]]
    """Each chunk's text as the model read it, and its share of the attention within the note."""


@dataclass(frozen=True)
class Attention:
    notes: list[AttendedNote]
    windows: list[float]
    """The last window's attention over the earlier windows and itself."""
    gates: dict[str, list[float]]
    """The `static` gate, and the `temporal` gate of each window."""


def attention_in(chart: Chart, chart_scorer: ChartScorer) -> Attention:
    """A part that the model lacks is empty."""
    scorer = chart_scorer.scorer([chart])
    arrays = scorer.batcher.arrays
    batch = scorer.batcher.collate(MicroBatch(np.zeros(1, np.int64), 1))
    weights = attention_and_gates(chart_scorer.model, lambda: scorer.engine.predict(batch))

    notes = []
    if batch.notes is not None and weights.keys() & {"notes", "over_chunks"}:
        notes = _attended_notes(batch.notes, arrays, chart_scorer.featurizer, weights)

    window_count = (int(arrays["steps"][0]) - 1) // scorer.batcher.spec.grid.window_steps + 1
    windows = []
    if "backtracking" in weights:
        windows = weights["backtracking"][0, window_count - 1, :window_count].tolist()
    gates = {
        name.removesuffix("_gate"): gate.flatten()[:window_count].tolist()
        for name, gate in weights.items()
        if name.endswith("_gate")
    }
    return Attention(notes, windows, gates)


def _attended_notes(
    notes: Notes, arrays: Arrays, featurizer: Featurizer, weights: dict[str, Tensor]
) -> list[AttendedNote]:
    assert featurizer.chunker
    tokenizer = featurizer.chunker.tokenizer
    note_shares = _note_shares(notes, weights)
    attended = []
    for note in arrays.sample_notes[0]:
        texts = [tokenizer.decode(arrays.chunks[chunk].tolist()) for chunk in arrays.note_chunks[note]]
        shares = weights["over_chunks"][note].tolist() if "over_chunks" in weights else [1.0]
        slot = int(arrays["note_slots"][note])
        step = slot - 1 if slot else None
        attended.append(AttendedNote(step, note_shares.get(note), list(zip(texts, shares, strict=False))))
    return attended


def _note_shares(notes: Notes, weights: dict[str, Tensor]) -> dict[int, float]:
    if "notes" not in weights:
        return {}
    groups = notes.notes_SM
    shares = weights["notes"]
    if "stay_notes" in weights:  # the mean of two calls, in each of which a note is present or has no share
        shares = 2 * weights["stay_notes"]
    elif shares.shape == notes.notes_GM.shape:
        groups = notes.notes_GM
    return dict(zip(groups.flatten().tolist(), shares.flatten().tolist(), strict=True))
