"""Opens the tables, and finds their columns by header."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.tables.cells import ROW, Cells, Conventions
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tables.quoting import is_header
from chartfuse.data.tables.reader import ANY_ENCODING, Source, Table, fold, table_files

WESTERN = ("cp1252", "latin_1")


def key(header: str) -> str:
    """A column's name in `Cells`. It is the same for every spelling of its header, and is never a Polars pattern."""
    return f":{fold(header)}"


def open_tables(
    sources: Sequence[Path | Frame], wanted: Mapping[str, str], encodings: Sequence[str], conventions: Conventions
) -> list[Table]:
    """`wanted` gives the header to look for, by each column's name."""
    columns = {key(name): [header, name] for name, header in wanted.items()}
    tables = []
    for source in _expanded(sources):
        if isinstance(source, Frame):
            tables.append(Table(Source(Path(), conventions=conventions, frame=source), columns))
        else:
            tables.append(Table(Source(source, encodings=encodings, conventions=conventions), columns))
    return tables


def encodings_for(stated: str | None, new_data: bool) -> Sequence[str]:
    """New data may have been saved by another program, so the encoding stated for training is tried last."""
    if stated is None:
        return (*ANY_ENCODING, *WESTERN)
    return ("ascii", "utf_8", "utf_16", stated) if new_data else (stated,)


def all_cells(table: Table) -> Cells:
    """Every column that has a header."""
    found = {place: name for name, place in table.found.items()}
    places = {key(name): place for place, name in enumerate(table.header) if fold(name) and place not in found}
    places |= table.found
    cells = table.read(places)
    return cells.over(cells.frame.select(ROW, *sorted(places, key=places.__getitem__)))


def require(table: Table, names: Iterable[str], remedy: str = "", also_known: Sequence[str] = ()) -> None:
    """`also_known` are other tables' headers, among which a misspelt name may be too."""
    names = list(names)
    if absent := [name for name in names if key(name) not in table.found]:
        headers = [header for header in table.header if header]
        if is_header(headers) and (hint := nearest(absent[0], [*headers, *also_known])).startswith("Did"):
            remedy = f"{hint} {remedy}"
    table.require([key(name) for name in names], remedy)


def words_of(tables: Sequence[Cells], name: str) -> pl.Series:
    """A column of all the tables together."""
    return pl.concat([cells.words(key(name)) for cells in tables])


def _expanded(sources: Sequence[Path | Frame]) -> list[Path | Frame]:
    expanded: list[Path | Frame] = []
    for source in sources:
        if not (isinstance(source, Path) and source.is_dir()):
            expanded.append(source)
        elif files := table_files(source):
            expanded += files
        else:
            raise InputError(f"{source} holds no tables.")
    return expanded
