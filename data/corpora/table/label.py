"""The label column: its kind, and each row's label."""

from collections.abc import Sequence

import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.table.files import key, words_of
from chartfuse.data.corpora.table.guessing import MOST, loose_numbers, without_blanks
from chartfuse.data.corpora.table.layout import ColumnOptions, Label
from chartfuse.data.corpora.table.values import as_categories
from chartfuse.data.tables.cells import Cells, as_flags
from chartfuse.data.tasks.outcomes import OUTCOMES
from chartfuse.data.tasks.settings import FORMAT, Kind
from chartfuse.data.tasks.survival import names_no_event, read_follow_up

MOST_NUMBERED_CLASSES = 10
EVENTS = ("positive", "pos", "+", "dead", "died", "death", "deceased", "expired", "阳性", "死亡")
"""Of two values, one of these is yes, or else the rarer one is."""


def decide_label(name: str, tables: Sequence[Cells], options: ColumnOptions) -> Label:
    words = words_of(tables, name)
    values = as_categories(words).drop_nulls().alias("value").value_counts().sort("count", "value")
    if values.is_empty():
        raise InputError(f"The label column {name} of {tables[0].source} is empty.")
    if options.followed:
        return _survival(name, words, values, options)
    if options.kind and OUTCOMES[options.kind].is_timed:
        raise InputError("A survival time needs --followed COLUMN: the time to the event, or to the end of follow-up.")
    if options.positive:
        return _one_against_the_rest(name, words, values, options)

    label = _binary(name, words, values)
    if options.kind == "binary" and label is None:
        raise InputError(f"The label {name} has {values.height:,} values. Say which is yes with --positive VALUE.")
    if label and options.kind in (None, "binary"):
        return label
    kind, why = (options.kind, "--kind") if options.kind else _other_kind(without_blanks(words), values.height)
    return Label(name=name, kind=kind, why=why, change="--kind, --positive")


def read_truth(cells: Cells, label: Label, strict: bool) -> pl.DataFrame:
    """Each row's `label` and, for a survival time, how long it was `followed`. A row has both or neither."""
    truth = read_label(cells, label, strict).to_frame("label")
    if label.followed is None:
        return truth
    truth = truth.with_columns(followed=read_follow_up(cells, key(label.followed), strict))
    is_whole = pl.col("label").is_not_null() & pl.col("followed").is_not_null()
    return truth.select(pl.when(is_whole).then(name) for name in truth.columns)


def read_label(cells: Cells, label: Label, strict: bool) -> pl.Series:
    """As text. A cell that cannot be read is refused or, if not `strict`, gives no label."""
    column = key(label.name)
    if column not in cells.headers:
        return cells.raw(column)
    outcome = OUTCOMES[label.kind]
    if outcome.is_amount:
        return cells.numbers(column, strict).cast(pl.String)
    if not outcome.counts_events:
        return outcome.read(cells, [column], FORMAT)

    if not label.positive:
        words = cells.filled(column)
        flags = cells.flags(column, "Mend or empty it, or pass --positive VALUE") if strict else as_flags(words)
    else:
        words = as_categories(cells.words(column))
        flags = words.is_in(label.positive)
        if label.negative is not None:
            flags = flags.set(~words.is_in([*label.positive, label.negative]), None)
    if label.empty_is_no:
        flags = flags.set(words.is_null(), False)
    return flags.cast(pl.Int8).cast(pl.String)


def _survival(name: str, words: pl.Series, values: pl.DataFrame, options: ColumnOptions) -> Label:
    """Either value may be the rarer, so the event is never told by its count."""
    if options.kind and not OUTCOMES[options.kind].is_timed:
        raise InputError(f"--followed makes the outcome a survival time, but --kind is {options.kind}.")
    if options.positive:
        label: Label | None = _one_against_the_rest(name, words, values, options.model_copy(update={"kind": None}))
    elif as_flags(values["value"]).all(ignore_nulls=False) and len(without_blanks(words)) == len(words):
        label = Label(name=name, kind="binary", why="everyone has the event", change="")
    else:
        label = _binary(name, words, values) if values.height > 1 or words.has_nulls() else None

    is_evident = label and (label.positive[0] in EVENTS if label.positive else not names_no_event(name))
    if label is None or not (is_evident or options.positive):
        raise InputError(
            f"Say which value of {name} is the event with --positive VALUE. Rows with any other value are censored."
        )
    change = label.change if label.positive else "--positive"
    return label.model_copy(update={"kind": "survival", "followed": options.followed, "change": change})


def _binary(name: str, words: pl.Series, values: pl.DataFrame) -> Label | None:
    """`values` are counted, the rarest first."""
    flags = as_flags(values["value"])
    answers = set(flags.drop_nulls())
    others = values.filter(flags.is_null())
    stray = len(without_blanks(others["value"].repeat_by(others["count"]).explode()))
    if answers == {True, False} and stray < MIN_PATIENTS and stray < 0.05 * words.count():
        return Label(name=name, kind="binary", why="yes or no", change="--kind")
    if answers == {True} and not stray and len(without_blanks(words)) < len(words):
        why = "yes or empty, so an empty cell is no"
        return Label(name=name, kind="binary", why=why, change="write its noes in the table", empty_is_no=True)
    if values.height == 1:
        remedy = "If an empty cell means no, name that value with --positive." if words.has_nulls() else ""
        raise InputError(f"The label {name} has one value only, and a model needs two. {remedy}".strip())
    if values.height > 2:
        return None
    positive, negative = sorted(values["value"], key=lambda value: value not in EVENTS)
    why = f"{positive} is yes, and {negative} is no"
    return Label(name=name, kind="binary", why=why, change="--positive", positive=[positive], negative=negative)


def _one_against_the_rest(name: str, words: pl.Series, values: pl.DataFrame, options: ColumnOptions) -> Label:
    if options.kind not in (None, "binary"):
        raise InputError(f"--positive makes the outcome binary, but --kind is {options.kind}.")
    spellings = dict(zip(as_categories(pl.Series(options.positive)), options.positive, strict=True))
    for value, given in spellings.items():
        if value not in values["value"]:
            common = values.filter(pl.col("count") >= MIN_PATIENTS)["value"]
            raise InputError(f"--positive: no row's {name} is {given}. {nearest(value, common)}")
    positive = sorted(spellings)
    others = values["value"].filter(~values["value"].is_in(positive))
    return Label(
        name=name,
        kind="binary",
        why=f"{' or '.join(positive)} is yes, and {'any other value' if len(others) else 'an empty cell'} is no",
        change="",
        positive=positive,
        negative=others[0] if len(others) == 1 else None,
        empty_is_no=others.is_empty(),
    )


def _other_kind(filled: pl.Series, distinct: int) -> tuple[Kind, str]:
    numbers = loose_numbers(filled).drop_nulls()
    if len(numbers) < MOST * len(filled) or filled.str.contains(r"^0\d").any():
        if filled.str.contains(r"\S\s*[;|]\s*\S").sum() > 0.05 * len(filled):
            return "multilabel", "lists of names"
        return "multiclass", f"{distinct:,} classes"
    if distinct <= MOST_NUMBERED_CLASSES and (numbers == numbers.round()).all():
        return "multiclass", f"{distinct} whole numbers, which may be amounts"
    return "regression", f"{distinct:,} different numbers"
