"""Joins the tables that have no label to those that have, by the id that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.table.files import key, words_of
from chartfuse.data.corpora.table.guessing import guess_column, is_identifier
from chartfuse.data.corpora.table.layout import ColumnOptions, Join, LongForm
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import ROW, Cells, Origin

ID = "_id"
ONE_ROW_EACH = (
    "A joined table has one row for each id, or three columns: the id, a kind and a value or text. "
    "Pass any others to --ignore. "
    "Read repeated, timed records as an export, with `chartfuse draft emr`"
)


def decide_join(side: Cells, labelled: Sequence[Cells], options: ColumnOptions) -> Join:
    shared = [header for name, header in side.headers.items() if any(name in cells.headers for cells in labelled)]
    stated = [name for name in (options.id, options.patient) if name and key(name) in map(key, shared)]
    harmless = {key(name) for name in (*stated, *options.ignore)}
    others = [header for header in shared if key(header) not in harmless]
    if stated and not others:
        by = stated[0]
    elif not stated and len(others) == 1 and is_identifier(guess_column(others[0], words_of(labelled, others[0]))):
        by = others[0]
    else:
        raise InputError(
            f"{side.source} has no column {options.label}. A table without the label is joined to {labelled[0].source} "
            f"if they share only the column of --id or --patient, but they share {listed(shared) or 'none'}."
        )

    own = [side.headers[name] for name in side.frame.columns if name != ROW and side.headers[name] not in shared]
    used = [header for header in own if key(header) not in harmless and side.words(key(header)).count()]
    if len(used) == 2 and _distinct_rows(side, by, used).frame[ID].is_duplicated().any():
        kind, value = sorted(used, key=lambda header: side.raw(key(header)).n_unique())
        kinds = _kinds(side, kind)
        if guess_column(kind, kinds).role == "category":
            return Join(by=by, columns=_common_kinds(kinds), long=LongForm(kind=kind, value=value))
    return Join(by=by, columns=own)


@dataclass(frozen=True)
class SideTable:
    join: Join
    cells: Cells
    """With the `ID` of each row."""
    columns: list[str]
    """The headers that it adds."""
    parts: list[pl.DataFrame]
    """Each has one row for an `ID`, with the `ROW` that it is in and its cells. The long form has one for each kind."""

    @classmethod
    def read(cls, cells: Cells, join: Join, ledger: Ledger) -> Self:
        if not join.long:
            headers = [header for header in join.columns if key(header) in cells.headers]
            cells = _distinct_rows(cells, join.by, headers, ledger)
            _refuse_repeats(cells, join.by, cells.frame[ID])
            return cls(join, cells, headers, [cells.frame.select(ID, ROW, *map(key, headers))])

        cells = _distinct_rows(cells, join.by, [join.long.kind, join.long.value], ledger)
        kinds = _as_keys(_kinds(cells, join.long.kind))
        _refuse_repeats(cells, join.by, cells.frame[ID] + kinds)
        names = [key(kind) for kind in join.columns]
        is_read = kinds.is_in(names).fill_null(False)
        read = ledger.keep(cells.frame, is_read, f"rows of {cells.source} whose {join.long.kind} is empty, rare or new")
        values = cells.raw(key(join.long.value))
        parts = [cells.frame.select(ID, ROW, values.alias(name)).filter(kinds == name) for name in names]
        return cls(join, cells.over(read), join.columns, parts)

    def joined_to(self, cells: Cells) -> Cells:
        if key(self.join.by) not in cells.headers:
            raise InputError(f"{cells.source} has no column {self.join.by}, by which {self.cells.source} is joined.")
        if taken := [header for header in self.columns if key(header) in cells.headers]:
            first = cells.joined[key(taken[0])].source if key(taken[0]) in cells.joined else cells.source
            raise InputError(f"{first} and {self.cells.source} both have {listed(taken)}. Rename or delete one.")
        ids = _ids(cells, self.join.by).to_frame()
        added = []
        origins = {}
        for part in self.parts:
            found = ids.join(part, ID, "left", maintain_order="left")
            for column in found.drop(ID, ROW).get_columns():
                added.append(column)
                origins[column.name] = Origin(self.cells.source, self.cells.semicolons, found[ROW])
        return replace(
            cells,
            frame=cells.frame.hstack(added),
            headers={**cells.headers, **{key(header): header for header in self.columns}},
            joined={**cells.joined, **origins},
        )

    def count_unmatched(self, tables: Sequence[Cells], ledger: Ledger) -> int:
        """Counts the rows on either side that have no partner, and returns how many of `tables`' rows have one."""
        ids = pl.concat([_ids(cells, self.join.by) for cells in tables])
        own = self.cells.frame
        ledger.keep(own, own[ID].is_in(ids.implode()), f"rows of {self.cells.source} whose {self.join.by} has no row")
        matched = int(ids.is_in(own[ID].implode()).sum())
        ledger.noted += {f"rows that {Path(self.cells.source).name} has nothing for": len(ids) - matched}
        return matched


def join_all(tables: Sequence[Cells], sides: Sequence[SideTable], ledger: Ledger) -> list[Cells]:
    """Each row keeps its place, and has empty cells where a side table has nothing for it."""
    tables = list(tables)
    for side in sides:
        tables = [side.joined_to(cells) for cells in tables]
        if not side.count_unmatched(tables, ledger) and side.cells.frame.height:
            raise InputError(f"No {side.join.by} of {side.cells.source} is in {tables[0].source}.")
    return tables


def everyone_in(sides: Sequence[SideTable]) -> Cells:
    """For new data that come without the labels' table: a row for each id, in the order in which they appear."""
    first = sides[0]
    by = first.join.by
    if other := next((side for side in sides if key(side.join.by) != key(by)), None):
        raise InputError(f"Give the table that has both {by} and {other.join.by}, by which the others are joined.")
    ids = pl.concat([side.cells.frame.select(ROW, ID, side.cells.ids(key(by))) for side in sides])
    frame = ids.unique(ID, keep="first", maintain_order=True).drop(ID)
    return replace(first.cells, frame=frame, headers={key(by): by})


def _ids(cells: Cells, by: str) -> pl.Series:
    return same_id(cells.ids(key(by))).alias(ID)


def _distinct_rows(cells: Cells, by: str, headers: Sequence[str], ledger: Ledger | None = None) -> Cells:
    rows = cells.frame.with_columns(_ids(cells, by))
    distinct = rows.drop_nulls(ID).unique([ID, *map(key, headers)], keep="first", maintain_order=True)
    if ledger:
        ledger.dropped += {f"rows of {cells.source} that repeat another, or lack {by}": rows.height - distinct.height}
    return cells.over(distinct)


def _refuse_repeats(cells: Cells, by: str, ids: pl.Series) -> None:
    is_repeat = ~ids.is_first_distinct() & ids.is_not_null()
    cells.refuse(key(by), is_repeat, f"an earlier row has other values for it. {ONE_ROW_EACH}")


def _kinds(cells: Cells, header: str) -> pl.Series:
    return cells.words(key(header)).str.strip_suffix(".")


def _as_keys(kinds: pl.Series) -> pl.Series:
    keys = {kind: key(kind) for kind in kinds.drop_nulls().unique()}
    return kinds.replace_strict(keys, default=None, return_dtype=pl.String)


def _common_kinds(kinds: pl.Series) -> list[str]:
    """A model keeps its columns' names, so a kind that few rows have does not become one."""
    rows = pl.DataFrame({"kind": kinds, "key": _as_keys(kinds)}).drop_nulls()
    counted = rows.group_by("key").agg(pl.col("kind").min(), pl.len()).sort("key")
    return counted.filter(pl.col("len") >= MIN_PATIENTS)["kind"].to_list()
