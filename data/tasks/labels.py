"""A user's own label table, or MEDS's."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from chartfuse.data.errors import InputError
from chartfuse.data.record import same_id
from chartfuse.data.settings import Kind, TaskSettings
from chartfuse.data.tables.cells import Cells, Conventions, as_flags
from chartfuse.data.tables.reader import ANY_ENCODING, SUFFIXES, Source, Table, format_of
from chartfuse.data.tasks.target import LABEL_SEPARATOR

KEYS = {"key": ["stay_id", "hadm_id", "id", "subject_id"], "cutoff": ["prediction_time", "time"]}
USUAL: dict[str, Kind | None] = {
    "label": None,
    "boolean_value": "binary",
    "categorical_value": "multiclass",
    "float_value": "regression",
    "integer_value": None,
}


@dataclass(frozen=True)
class Labels:
    rows: pl.DataFrame
    """Each has a stay's `key` and a `label`, and a `cutoff` if the table gives prediction times."""
    kind: Kind


def read_labels(path: Path, task: TaskSettings, corpus: str) -> Labels:
    files = sorted(file for file in path.rglob("[!.]*") if format_of(file) in SUFFIXES) if path.is_dir() else [path]
    if not files:
        raise InputError(f"task.labels={path} holds no tables.")
    wanted = {f"label:{name}": [name] for name in task.columns or USUAL}
    keys = KEYS if corpus == "meds" else KEYS | {"key": KEYS["key"][:-1]}  # elsewhere a subject is not a stay
    blocks = []
    for file in files:
        table = Table(Source(file, encodings=ANY_ENCODING, conventions=Conventions()), keys | wanted)
        table.require(["key"], "A label table has stay_id, the label, and perhaps a prediction time.")
        blocks.append(table.read())
    cells = blocks[0].over(pl.concat([block.frame for block in blocks], how="diagonal"))
    filled = [name for name in wanted if cells.words(name).count()]
    if filled and task.columns:
        table.require(list(wanted), "Check task.columns.")
    columns = list(wanted) if task.columns else filled[:1] or list(wanted)[:1]
    kind = task.kind or ("multilabel" if len(columns) > 1 else None if task.columns else USUAL[columns[0][6:]])
    kind = kind or _guess(cells, columns[0])
    if len(columns) > 1 and kind != "multilabel":
        raise InputError(f"task.columns names several columns, which makes a multilabel task, but task.kind={kind}.")
    rows = pl.DataFrame([same_id(cells.ids("key")), _labels(cells, columns, kind).alias("label")])
    if timed := "cutoff" in cells.frame.columns:
        rows = rows.with_columns(cells.times("cutoff"))
        cells.refuse("cutoff", rows["cutoff"].is_null(), "each row needs its prediction time")
    conflicting = rows.select(pl.col("label").n_unique().over("key", *["cutoff"] * timed) > 1).to_series()
    cells.refuse("key", conflicting, "that stay has two labels for one prediction time")
    return Labels(rows.unique(maintain_order=True), kind)


def _guess(cells: Cells, column: str) -> Kind:
    words, numbers = cells.words(column), cells.numbers(column, strict=False)
    if as_flags(words).count() == words.count():
        return "binary"
    if numbers.count() <= words.count() / 2:
        return "multiclass"
    if (numbers != numbers.round()).any():
        return "regression"
    raise InputError(
        f"{cells.source}: the labels are whole numbers, which may be classes or amounts. "
        "Set task.kind=multiclass or task.kind=regression."
    )


def _labels(cells: Cells, columns: list[str], kind: Kind) -> pl.Series:
    """A multilabel task's label names those that hold, in one text. One column lists them so already."""
    if kind == "binary":
        return cells.flags(columns[0]).cast(pl.Int8)
    if kind == "regression":
        return cells.numbers(columns[0])
    if kind == "multiclass":
        return cells.ids(columns[0])
    if len(columns) == 1:
        names = cells.words(columns[0]).fill_null("").str.extract_all(r"[^;|,\s](?:[^;|,]*[^;|,\s])?")
        return names.list.unique().list.sort().list.join(LABEL_SEPARATOR)
    flags = pl.DataFrame([cells.flags(column) for column in sorted(columns)])
    holding = (pl.when(pl.nth(place)).then(pl.lit(name[6:])) for place, name in enumerate(flags.columns))
    label = pl.concat_str(holding, separator=LABEL_SEPARATOR, ignore_nulls=True)
    return flags.select(pl.when(pl.all_horizontal(pl.all().is_not_null())).then(label)).to_series()
