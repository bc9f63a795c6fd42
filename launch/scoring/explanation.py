"""One prediction, taken apart.

An input's `effect` is the prediction, less the prediction for the same chart with that input changed. So an input with
a positive effect raises it. A number is changed to the training split's median, since a model may never have seen it
missing. A category, a code, a note or a passage is taken out.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import batched

import polars as pl

from chartfuse.data.features.charts import Chart
from chartfuse.data.features.names import numbered
from chartfuse.data.text.passages import BETWEEN_SENTENCES, BETWEEN_WORDS, Passages
from chartfuse.launch.scoring.attention import Attention, attention_in
from chartfuse.launch.scoring.chart_scorer import ChartScorer

SHORT_TEXT = 400
"""Notes of up to this many characters in all are taken apart by words, and longer ones by sentences."""
MOST_PASSAGES = 96
"""To try one by one. The LM must read a chunk again for each."""
MOST_ITEMS = 240
"""Likewise, of codes or of notes, which cost less."""
GROUPS = 32
NARROWING = 4


@dataclass(frozen=True)
class ExplainedField:
    name: str
    value: float | str
    median: float | None
    """Of the training split, if the value is a number."""
    effect: float


@dataclass(frozen=True)
class ExplainedVariable:
    name: str
    times: list[datetime | None]
    values: list[float]
    median: float
    effect: float


@dataclass(frozen=True)
class ExplainedCode:
    name: str
    times: list[datetime | None]
    effect: float


@dataclass(frozen=True)
class ExplainedNote:
    kind: str | None
    time: datetime | None
    passages: Passages
    effect: float | None
    """None if it was not tried alone."""


@dataclass(frozen=True)
class ExplainedText:
    notes: list[ExplainedNote]
    effect: float
    """Of all the notes together."""
    passages: dict[str, float]
    """The effect of each passage that was tried alone, when it is taken out of every note that has it."""
    by_words: bool


@dataclass(frozen=True)
class Explanation:
    outcome: str
    """What `value` is of, in words."""
    value: float
    """A probability or an amount, as `predict` gives it."""
    fields: list[ExplainedField]
    variables: list[ExplainedVariable]
    codes: list[ExplainedCode]
    """Those that were tried alone."""
    text: ExplainedText
    attention: Attention

    @property
    def effects(self) -> dict[str, float]:
        """Of each code, static field and variable, by name."""
        return {part.name: part.effect for parts in (self.codes, self.fields, self.variables) for part in parts}


class Explainer:
    """It explains one `column` of the chart's values: a class, a label or a horizon."""

    def __init__(self, chart: Chart, scorer: ChartScorer, column: int) -> None:
        self._chart = chart
        self._scorer = scorer
        self._spec = scorer.featurizer.spec
        self._column = column

    def explanation(self, outcome: str, value: float) -> Explanation:
        attention = attention_in(self._chart, self._scorer)
        return Explanation(outcome, value, self._fields(), self._variables(), self._codes(), self._text(), attention)

    def _fields(self) -> list[ExplainedField]:
        static = self._spec.static
        if not self._spec.needs.static_fields:
            return []
        rows = self._chart.static.filter(pl.col("name").is_in(static.fields))
        fields: list[tuple[str, float | str, float | None]] = []
        for name, number, category in rows.select("name", "number", "category").iter_rows():
            if name in static.numbers and number is not None:
                fields.append((name, number, static.numbers[name].center))
            else:
                fields.append((name, number if category is None else category, None))
        latest = list({field[0]: field for field in fields}.values())

        chart = self._chart
        effects = self._effects(
            chart.without_field(name) if median is None else chart.with_number(name, median)
            for name, _, median in latest
        )
        return [ExplainedField(*field, effect) for field, effect in zip(latest, effects, strict=True)]

    def _variables(self) -> list[ExplainedVariable]:
        if not (series := self._spec.series):
            return []
        measurements = numbered(self._chart.events.remove("is_code"), series.variables, series.any_case)
        by_variable = measurements.group_by("number").agg(pl.col("name").unique(), "time", "value").sort("number")
        scales = list(series.variables.items())

        effects = self._effects(
            self._chart.with_measurements(spellings, scales[number][1].center)
            for number, spellings in by_variable.select("number", "name").iter_rows()
        )
        variables = []
        for (number, _, times, values), effect in zip(by_variable.iter_rows(), effects, strict=True):
            name, scale = scales[number]
            variables.append(ExplainedVariable(name, times, values, scale.center, effect))
        return variables

    def _codes(self) -> list[ExplainedCode]:
        spec = self._spec
        coded = self._chart.events.filter("is_code")
        if not spec.writes_history:
            variables = spec.series.variables if spec.series else {}
            coded = numbered(coded, dict.fromkeys([*spec.codes, *variables]), any_case=True)

        times = dict(coded.group_by("name", maintain_order=True).agg("time").iter_rows())
        effects = self._strongest(list(times), self._chart.without_codes, MOST_ITEMS)
        return [ExplainedCode(name, times[name], effect) for name, effect in effects.items()]

    def _text(self) -> ExplainedText:
        chart = self._chart
        read = chart.notes.filter(pl.col("text") != "")
        by_words = read["text"].str.len_chars().sum() <= SHORT_TEXT
        between = BETWEEN_WORDS if by_words else BETWEEN_SENTENCES
        notes = {
            place: Passages.of(text, between, opening=f"{kind}: ")
            for place, kind, text in read.select("place", "kind", "text").iter_rows()
        }
        if not notes:
            return ExplainedText([], 0, {}, by_words)

        def without_notes(places: Collection[int]) -> Chart:
            return chart.with_texts(dict.fromkeys(places, ""))

        def without_passages(unwanted: Collection[str]) -> Chart:
            having = {place: note for place, note in notes.items() if not note.texts.isdisjoint(unwanted)}
            return chart.with_texts({place: note.without(set(unwanted)) for place, note in having.items()})

        (whole_effect,) = self._effects([without_notes(notes)])
        note_effects = self._strongest(list(notes), without_notes, MOST_ITEMS)
        distinct = list(dict.fromkeys(passage for note in notes.values() for passage in note.texts))
        explained = [
            ExplainedNote(kind, time, notes[place], note_effects.get(place))
            for place, kind, time in read.select("place", "kind", "time").iter_rows()
        ]
        return ExplainedText(
            explained, whole_effect, self._strongest(distinct, without_passages, MOST_PASSAGES), by_words
        )

    def _strongest[T](self, items: list[T], without: Callable[[Collection[T]], Chart], most: int) -> dict[T, float]:
        """The effects of up to `most` items. More are taken out in groups, and those of the strongest groups go on."""
        while len(items) > most:
            size = math.ceil(len(items) / GROUPS)
            groups = list(batched(items, size, strict=False))
            effects = self._effects(map(without, groups))
            by_strength = sorted(range(len(groups)), key=lambda group: -abs(effects[group]))
            kept = by_strength[: max(GROUPS // NARROWING, most // size)]
            items = [item for group in sorted(kept) for item in groups[group]]
        return dict(zip(items, self._effects(without([item]) for item in items), strict=True))

    def _effects(self, copies: Iterable[Chart]) -> list[float]:
        return self._scorer.falls(self._chart, copies, self._column)
