"""One prediction, taken apart."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching import edits
from chartfuse.data.batching.batch import Batch, Notes
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.windows import measured_steps, window_codes
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.fusion.attribution import attention_and_gates
from chartfuse.fusion.model import FusedModel
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.importance import variable_edits
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.scorer import Scorer


@dataclass(frozen=True)
class ExplainedNote:
    step: int | None
    """None for a static note."""
    attention: float | None
    """Its share among the notes that are combined with it, if the model has attention."""
    change: float
    chunks: list[tuple[str, float]]
    """Each chunk's text, and its share of the attention within the note."""


@dataclass(frozen=True)
class Explanation:
    subject: str | None
    """The class or label whose probability `value` is."""
    value: float
    """A probability, or a regression's amount. Each change is how much it rises when something is removed."""
    notes: list[ExplainedNote]
    variables: dict[str, float]
    measured: dict[str, Array]
    """Each variable's scaled value by step, and NaN where it was not measured."""
    steps: int
    windows: list[float] | None
    """The last window's attention over itself and the earlier windows."""
    gates: dict[str, list[float]]


def explain_sample(model: FusedModel, scorer: Scorer, featurizer: Featurizer, calibration: Calibration) -> Explanation:
    """Explain the prediction for the scorer's first sample."""
    spec = featurizer.spec
    engine = scorer.engine
    arrays = scorer.batcher.arrays
    rows = np.zeros(1, np.int64)
    batch = scorer.having_read(model.encoder, rows).batcher.collate(MicroBatch(rows, 1))

    def values(changed: Batch) -> Array:
        outputs = engine.predict(changed).cpu().numpy()
        return np.asarray(scoring_of(spec.target).values(outputs, calibration)[0])

    whole = values(batch)
    attention = attention_and_gates(model, lambda: engine.predict(batch))
    chosen, subject = scoring_of(spec.target).explained(whole)
    steps = int(arrays["steps"][0])

    def change(changed: Batch) -> float:
        return float(values(changed)[chosen] - whole[chosen])

    notes = _explained_notes(batch, arrays, featurizer, attention, change)
    measured = _measured(spec, arrays, steps)
    absent = set(spec.series.variables if spec.series else ()) - measured.keys()
    variables = {name: change(edit(batch)) for name, edit in variable_edits(spec, edits.removed) if name not in absent}
    if spec.codes:
        recorded = np.unique(window_codes(arrays, rows, spec).indices)
        for code in recorded:
            name = spec.codes[code]
            label = f"{name} (without a value)" if name in variables else name
            variables[label] = change(edits.without_code(batch, code))

    window_count = (steps - 1) // spec.grid.window_steps + 1
    windows = None
    if "backtracking" in attention:
        windows = attention["backtracking"][0, window_count - 1, :window_count].tolist()
    gates = {
        name.removesuffix("_gate"): gate.flatten()[:window_count].tolist()
        for name, gate in attention.items()
        if name.endswith("_gate")
    }
    return Explanation(subject, float(whole[chosen]), notes, variables, measured, steps, windows, gates)


def _explained_notes(
    batch: Batch, arrays: Arrays, featurizer: Featurizer, attention: dict[str, Tensor], change: Callable[[Batch], float]
) -> list[ExplainedNote]:
    if batch.notes is None or not featurizer.chunker:
        return []
    note_attention = _note_attention(batch.notes, attention)
    notes = []
    for note in arrays.sample_notes[0]:
        texts = [
            featurizer.chunker.tokenizer.decode(arrays.chunks[chunk].tolist()) for chunk in arrays.note_chunks[note]
        ]
        shares = attention["over_chunks"][note].tolist() if "over_chunks" in attention else [1.0]
        slot = int(arrays["note_slots"][note])
        explained = ExplainedNote(
            step=slot - 1 if slot else None,
            attention=note_attention.get(note),
            change=change(edits.without_note(batch, note)),
            chunks=list(zip(texts, shares, strict=False)),
        )
        notes.append(explained)
    return notes


def _measured(spec: FeatureSpec, arrays: Arrays, steps: int) -> dict[str, Array]:
    if not spec.series:
        return {}
    by_step = measured_steps(arrays, np.zeros(1, np.int64), spec).values_STV[0, :steps].T
    return {
        name: values for name, values in zip(spec.series.variables, by_step, strict=True) if not np.isnan(values).all()
    }


def _note_attention(notes: Notes, attention: dict[str, Tensor]) -> dict[int, float]:
    if "notes" not in attention:
        return {}
    groups = notes.notes_SM
    shares = attention["notes"]
    if "stay_notes" in attention:  # the mean of two calls, in each of which a note is present or has no share
        shares = 2 * attention["stay_notes"]
    elif shares.shape == notes.notes_GM.shape:
        groups = notes.notes_GM
    return dict(zip(groups.flatten().tolist(), shares.flatten().tolist(), strict=True))
