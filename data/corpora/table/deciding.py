"""Gives each column of a table its role."""

from collections.abc import Mapping, Sequence

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.files import key, words_of
from chartfuse.data.corpora.table.giveaways import Giveaways
from chartfuse.data.corpora.table.guessing import (
    MOST,
    guess_column,
    is_identifier,
    loose_numbers,
    names_patients,
    usual_unit,
    without_blanks,
    without_unit,
)
from chartfuse.data.corpora.table.label import decide_label, read_truth
from chartfuse.data.corpora.table.layout import INPUTS, Column, ColumnOptions, Layout, Role
from chartfuse.data.corpora.table.timing import without_times
from chartfuse.data.record import same_id
from chartfuse.data.tables.cells import Cells

KEY_REASONS: dict[Role, tuple[str, str]] = {
    "id": ("names each prediction", ""),
    "patient": ("a patient's rows stay in one split", ""),
    "site": ("validation and test are left-out sites", "split.by=random, split.test_hospitals"),
    "time": ("validation and test are later times", "split.by=random, split.test_from"),
}


def decide_layout(tables: Sequence[Cells], options: ColumnOptions) -> Layout:
    headers: dict[str, str] = {}
    for cells in tables:
        for name in sorted(cells.headers, key=cells.frame.columns.index):
            headers.setdefault(name, cells.headers[name])
    if options.followed:
        if key(options.followed) == key(options.label):
            raise InputError(f"{options.label} is given both to --label and to --followed. --label names the event.")
        options = options.model_copy(update={"followed": headers.pop(key(options.followed))})
    label = decide_label(headers.pop(key(options.label)), tables, options)
    stated = _stated_roles(options)
    words = {name: words_of(tables, name) for name in headers.values()}

    columns = []
    for name, values in words.items():
        given = [_stated(name, values, option, role) for option, role in stated.get(key(name), ())]
        columns += given or [guess_column(name, values)]
    columns = _with_keys(columns, words)

    truth = pl.concat([read_truth(cells, label, strict=True) for cells in tables])
    patients = next((words[column.name] for column in columns if column.role == "patient"), None)
    if label.followed:
        named = {name for name in words if key(name) in stated}
        columns = without_times(columns, words, named, truth, label.followed)
    giveaways = Giveaways(label, truth["label"], patients)
    columns = [
        giveaways.checked(column, words[column.name], key(column.name) in stated) if column.role in INPUTS else column
        for column in columns
    ]

    layout = Layout(label=label, columns=columns, encoding=options.encoding)
    if not layout.having(*INPUTS):
        reasons = "".join(f" {column.name}: {column.why}." for column in layout.having("left out")[:12])
        remedy = "Name an input with --text, --amount or --category."
        raise InputError(f"{tables[0].source} has no column to predict {label.name} from.{reasons} {remedy}")
    return layout


def _stated_roles(options: ColumnOptions) -> dict[str, list[tuple[str, Role]]]:
    """A column has one role, except that it may be both the id and the patient, or the site and a category."""
    stated: dict[str, list[tuple[str, Role]]] = {}
    for name, option, role in dict.fromkeys(options.roles()):
        given = stated.setdefault(key(name), [])
        given.append((option, role))
        if key(name) == key(options.label):
            raise InputError(f"{name} is the label, and cannot be given to --{option} too.")
        if options.followed and key(name) == key(options.followed):
            raise InputError(f"{name} is the follow-up, and cannot be given to --{option} too.")
        if len(given) > 1 and {role for _, role in given} not in ({"id", "patient"}, {"site", "category"}):
            raise InputError(f"{name} is given both to --{given[0][0]} and to --{option}. Choose one.")
    return stated


def _stated(name: str, words: pl.Series, option: str, role: Role) -> Column:
    if role in KEY_REASONS:
        if not words.count():
            raise InputError(f"--{option}: the column {name} is empty.")
        why, change = KEY_REASONS[role]
        return Column(name=name, role=role, why=why, change=change)
    unit = ""
    if role == "amount":
        unit = usual_unit(without_blanks(words))
        if not loose_numbers(without_unit(words, unit)).count():
            raise InputError(f"--amount: the column {name} holds no numbers. Give it to --category or --text.")
    return Column(name=name, role=role, why=f"--{option}", unit=unit)


def _with_keys(columns: list[Column], words: Mapping[str, pl.Series]) -> list[Column]:
    """Where no option names the patient or the id, an identifier that fits takes the role."""
    roles = {column.role for column in columns}
    if {"site", "time"} <= roles:
        by_site = {"why": "no input; the split is by site", "change": "split.by=date"}
        columns = [column.changed(**by_site) if column.role == "time" else column for column in columns]

    keyed = []
    for column in columns:
        if not is_identifier(column):
            keyed.append(column)
            continue
        ids = same_id(words[column.name])
        fitting: list[Role] = []
        if "id" not in roles and not ids.has_nulls() and ids.is_unique().all() and not _is_personal(ids):
            fitting.append("id")
        if "patient" not in roles and names_patients(column.name) and ids.count() >= MOST * len(ids):
            fitting.append("patient")
        roles.update(fitting)
        keyed += [column.changed(role=role, why=KEY_REASONS[role][0], change=f"--{role}") for role in fitting]
        if not fitting:
            keyed.append(column)

    if "patient" in roles:
        return keyed
    return [_with_repeats_named(column, words[column.name]) if is_identifier(column) else column for column in keyed]


def _is_personal(ids: pl.Series) -> bool:
    """Names and addresses should not label the predictions."""
    return ids.str.contains(r"[\s@\p{Han}]").any()


def _with_repeats_named(column: Column, words: pl.Series) -> Column:
    ids = without_blanks(words)
    if not (repeats := len(ids) - ids.n_unique()):
        return column
    caution = (
        f"{repeats:,} rows repeat an earlier row's {column.name}. "
        "If it names the patient, pass it to --patient, or one person may be in two splits."
    )
    return column.changed(caution=caution)
