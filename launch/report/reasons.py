"""The main reasons for one prediction, in words, and the passages to mark in its notes."""

from collections.abc import Iterator
from dataclasses import dataclass

from chartfuse.launch.report.case import Case
from chartfuse.launch.report.figures import short
from chartfuse.launch.report.page import amount
from chartfuse.launch.scoring.explanation import ExplainedCode, ExplainedField, ExplainedNote, ExplainedVariable

MOST_REASONS = 8
MOST_IN_SUMMARY = 3
LONGEST_QUOTE = 110
LEAST_SHARE = 0.05
"""Of the largest effect. A smaller one is no main reason."""
LEAST_SHOWN_SHARE = 0.002
ROUNDING = 1e-5
"""An effect of this size may be mere rounding. For an amount, it is in standard deviations."""


@dataclass(frozen=True)
class Reason:
    name: str
    reading: str
    """A field's or a variable's value, with its unit."""
    detail: str
    effect: float


class Reasons:
    def __init__(self, case: Case) -> None:
        self._case = case
        explanation = case.explanation
        every = [
            *(_field_reason(case, field) for field in explanation.fields),
            *(_variable_reason(case, variable) for variable in explanation.variables),
            *(code_reason(case, code) for code in explanation.codes),
            *_text_reasons(case),
        ]
        every.sort(key=lambda reason: -self._size(reason.effect))
        self._rounding = ROUNDING * case.spec.target.scale
        self._largest = max([self._rounding, *(self._size(reason.effect) for reason in every)])
        self._largest_passage = max(map(self._size, explanation.text.passages.values()), default=0)
        self.main = [reason for reason in every if self.matters(reason.effect)][:MOST_REASONS]

    def matters(self, effect: float, least_share: float = LEAST_SHARE) -> bool:
        return self._size(effect) > max(self._rounding, least_share * self._largest)

    def is_marked(self, effect: float) -> bool:
        """Whether a passage matters, or is among the strongest in notes that matter little."""
        is_strong = self._size(effect) >= self._largest_passage / 2 and self.matters(effect, LEAST_SHOWN_SHARE)
        return is_strong or self.matters(effect)

    def strength(self, effect: float) -> float:
        """From 0 to 1."""
        return min(self._size(effect) / self._largest, 1)

    def signed(self, effect: float | None) -> str:
        """An effect in a table or a heading."""
        if effect is None:
            return "not tried"
        return self._case.signed(effect) if self.matters(effect, LEAST_SHOWN_SHARE) else "–"

    def _size(self, effect: float) -> float:
        return abs(self._case.shown_effect(effect))

    @property
    def summary(self) -> str:
        quantity = self._case.quantity
        raising = [reason for reason in self.main if reason.effect > 0][:MOST_IN_SUMMARY]
        lowering = [reason for reason in self.main if reason.effect < 0][:MOST_IN_SUMMARY]
        sentences = [
            f"The {quantity} is {verb} most by {_joined(reasons)}."
            for verb, reasons in (("raised", raising), ("lowered", lowering))
            if reasons
        ]
        if not sentences:
            return f"No single input moves the {quantity}."
        return " ".join(sentences if self.main[0].effect > 0 else reversed(sentences))


def _field_reason(case: Case, field: ExplainedField) -> Reason:
    detail = "compared with not knowing it"
    if field.median is not None:
        detail = f"the median is {case.reading(field.name, field.median)}"
    return Reason(case.name(field.name), case.reading(field.name, field.value), detail, field.effect)


def code_reason(case: Case, code: ExplainedCode) -> Reason:
    detail = "recorded once" if len(code.times) == 1 else f"recorded {len(code.times):,} times"
    if last := case.when(code.times[-1]):
        detail += f", {last}" if len(code.times) == 1 else f", last {last}"
    return Reason(case.name(code.name), "", detail, code.effect)


def note_title(case: Case, note: ExplainedNote) -> str:
    return ", ".join(filter(None, [note.kind or "note", case.when(note.time)]))


def _variable_reason(case: Case, variable: ExplainedVariable) -> Reason:
    name = variable.name
    values = variable.values
    readings = case.reading(name, max(values))
    if min(values) < max(values):
        readings = f"{amount(min(values))} to {readings}"
    measured = "measured once"
    if len(values) > 1:
        measured = f"{len(values):,} values, the last {amount(values[-1])}"
    detail = f"{measured}; the median is {case.reading(name, variable.median)}"
    return Reason(case.name(name), readings, detail, variable.effect)


def _text_reasons(case: Case) -> Iterator[Reason]:
    """A word means little alone, so a short note is a reason as a whole."""
    text = case.explanation.text
    if text.by_words:
        for note in text.notes:
            whole = note.passages.without(()).removeprefix(note.passages.opening)
            yield Reason(_quoted(whole), "", note_title(case, note), note.effect or 0)
        return

    for passage, effect in text.passages.items():
        notes = [note for note in text.notes if passage in note.passages.texts]
        detail = note_title(case, notes[0])
        if len(notes) > 1:
            detail = f"in {len(notes)} notes, first in {detail}"
        yield Reason(_quoted(passage), "", detail, effect)


def _quoted(text: str) -> str:
    return f"“{short(' '.join(text.split()).rstrip('.。'), LONGEST_QUOTE)}”"


def _joined(reasons: list[Reason]) -> str:
    names = [f"{reason.name} ({reason.reading})" if reason.reading else reason.name for reason in reasons]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
