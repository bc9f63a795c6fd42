"""Finds each stay's row in a file of scores. Where there is any doubt whose a row is, it refuses."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.files import all_cells, encodings_for, key, open_tables, require
from chartfuse.data.corpora.table.keys import read_keys
from chartfuse.data.corpora.table.label import read_label
from chartfuse.data.corpora.table.layout import Layout
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.quoting import quoted
from chartfuse.data.tasks.label_table import STAY_KEYS, SUBJECT_KEYS
from chartfuse.data.traits import traits_of
from chartfuse.launch.comparing.held_out import HeldOut
from chartfuse.launch.comparing.score_spec import ROW_NUMBERS, ScoreSpec

STAY = "_stay"
AT = "at"
MOST_VERSIONS = 5


@dataclass(frozen=True)
class ScoreFile:
    spec: ScoreSpec
    cells: Cells
    """The rows that `spec.where` chooses."""
    matched_by: str
    keys: list[str]
    """The columns of a run's predictions that each row is for."""

    @classmethod
    def read(cls, spec: ScoreSpec, run: HeldOut, has_times: bool) -> Self:
        """Where a stay `has_times`, a file with a column `at` has a score for each, as predictions do."""
        cells = _all_cells(spec, run)
        ids, matched_by = _ids(spec, cells, run)
        cells = _chosen_rows(spec, cells.over(cells.frame.with_columns(ids.alias(STAY))))
        if not cells.frame[STAY].is_in(run.predictions["id"].implode()).any():
            raise InputError(
                f"{spec.file} matches nobody: by {matched_by}, it has no row for any of the "
                f"{run.predictions['id'].n_unique():,} that {run.path} held out. {_id_advice(cells, run)}"
            )
        keys = ["id"]
        if has_times and key(AT) in cells.headers:
            _check_times(spec, cells, run)
            keys.append(AT)
            matched_by += f" and its column {AT}"
        with_markers = replace(cells, conventions=Conventions(missing=tuple(spec.missing)))  # an id of 99 is no marker
        return cls(spec, with_markers, matched_by, keys)

    @property
    def column(self) -> str:
        """The score's, in `cells`."""
        return key(self.spec.column)

    def scores(self, values: pl.Series, kept: pl.DataFrame) -> pl.DataFrame:
        """The `keys` and the `score` of the `kept` samples' stays that have a row. `values` are of all the rows."""
        is_kept = self.cells.frame[STAY].is_in(kept["id"].implode())
        scores = self.cells.frame.select(id=STAY, score=values)
        if AT in self.keys:
            scores = scores.with_columns(self.cells.words(key(AT)).alias(AT))
        scores = scores.filter(is_kept).unique(maintain_order=True)
        if repeated := scores.filter(pl.struct(self.keys).is_duplicated())["id"].n_unique():
            advice = self._version_advice(self.cells.frame.filter(is_kept))
            if AT in kept.columns and AT not in self.keys:
                advice += f" For a score at each prediction time, add a column {AT}, as in predictions.parquet."
            raise InputError(f"{self.spec} has several different scores for each of {repeated:,} ids. {advice}")
        return scores

    def _version_advice(self, rows: pl.DataFrame) -> str:
        """A column with a few values, which tells each id's rows apart, is likely to be the score's version."""
        rows = rows.unique(rows.columns[1:])
        for name, header in self.cells.headers.items():
            versions = rows[name].drop_nulls().unique().sort()
            if name != self.column and len(versions) <= MOST_VERSIONS and rows.select(STAY, name).is_unique().all():
                choices = " or ".join(quoted(version, beside_notes=False) for version in versions)
                return f"Its column {header} tells them apart, as {choices}. Choose with :where={header}=VALUE."
        return "Keep one row for each, or choose rows with :where=COLUMN=VALUE."


def _all_cells(spec: ScoreSpec, run: HeldOut) -> Cells:
    needed = [spec.column, *spec.conditions]
    if spec.id not in (None, ROW_NUMBERS):
        needed.append(str(spec.id))
    path = spec.file.expanduser()
    if path.is_dir():
        raise InputError(f"--score: {spec.file} is a folder, where a file is needed.")
    encodings = encodings_for(
        spec.encoding or (run.info.layout and run.info.layout.encoding) or None, not spec.encoding
    )
    (table,) = open_tables([path], {name: name for name in needed}, encodings, Conventions())
    require(table, needed)
    return all_cells(table)


def _ids(spec: ScoreSpec, cells: Cells, run: HeldOut) -> tuple[pl.Series, str]:
    """Each row's, and in words where they came from."""
    layout = run.info.layout
    numbered_by = layout if layout and not layout.name_of("id") else None
    if spec.id == ROW_NUMBERS and not numbered_by and key(ROW_NUMBERS) not in cells.headers:
        raise InputError(f"--score: {run.path} knows its samples by id, and not by row. Name it with :id=COLUMN.")
    if numbered_by and spec.id in (None, ROW_NUMBERS):
        _check_same_rows(spec, cells, run, numbered_by)
        return pl.int_range(1, cells.frame.height + 1, eager=True).cast(pl.String), "row number"

    column = key(spec.id) if spec.id else _id_column(spec, cells, run)
    ids = same_id(cells.ids(column))
    if numbered_by:
        cells.refuse(column, ids == "0", f"the ids of {run.path} are its table's rows, numbered from 1")
    return ids, f"its column {cells.headers[column]}"


def _id_column(spec: ScoreSpec, cells: Cells, run: HeldOut) -> str:
    """A column is taken by its name alone: any column of small numbers would match some ids."""
    usual = SUBJECT_KEYS if traits_of(run.info.corpus).histories else [*STAY_KEYS, "patientunitstayid"]
    if run.info.layout:
        usual = [str(run.info.layout.name_of("id"))]
    present = [key(name) for name in usual if key(name) in cells.headers]
    if not present and list(cells.headers.keys() - {key(spec.column)}) == [key("id")]:
        present = [key("id")]
    if not present:
        raise InputError(f"{spec.file} has no column {' or '.join(usual)}. {_id_advice(cells, run)}")

    matching = [column for column in present if _matches(cells, column, run)]
    if any(not cells.ids(column).equals(cells.ids(matching[0])) for column in matching):
        headers = " and ".join(cells.headers[column] for column in matching)
        raise InputError(f"{spec.file}: {headers} may each be the id. Name the right one with :id=COLUMN.")
    return (matching or present)[0]


def _matches(cells: Cells, column: str, run: HeldOut) -> int:
    """How many of the held-out ids the column holds."""
    words = same_id(cells.filled(column).str.strip_suffix(".0"))
    return int(run.predictions["id"].unique().is_in(words.implode()).sum())


def _id_advice(cells: Cells, run: HeldOut) -> str:
    matches = {header: _matches(cells, column, run) for column, header in cells.headers.items()}
    likeliest = max(matches, key=matches.__getitem__)
    if 2 * matches[likeliest] > run.predictions["id"].n_unique():
        return f"Its column {likeliest} holds most of the run's ids. If that is what it is, add :id={likeliest}."
    return "Check that it is of the same patients, and name its id column with :id=COLUMN."


def _check_same_rows(spec: ScoreSpec, cells: Cells, run: HeldOut, layout: Layout) -> None:
    """A row's number means something only in the table that the run read."""
    height = cells.frame.height
    expected = run.manifest.kept["stays"] if run.manifest else run.stays["id"].cast(pl.Int64, strict=False).max()
    why = f"{run.path} has no id column, so scores are matched by row number"
    remedy = "Add the score as a column of the table that it read, or fit it again with --id"
    if height != expected:
        raise InputError(f"{why}, but {spec.file} has {height:,} rows for its {expected!s}. {remedy}.")

    rows = read_keys([cells], layout, Ledger(Path()), training=False).select("id", "patient_id")
    if key(layout.label.name) in cells.headers:
        labels = rows.select("id").with_columns(stated=read_label(cells, layout.label, strict=False))
        both = run.predictions.join(labels, "id")
        if both["label"].dtype.is_numeric() and not both["label"].is_close(both["stated"].cast(pl.Float64)).all():
            raise InputError(f"{why}, but {spec.file} has other labels in those rows. {remedy}.")
    if not spec.id and run.stays.join(rows, ["id", "patient_id"], "anti").height:
        raise InputError(
            f"{why}, but {spec.file} does not have that table's columns and rows in their order. {remedy}. "
            f"If its rows are in the same order, add :id={ROW_NUMBERS}."
        )


def _check_times(spec: ScoreSpec, cells: Cells, run: HeldOut) -> None:
    times = run.predictions[AT]
    if not cells.words(key(AT)).is_in(times.implode()).any():
        raise InputError(
            f"{spec.file} matches nobody: its column {AT} has none of the prediction times of {run.path}. "
            "Write them as its predictions.parquet does."
        )


def _chosen_rows(spec: ScoreSpec, cells: Cells) -> Cells:
    for header, value in spec.conditions.items():
        words = cells.names(key(header))
        is_chosen = (words.str.to_lowercase() == value.strip().lower()).fill_null(False)
        if not is_chosen.any():
            seen = ", ".join(map(cells.quote, words.drop_nulls().unique().sort().head(MOST_VERSIONS)))
            raise InputError(f"{spec.file} has no row where {header} is {value}. That column holds {seen}.")
        cells = cells.over(cells.frame.filter(is_chosen))
    return cells
