"""A user's own label table, or MEDS's."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.spellings import in_usual_spellings
from chartfuse.data.record import same_id
from chartfuse.data.store import Manifest
from chartfuse.data.tables.cells import Cells, Conventions, as_flags
from chartfuse.data.tables.reader import ANY_ENCODING, SUFFIXES, Source, Table, format_of
from chartfuse.data.tasks.outcomes import LABEL, OUTCOMES
from chartfuse.data.tasks.settings import FORMAT, Kind, TaskSettings
from chartfuse.data.tasks.survival import names_no_event, read_follow_up

STAY_KEYS = ["stay_id", "hadm_id", "CPSC_Case_Number"]
SUBJECT_KEYS = ["subject_id", "patient_id", "stay_id"]
PREDICTION_TIME = "prediction_time"
EVENT_TIME = "event_time"
# These may hold the prediction time, or as well the time of the outcome.
DOUBTFUL_TIMES = ["time", "prediction_date", "pred_time", "index_time", "index_date", "cutoff", "cutoff_time"]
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
    """Each has a stay's `key` and a `label`, and a `cutoff` if the table gives prediction times.

    With `task.within`, the label is the time of the event. A survival time also has `followed` or `followed_until`.
    """
    kind: Kind
    why_none: str | None
    """The message for a task that needs labels, if the table has no label column. `predict` needs none."""


def read_labels(path: Path, task: TaskSettings, manifest: Manifest, format: int = FORMAT) -> Labels:
    """Prediction times are read on the clock of the store that `manifest` describes."""
    files = _table_files(path)
    wanted = {LABEL + name: [name] for name in task.columns or ([EVENT_TIME] if task.within else USUAL)}
    follow_up = _follow_up_column(task)
    as_in_format_1 = format == manifest.format == 1  # such a run must find its samples again
    zone = None if manifest.zoned else manifest.timezone
    conventions = Conventions(timezone=zone)
    sources = [Source(file, encodings=ANY_ENCODING, conventions=conventions) for file in files]
    tables = [_open(source, wanted | follow_up, manifest, as_in_format_1) for source in sources]
    blocks = [table.read() for table in tables]
    cells = blocks[0].over(pl.concat([block.frame for block in blocks], how="diagonal"))

    filled = [name for name in wanted if cells.names(name).count()]
    if filled and task.columns:
        for table in tables:
            table.require(list(wanted), "Check task.columns.")
    columns = list(wanted)
    if not task.columns:
        columns = (filled or columns)[:1]

    kind = "binary" if task.within else _kind(cells, columns, task)
    outcome = OUTCOMES[kind]
    labels = _event_times(cells, columns, manifest) if task.within else outcome.read(cells, columns, format)
    rows = pl.DataFrame([same_id(cells.ids("key")), labels.alias("label")])
    keys = ["key"]
    if "cutoff" in cells.frame.columns:
        if manifest.traits.undated:
            raise InputError(f"{path} gives {PREDICTION_TIME}, but the store has no dates. Drop it, and set task.at.")
        rows = rows.with_columns(cells.times("cutoff"))
        keys.append("cutoff")
        cells.refuse("cutoff", rows["cutoff"].is_null(), "each row needs its prediction time")
    if follow_up:
        rows = _with_follow_up(rows, cells, tables, task, manifest)
    dated = {"cutoff": PREDICTION_TIME, "followed_until": task.followed_until}
    times = [header for name, header in dated.items() if header and name in cells.frame.columns]
    if times and zone is None and rows.height and not as_in_format_1:
        _check_clock(path, bool(conventions.zoned), manifest, times[0])

    compared = rows
    if format > 1:
        compared = rows.with_columns(label=outcome.renamed(rows["label"], in_usual_spellings))
    differs = pl.any_horizontal(pl.col("label", *follow_up).n_unique().over(keys) > 1)
    conflicting = compared.select(pl.col("key").is_not_null() & differs)
    cells.refuse("key", conflicting.to_series(), "that stay has two labels for one prediction time")

    why_none = None
    if not any(name in cells.frame.columns for name in wanted):
        why_none = (
            f"{files[0]} has no column {columns[0].removeprefix(LABEL)}. "
            f"Its header reads: {', '.join(tables[0].header)[:300]}. Name the label column with task.columns=NAME."
        )
    return Labels(rows.unique(keys, keep="first", maintain_order=True), kind, why_none)


def _event_times(cells: Cells, columns: list[str], manifest: Manifest) -> pl.Series:
    if len(columns) > 1:
        raise InputError("With task.within, task.columns names one column, which has the time of the event.")
    if manifest.traits.undated:
        raise InputError(f"task.within needs the times of events from {cells.source}, but the store has no dates.")
    times = cells.times(columns[0])
    if times.count() and (manifest.zoned or not manifest.timezone):
        _check_clock(cells.source, bool(cells.conventions.zoned), manifest, columns[0].removeprefix(LABEL))
    return times


def follow_up_unit(task: TaskSettings, manifest: Manifest) -> str:
    """What is known of the unit of a survival time: the name of its column."""
    if task.definition.labels_are_in_store and manifest.label:
        return manifest.label.get("followed") or ""
    return "days" if task.followed_until else task.followed or "followed"


def followed_from_cutoff(samples: pl.DataFrame) -> pl.DataFrame:
    """Where the table says until when each was followed, the days from the prediction time, if any are left."""
    if "followed_until" not in samples.columns:
        return samples
    days = (pl.col("followed_until") - pl.col("cutoff")) / timedelta(days=1)
    return samples.with_columns(followed=pl.when(days > 0).then(days))


def _follow_up_column(task: TaskSettings) -> dict[str, list[str]]:
    """Our name for it and its header, if the outcome is a survival time."""
    if task.followed and task.followed_until:
        raise InputError("task.followed and task.followed_until both name the follow-up. Choose one.")
    is_named = bool(task.followed or task.followed_until)
    is_timed = OUTCOMES[task.kind].is_timed if task.kind else is_named
    if not is_timed:
        return {}
    if task.within:
        raise InputError("task.within makes the label yes or no. For a survival time, set task.horizons in its place.")
    if task.retrospective:
        raise InputError("task.retrospective=true has no prediction time from which to count a survival time.")
    if task.followed_until:
        return {"followed_until": [task.followed_until]}
    return {"followed": [task.followed or "followed"]}


def _with_follow_up(
    rows: pl.DataFrame, cells: Cells, tables: list[Table], task: TaskSettings, manifest: Manifest
) -> pl.DataFrame:
    """A row without its follow-up has no label."""
    (name,) = _follow_up_column(task)
    if rows["label"].count():
        for table in tables:
            table.require([name], f"Name the follow-up's column with task.{name}=NAME.")
    if task.followed_until:
        if manifest.traits.undated:
            raise InputError("task.followed_until needs dates, and the store has none. Use task.followed.")
        followed = cells.times(name)
        if "cutoff" in rows.columns:
            is_negative = (followed.dt.date() < rows["cutoff"].dt.date()).fill_null(False)
            cells.refuse(name, is_negative, f"follow-up cannot end before {PREDICTION_TIME}. Mend or empty that cell")
    else:
        if len(task.at) > 1 and "cutoff" not in rows.columns and rows["label"].count():
            raise InputError(
                f"{cells.source} gives one follow-up for each stay, which cannot count from several times in task.at. "
                f"Give each row its {PREDICTION_TIME}, or say when follow-up ended with task.followed_until."
            )
        followed = read_follow_up(cells, name)
    return rows.with_columns(followed.alias(name), label=pl.when(followed.is_not_null()).then("label"))


def _table_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("[!.~]*") if format_of(file) in SUFFIXES)
    if not files:
        raise InputError(f"task.labels={path} holds no tables.")
    return files


def _open(source: Source, labels: dict[str, list[str]], manifest: Manifest, as_in_format_1: bool) -> Table:
    if as_in_format_1:
        keys = ["stay_id", "hadm_id", "id", "subject_id"]
        return Table(source, labels | {"key": keys, "cutoff": [PREDICTION_TIME, "time"]})
    keys = SUBJECT_KEYS if manifest.traits.histories else STAY_KEYS
    columns = labels | {"key": keys, "cutoff": [PREDICTION_TIME]}
    table = Table(source, columns | {"id": ["id"], "doubtful": DOUBTFUL_TIMES})

    positions = dict(table.found)
    doubtful = positions.pop("doubtful", None)
    if doubtful is not None and "cutoff" not in positions and doubtful not in positions.values():
        raise InputError(
            f"{source} has a column {table.header[doubtful]}, which may or may not be when the prediction is made. "
            f"If it is, rename it {PREDICTION_TIME}. If not, give it a name such as outcome_time."
        )

    # `id` may only number the rows, unless no other column could name the stay.
    all_columns_are_known = len(set(positions.values())) == sum(map(bool, table.header))
    if "key" not in positions and "id" in positions and all_columns_are_known:
        return Table(source, columns | {"key": ["id"]})
    table.require(["key"], f"A label table has {keys[0]}, the label, and perhaps {PREDICTION_TIME}.")
    return table


def _check_clock(path: object, zoned: bool, manifest: Manifest, column: str = PREDICTION_TIME) -> None:
    """With no zone named for the store, the labels' times must be written as the store's were."""
    if zoned and manifest.format == 1:
        raise InputError(
            f"{path} gives {column} with a zone, but this store is of format 1, which does not say what zone "
            "its own times are in. Prepare the store again."
        )
    if zoned and not manifest.zoned:
        raise InputError(
            f"{path} gives {column} with a zone, but the store's times have none. Write it without, "
            "on the clock of the other files, or set `timezone` in the export's mapping and prepare it again."
        )
    if manifest.zoned and not zoned:
        raise InputError(
            f"{path} gives {column} without a zone, but the store's times came with zones. Write it with one, "
            "as in 2024-01-31T13:05+08:00, or set `timezone` in the export's mapping and prepare it again."
        )


def _kind(cells: Cells, columns: list[str], task: TaskSettings) -> Kind:
    if _follow_up_column(task):
        if len(columns) > 1:
            raise InputError("A survival time has one event, but task.columns names several.")
        header = cells.headers.get(columns[0], "")
        if names_no_event(header):
            raise InputError(
                f"{cells.source}: the label {header} may be 1 for those without the event. "
                "Give a column named event, that is 1 for the event and 0 for the censored."
            )
        return "survival"
    if len(columns) > 1:
        if task.kind and not OUTCOMES[task.kind].takes_several_columns:
            raise InputError(
                f"task.columns names several columns, which makes a multilabel task, but task.kind={task.kind}."
            )
        return task.kind or "multilabel"
    usual = None if task.columns else USUAL[columns[0].removeprefix(LABEL)]
    return task.kind or usual or _guess(cells, columns[0])


def _guess(cells: Cells, column: str) -> Kind:
    words = cells.filled(column)
    if as_flags(words).count() == words.count():
        return "binary"
    numbers = cells.numbers(column, strict=False)
    if numbers.count() <= words.count() / 2:
        return "multiclass"
    if numbers.count() < words.count():
        what = "are mostly numbers, but not all"
    elif words.str.contains(r"^0\d").any():
        what = "are numbers, some with a leading zero"
    elif (numbers == numbers.round()).all():
        what = "are whole numbers"
    else:
        return "regression"
    raise InputError(
        f"{cells.source}: the labels {what}, and may be classes or amounts. "
        "Set task.kind=multiclass or task.kind=regression."
    )
