"""Excel and OpenDocument workbooks, whose sheets are read whole."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from chartfuse.data.base import limits

BLOCK_BYTES = 8 << 20
_ROW_START = r"<(?:\w+:)?row[\s/>]"
_CELL_START = r"<(?:\w+:)?c[\s/>]"
_REFERENCE = r"""\sr\s*=\s*["'][A-Za-z]*[0-9]+"""
# Up to cell BZ999999 a sheet is within the limit. This finds other references, and cells with an odd one or none.
_FAR = (
    r"""\sr(?:\s+=|=[^"]|="(?:[a-z]|[AB][a-z]|[C-Z][A-Za-z]|[A-Z]{2}[A-Za-z]|[A-Z]*[0-9]{7}))"""
    r"|<(?:[A-Za-z0-9_]+:)?c(?:[/>]|\s(?:[^r]|r[^=]))"
)


def open_workbook(path: Path) -> fastexcel.ExcelReader:
    """One stray cell far away makes all the cells before it take memory, so each sheet is measured first."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # an .xls file is not packed
        limits.WORKBOOK_BYTES.check(sum(part.file_size for part in archive.infolist()), path)
        for part in archive.infolist():
            name = part.filename.lower()
            with archive.open(part) as sheet:
                if name.endswith(".bin") and "worksheets/" in name:
                    limits.SHEET_CELLS.check(_binary_range(sheet.read()), path)
                elif not name.endswith(".bin") and _may_have_far_cells(sheet):
                    sheet.seek(0)
                    limits.SHEET_CELLS.check(_xml_range(sheet), path)
    return fastexcel.read_excel(path)


def read_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()


def _may_have_far_cells(sheet: IO[bytes]) -> bool:
    return any(text.str.contains(_FAR).any() for text in _whole_tags(sheet))


def _xml_range(sheet: IO[bytes]) -> int:
    """How many cells the sheet's range spans. The range that it states may be absent or wrong, so this counts."""
    last_row = last_column = 0
    rows = 0
    cells_in_row = 0
    for text in _whole_tags(sheet):
        pieces = text.str.replace_all(_ROW_START, "\0 ").str.split("\0").explode()
        rows += len(pieces) - 1
        cells = pieces.str.count_matches(_CELL_START).to_list()
        cells[0] += cells_in_row  # the row that the last block left open
        cells_in_row = cells[-1]

        stated_row, stated_column = _furthest_reference(pieces)
        last_row = max(last_row, stated_row)
        last_column = max(last_column, stated_column, *cells)
    return max(last_row, rows) * last_column


def _furthest_reference(xml: pl.Series) -> tuple[int, int]:
    """The highest row and the highest column among references such as `r="AB12"`."""
    attributes = pl.DataFrame({"attribute": xml.str.extract_all(_REFERENCE).explode().drop_nulls()})
    reference = pl.col("attribute").str.strip_chars_start(" \t\r\nr=").str.slice(1)

    numbers = reference.str.strip_chars_start("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")
    row = int(attributes.select(numbers.cast(pl.Float64).max()).item() or 0)

    letters = attributes.select(reference.str.strip_chars_end("0123456789").unique()).to_series()
    column = max(map(_column_number, letters), default=0)
    return row, column


def _whole_tags(sheet: IO[bytes]) -> Iterator[pl.Series]:
    """The XML in blocks, each as a column of one text, for Polars's quick search."""
    rest = b""
    while True:
        more = sheet.read(BLOCK_BYTES)
        block = rest + more
        end = block.rfind(b"<") if more and b"<" in more else len(block)
        rest = block[end:]
        yield pl.Series([block[:end].replace(b"\0", b"").decode("latin-1")])
        if not more:
            return


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _binary_range(sheet: bytes) -> int:
    """An .xlsb sheet is records, each with a kind and a size. Kind 0 starts a row, and 1 to 11 are cells."""
    position = 0
    last_row = last_column = 0
    with suppress(IndexError, struct.error):
        while position < len(sheet):
            kind, position = _varint(sheet, position)
            size, position = _varint(sheet, position)
            if kind == 0:
                last_row = max(last_row, struct.unpack_from("<I", sheet, position)[0] + 1)
            elif kind <= 11:
                last_column = max(last_column, struct.unpack_from("<I", sheet, position)[0] + 1)
            position += size
    return last_row * last_column


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """A number of up to four bytes, seven bits to each, and the position after it."""
    number = 0
    for length in range(4):
        number |= (data[position + length] & 0x7F) << (7 * length)
        if data[position + length] < 0x80:
            break
    return number, position + length + 1
