"""Excel and OpenDocument workbooks, whose sheets are read whole."""

import re
import zipfile
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from chartfuse.data import limits

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_ROW, _FAR_COLUMN = re.compile(rb'row r="(\d+)"'), re.compile(rb' r="([A-Z]{2,3})\d')


def open_workbook(path: Path) -> fastexcel.ExcelReader:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # an .xls file is not packed
        limits.WORKBOOK_BYTES.check(sum(part.file_size for part in archive.infolist()), path)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                limits.SHEET_CELLS.check(_cells(sheet), path)
    return fastexcel.read_excel(path)


def read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()


def _cells(sheet: IO[bytes]) -> int:
    """One stray cell far away makes all the cells before it take memory. Some writers do not state the range."""
    rows, columns = 0, {b"Z"}
    while block := sheet.read(1 << 20):
        if stated := _LAST_CELL.search(block[:4096]):
            rows, columns = int(stated[2]), {stated[1]}
            break
        rows = max([rows, *map(int, _ROW.findall(block))])
        columns.update(_FAR_COLUMN.findall(block))
    return rows * max(reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, one, 0) for one in columns)
