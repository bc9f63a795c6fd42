"""From the files that a user names to their cells: tables of one form are stacked, and others are joined to them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.corpora.table.files import all_cells, encodings_for, key, open_tables, require
from chartfuse.data.corpora.table.joining import SideTable, decide_join, everyone_in, join_all
from chartfuse.data.corpora.table.layout import INPUTS, ColumnOptions, Join, Layout
from chartfuse.data.record import Ledger
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tables.reader import Table, fold

ADD_IT = "The model reads it. Add it, empty if it is unknown, or use --map NAME=HEADER."


def training_tables(
    sources: Sequence[Path | Frame], options: ColumnOptions, conventions: Conventions, ledger: Ledger
) -> tuple[list[Cells], list[Join]]:
    """The tables that have the label, each with the columns of those that do not."""
    named = [options.label, *(name for name, _, _ in options.roles())]
    if options.followed:
        named.append(options.followed)
    encodings = encodings_for(options.encoding, new_data=False)
    opened = open_tables(sources, {name: name for name in named}, encodings, conventions)
    labelled = [table for table in opened if key(options.label) in table.found]
    if not labelled:
        require(opened[0], named)
    tables = [all_cells(table) for table in labelled]
    _check_has_rows(tables)
    ledger.sources += map(str, labelled)

    sides = []
    headers = {header: header for header in tables[0].headers.values()}
    for path in (table.source.path for table in opened if table not in labelled):
        (table,) = open_tables([path], headers, encodings, conventions)  # the shared id shows which row is its header
        cells = all_cells(table)
        _check_has_rows([cells])
        join = decide_join(cells, tables, options)
        require(table, [join.by])
        sides.append(SideTable.read(cells, join, ledger))
        ledger.sources.append(str(table))

    joined = [header for side in sides for header in side.columns]
    own = [name for name in named if key(name) not in map(key, joined)]
    read = [*tables, *(side.cells for side in sides)]
    ignored_elsewhere = [name for name in options.ignore if any(key(name) in cells.headers for cells in read)]
    for table in labelled:
        require(table, [name for name in own if name not in ignored_elsewhere], also_known=joined)
    return join_all(tables, sides, ledger), [side.join for side in sides]


def new_tables(
    sources: Sequence[Path | Frame], layout: Layout, columns: Mapping[str, str], ledger: Ledger
) -> list[Cells]:
    """New data may come in the parts that training's did, or already joined."""
    inputs = [column.name for column in layout.having(*INPUTS) if not column.optional]
    conventions = Conventions(usual_date_order=layout.date_order)
    encodings = encodings_for(layout.encoding, new_data=True)
    sides = []
    whole = []
    for table in open_tables(sources, _wanted(layout, columns), encodings, conventions):
        ledger.sources.append(str(table))
        if join := _join_of(table, layout, inputs):
            require(table, [join.by])
            sides.append(SideTable.read(all_cells(table), join, ledger))
        else:
            whole.append(table)

    joined = {key(header) for side in sides for header in side.columns}
    needed = [name for name in inputs if key(name) not in joined]
    if needed and not whole:
        raise InputError(f"None of {listed(ledger.sources)} has a column {listed(needed)}. {ADD_IT}")
    tables = [_new_cells(table, needed, ledger) for table in whole] or [everyone_in(sides)]
    _check_has_rows(tables)
    return join_all(tables, sides, ledger)


def _wanted(layout: Layout, columns: Mapping[str, str]) -> dict[str, str]:
    """The header to look for, by each column's name."""
    names = [*layout.label.columns, *(column.name for column in layout.columns)]
    names += [header for join in layout.joins for header in join.headers]
    wanted = {name: name for name in names}
    for given, header in columns.items():
        if not (name := next((name for name in wanted if fold(name) == fold(given)), None)):
            raise InputError(f"--map: the model knows no column {given}. {nearest(given, wanted)}")
        wanted[name] = header
    return wanted


def _join_of(table: Table, layout: Layout, inputs: Sequence[str]) -> Join | None:
    """The side table that this one stands for: it has that one's columns, and no other input."""
    present = {key(name) for name in inputs if key(name) in table.found}
    if len(present) == len(inputs) or key(layout.label.name) in table.found:
        return None
    for join in layout.joins:
        own = {key(header) for header in join.headers}
        has_its_columns = own <= table.found.keys() if join.long else bool(own & table.found.keys())
        if has_its_columns and present <= own:
            return join
    return None


def _new_cells(table: Table, needed: Sequence[str], ledger: Ledger) -> Cells:
    absent = [name for name in needed if key(name) not in table.found]
    frame = table.source.frame
    if frame and frame.is_sparse and 0 < len(absent) < len(needed):
        ledger.noted[f"inputs that are not given, and read as missing: {listed(absent)}"] += len(absent)
    else:
        require(table, needed, ADD_IT)
    return table.read() if frame else all_cells(table)


def _check_has_rows(tables: Sequence[Cells]) -> None:
    if not any(cells.frame.height for cells in tables):
        raise InputError(f"{tables[0].source} has no rows.")
