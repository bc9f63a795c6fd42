"""Excel and OpenDocument workbooks, whose sheets are read whole."""

import re
import zipfile
from contextlib import suppress
from functools import reduce
from pathlib import Path

import fastexcel
import polars as pl

from chartfuse.data import limits

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')


def open_workbook(path: Path) -> fastexcel.ExcelReader:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # an .xls file is not packed
        limits.WORKBOOK_BYTES.check(sum(part.file_size for part in archive.infolist()), path)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:  # one stray cell far away makes all the cells before it take memory
                if last := _LAST_CELL.search(sheet.read(4096)):
                    columns = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, last[1], 0)
                    limits.SHEET_CELLS.check(columns * int(last[2]), path)
    return fastexcel.read_excel(path)


def read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
