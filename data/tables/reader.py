"""Finds a table's columns by name, in any file format, and yields its cells as text."""

import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import fastexcel
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from chartfuse.data.base import limits
from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.base.threads import ahead
from chartfuse.data.tables.cells import ROW, Cells, Conventions
from chartfuse.data.tables.decoding import not_text
from chartfuse.data.tables.delimited import HEAD_ROWS, DelimitedFile
from chartfuse.data.tables.frames import Frame
from chartfuse.data.tables.quoting import header_names, is_header
from chartfuse.data.tables.workbook import open_workbook, read_sheet

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
DELIMITED = (".csv", ".tsv", ".txt", ".tab")
SUFFIXES = (*DELIMITED, ".parquet", ".jsonl", ".ndjson", *WORKBOOKS)
COMPRESSED = (".gz", ".bz2", ".zst")
ANY_ENCODING = ("ascii", "utf_8", "utf_16", "gb18030")

Columns = Mapping[str, Sequence[str]]
"""Our name for each column, and the headers that it may have in a file."""


@dataclass(frozen=True)
class Source:
    path: Path
    """Unused if there is a `frame`."""
    sheet: str | None = None
    encodings: Sequence[str] = ("utf-8",)
    conventions: Conventions = field(default_factory=Conventions)
    frame: Frame | None = None

    def __str__(self) -> str:
        if self.frame:
            return str(self.frame)
        return f"{self.path} (sheet {self.sheet})" if self.sheet else str(self.path)


class Table:
    """An open table. `found` maps our column names to their places in `header`."""

    def __init__(self, source: Source, columns: Columns) -> None:
        self.source = source
        self._columns = columns
        self._sheets: dict[str, _Grid] = {}
        if not (source.frame or source.path.is_file()):
            problem = "is a folder, where a file is needed" if source.path.is_dir() else "does not exist"
            raise InputError(f"{source.path} {problem}.")
        with _explained(source):
            self._file = self._open()
        limits.COLUMNS.check(len(self._file.header), source)
        self.header = [name.strip() for name in self._file.header]
        self.found = self._match(self.header)

    def __str__(self) -> str:
        """With the name of the file that was read, if the source is an archive."""
        return str(self._file.path) if isinstance(self._file, DelimitedFile) else str(self.source)

    def require(self, names: Sequence[str], remedy: str = "") -> None:
        """Refuse a table that lacks one of these columns, and a workbook in which several sheets have them."""
        self._refuse_missing_columns(names, remedy)
        self._refuse_several_sheets(names)

    def _refuse_missing_columns(self, names: Sequence[str], remedy: str) -> None:
        if missing := [self._columns[name][0] for name in names if name not in self.found]:
            if is_header(self.header) or len(self.found) == len(self.header):
                seen = f"Its header reads: {header_names(self.header)}."
            else:
                seen = "It needs a first row that names its columns."
            raise InputError(f"{self.source} has no column {', '.join(missing)}. {seen} {remedy}".strip())

    def _refuse_several_sheets(self, names: Sequence[str]) -> None:
        needed = set(names if len(names) > 1 else self.found)
        sheets = [
            name
            for name, grid in self._sheets.items()
            if grid.frame.height and needed <= self._match(grid.header).keys()
        ]
        if len(sheets) > 1:
            remedy = self.source.conventions.remedy("`sheet`, with a table for each", "put their rows on one sheet")
            raise InputError(f"{self.source} has the table's columns on the sheets {', '.join(sheets)}. {remedy}.")

    def blocks(self, others: Mapping[str, int] | None = None) -> Iterator[Cells]:
        """The found columns, and `others` by their places, a block of rows at a time. Blank rows are left out."""
        places = {**self.found, **(others or {})}
        headers = {name: self.header[place] for name, place in places.items()}
        folded = [fold(name) for name in self.header]
        if twice := next((self.header[place] for place in places.values() if folded.count(folded[place]) > 1), None):
            raise InputError(f"{self.source} has two columns named {twice}. Rename or delete one.")

        row = self._file.first_row
        with _explained(self.source):
            for block in ahead(self._file.blocks(sorted(set(places.values())))):
                frame = block.select(pl.col(str(place)).alias(name) for name, place in places.items())
                frame = frame.with_row_index(ROW, row)
                row += block.height
                if not self.source.frame:
                    frame = _without_blank_rows(frame)
                yield Cells(frame, str(self.source), headers, self.source.conventions, self._semicolons)

    def read(self, others: Mapping[str, int] | None = None) -> Cells:
        blocks = list(self.blocks(others))
        return blocks[0].over(pl.concat(block.frame for block in blocks))

    @property
    def _semicolons(self) -> bool:
        return isinstance(self._file, DelimitedFile) and self._file.delimiter == ";"

    def _open(self) -> _File:
        if frame := self.source.frame:
            columns = [column.alias(str(place)) for place, column in enumerate(frame.columns)]
            return _Grid(frame.header, pl.DataFrame(columns), first_row=1)
        path = self.source.path
        kind = format_of(path)
        if kind == ".zip":
            return self._open_archive(path)
        if kind == ".parquet":
            return _ParquetFile(path)
        if kind in (".jsonl", ".ndjson"):
            return _read_json_lines(path)
        if kind in WORKBOOKS:
            return self._read_workbook(path)
        return DelimitedFile(path, self.source.encodings, self._rate)

    def _open_archive(self, path: Path) -> DelimitedFile:
        """The one file in it whose header matches best."""
        archive = zipfile.ZipFile(path)
        limits.ARCHIVE_BYTES.check(sum(member.file_size for member in archive.infolist()), path)
        members = [zipfile.Path(archive, name) for name in archive.namelist()]
        files = [
            DelimitedFile(member, self.source.encodings, self._rate)
            for member in members
            if member.suffix.lower() in DELIMITED and not member.name.startswith(".")
        ]
        if not files:
            raise InputError(f"{path} holds no CSV file. Unpack it, and name the table.")
        most = max(len(self._match(file.header)) for file in files)
        best = [file for file in files if len(self._match(file.header)) == most]
        if most and len(best) > 1:
            names = ", ".join(file.path.name for file in best)
            raise InputError(f"{path} has the table's columns in {names}. Unpack it, and name the files to read.")
        return best[0]

    def _read_workbook(self, path: Path) -> _Grid:
        """Find each sheet's header row, and return the sheet whose header matches best."""
        book = open_workbook(path)
        if self.source.sheet not in (None, *book.sheet_names):
            raise InputError(f"{path} has no sheet {self.source.sheet}. Its sheets: {', '.join(book.sheet_names)}.")

        names = [self.source.sheet] if self.source.sheet else book.sheet_names
        for name in names:
            sheet = read_sheet(book, name)
            grids = (
                _Grid([cell or "" for cell in cells], sheet[number + 1 :], first_row=number + 2)
                for number, cells in enumerate(sheet.head(HEAD_ROWS).iter_rows())
            )
            self._sheets[name] = self._likeliest(grids)
        return self._likeliest(self._sheets.values())

    def _likeliest(self, grids: Iterable[_Grid]) -> _Grid:
        empty = _Grid([], pl.DataFrame(), first_row=1)
        return max(grids, key=lambda grid: (self._rate(grid.header), grid.frame.height > 0), default=empty)

    def _rate(self, cells: Sequence[str]) -> int:
        """How much a row looks like the header: by the columns that it names, and failing that by its width."""
        return 10_000 * len(self._match(cells)) or sum(bool(cell.strip()) for cell in cells)

    def _match(self, cells: Sequence[str]) -> dict[str, int]:
        places = {fold(cell): place for place, cell in enumerate(cells)}
        matches = {}
        for name, headers in self._columns.items():
            for header in headers:
                if fold(header) in places:
                    matches[name] = places[fold(header)]
                    break
        return matches


def fold(name: str) -> str:
    """A header without the differences that saving and retyping bring."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def format_of(path: Path) -> str:
    return (Path(path.stem) if path.suffix in COMPRESSED else path).suffix.lower()


def table_files(folder: Path) -> list[Path]:
    """The tables in a folder, without hidden files and Excel's lock files."""
    files = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
    return sorted(path for path in files if format_of(path) in SUFFIXES)


def sheet_names(path: Path) -> list[str | None]:
    """A workbook's sheets; any other file is one table without a name."""
    if format_of(path) not in WORKBOOKS or not path.is_file():
        return [None]
    with _explained(Source(path)):
        return list(open_workbook(path).sheet_names)


class _File(Protocol):
    header: list[str]
    first_row: int

    def blocks(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        """At least one block, with text columns named by their places."""


@dataclass
class _Grid:
    header: list[str]
    frame: pl.DataFrame
    first_row: int

    def blocks(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame([_as_text(self.frame.to_series(column)).alias(str(column)) for column in columns])


class _ParquetFile:
    first_row = 1

    def __init__(self, path: Path) -> None:
        self._file = pyarrow.parquet.ParquetFile(path)
        self.header: list[str] = self._file.schema_arrow.names

    def blocks(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        names = [self.header[column] for column in columns]
        empty = self._file.schema_arrow.empty_table().select(names)
        batches = self._file.iter_batches(200_000, columns=names) if self._file.metadata.num_rows else [empty]
        for batch in batches:
            frame = pl.DataFrame(batch)
            yield pl.DataFrame([_as_text(frame[self.header[column]]).alias(str(column)) for column in columns])


def _read_json_lines(path: Path) -> _Grid:
    content = pa.input_stream(path).read(limits.JSON_BYTES.most + 1)
    limits.JSON_BYTES.check(len(content), path)
    try:
        frame = pl.read_ndjson(content.removeprefix(b"\xef\xbb\xbf"), infer_schema_length=None)
    except pl.exceptions.PolarsError:  # its message would quote the line
        raise InputError(f"{path} is not JSON Lines in UTF-8, with one whole object on each line.") from None
    return _Grid(frame.columns, frame, first_row=1)


def _without_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    first_column = frame.to_series(1)  # after the row numbers
    if (first_column.str.strip_chars() != "").fill_null(False).all():
        return frame
    return frame.filter(pl.any_horizontal(pl.exclude(ROW).str.strip_chars() != ""))


def _as_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        return column.cast(pl.List(pl.String)).list.join(";")
    if isinstance(column.dtype, pl.Struct):
        return column.struct.json_encode()
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_seconds().cast(pl.String)
    return column.cast(pl.String)


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        remedy = source.conventions.remedy("its `encoding`, such as cp1252,", "save it in the encoding UTF-8")
        raise InputError(f"{not_text(source, source.encodings)}. {remedy}.") from None
    except (
        OSError,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
        fastexcel.FastExcelError,
        pl.exceptions.PolarsError,
    ) as error:
        remedy = f"Is it cut short, or not a {format_of(source.path)} file?"
        if source.frame:
            remedy = "Drop the columns that hold neither numbers, words nor times."
        raise InputError(f"{source} cannot be read: {first_line(error)}. {remedy}") from error
