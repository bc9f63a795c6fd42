"""One prediction, taken apart."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching import edits
from chartfuse.data.batching.batch import Batch, Notes
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.featurizer import Featurizer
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
    """The last window's attention over all."""
    gates: dict[str, list[float]]


def explain_sample(model: FusedModel, scorer: Scorer, featurizer: Featurizer, calibration: Calibration) -> Explanation:
    """Of the scorer's first sample."""
    spec = featurizer.spec
    engine = scorer.engine
    arrays = scorer.batcher.arrays
    rows = np.zeros(1, np.int64)
    batch = scorer.having_read(model.encoder, rows).batcher.collate(MicroBatch(rows, 1))

    def values(changed: Batch) -> Array:
        outputs = engine.predict(changed).cpu().numpy()
        return np.asarray(scoring_of(spec.target).values(outputs, calibration)[0])

    whole, looks = values(batch), attention_and_gates(model, lambda: engine.predict(batch))
    chosen, steps = int(whole.argmax()), int(arrays["steps"][0])

    def change(changed: Batch) -> float:
        return float(values(changed)[chosen] - whole[chosen])

    notes = []
    if batch.notes is not None and featurizer.chunker:
        attention = _note_attention(batch.notes, looks)
        for note in arrays.sample_notes[0]:
            texts = [featurizer.chunker.tokenizer.decode(arrays.chunks[n].tolist()) for n in arrays.note_chunks[note]]
            shares = looks["over_chunks"][note].tolist() if "over_chunks" in looks else [1.0]
            slot, without = int(arrays["note_slots"][note]), change(edits.without_note(batch, note))
            chunks = list(zip(texts, shares, strict=False))
            notes.append(ExplainedNote(slot - 1 if slot else None, attention.get(note), without, chunks))
    measured = {}
    if spec.series:
        by_step = np.where(arrays["counts"][0] > 0, arrays["series"][0], np.nan)[:steps].T
        measured = {
            name: own for name, own in zip(spec.series.variables, by_step, strict=True) if not np.isnan(own).all()
        }
    absent = set(spec.series.variables if spec.series else ()) - measured.keys()
    variables = {name: change(edit(batch)) for name, edit in variable_edits(spec, edits.removed) if name not in absent}
    count = (steps - 1) // spec.grid.window_steps + 1
    windows = looks["backtracking"][0, count - 1, :count].tolist() if "backtracking" in looks else None
    gates = {name[:-5]: own.flatten()[:count].tolist() for name, own in looks.items() if name.endswith("_gate")}
    subject = spec.target.classes[chosen] if spec.target.classes else None
    return Explanation(subject, float(whole[chosen]), notes, variables, measured, steps, windows, gates)


def _note_attention(notes: Notes, looks: dict[str, Tensor]) -> dict[int, float]:
    if "notes" not in looks:
        return {}
    groups, shares = notes.notes_SM, looks["notes"]
    if "stay_notes" in looks:  # the mean of two calls, in each of which a note is present or has no share
        shares = 2 * looks["stay_notes"]
    elif shares.shape == notes.notes_GM.shape:
        groups = notes.notes_GM
    return dict(zip(groups.flatten().tolist(), shares.flatten().tolist(), strict=True))
