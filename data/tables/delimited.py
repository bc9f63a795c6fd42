"""CSV and TSV files, plain or compressed, read in blocks of whole rows."""

import codecs
import csv
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from chartfuse.data.base.errors import InputError
from chartfuse.data.tables.decoding import open_text

BLOCK_BYTES = 16 << 20
HEAD_BYTES = 1 << 20
HEAD_ROWS = 50
QUOTE = ord('"')


class DelimitedFile:
    """The header and the delimiter are the pair that `rate` scores highest. Titles above the header are skipped."""

    def __init__(
        self, path: Path | zipfile.Path, encodings: Sequence[str], rate: Callable[[Sequence[str]], int]
    ) -> None:
        self.path = path
        csv.field_size_limit(max(csv.field_size_limit(), 2 * BLOCK_BYTES + HEAD_BYTES))  # or a long note is an error
        self._stream = open_text(path, encodings)
        lines = self._stream.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty.")

        candidates = [
            (number, delimiter, cells)
            for number, line in enumerate(lines[:HEAD_ROWS])
            for delimiter in ",\t;|"
            for cells in csv.reader([codecs.utf_8_decode(line)[0]], delimiter=delimiter)
        ]
        number, self.delimiter, self.header = max(candidates, key=lambda candidate: rate(candidate[2]))
        self.first_row = number + 2
        self._rest = b"".join(lines[number + 1 :])

    def blocks(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        row = self.first_row
        ended = False
        while not ended:
            more = self._stream.read(BLOCK_BYTES)
            ended = len(more) < BLOCK_BYTES
            data = self._rest + more
            end, regular = self._whole_rows(data, ended)
            block = data[:end]
            self._rest = data[end:]
            if not ended and not block:
                remedy = "Is a quote left open?" if QUOTE in data else "Cut it into its notes."
                raise InputError(f"{self.path}, row {row}, is over {BLOCK_BYTES >> 20} MB long. {remedy}")

            frame = self._parse(block, columns, row)
            if not regular and frame.height < len(block.splitlines()):
                self._refuse_open_quote(block, row)
            row += frame.height
            yield frame

    def _whole_rows(self, data: bytes, ended: bool) -> tuple[int, bool]:
        """Where the last whole row ends, and whether all quotes stand around cells.

        A writer that leaves a quote bare inside a cell (`5" CUT`) cannot have written cells of several lines.
        """
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(text == QUOTE)
        is_edge = np.isin(np.arange(256), list(b'"\r\n' + self.delimiter.encode()))
        before_opening = text[quotes[::2] - 1]
        after_closing = text[quotes[1::2] + 1]
        regular = bool(is_edge[before_opening].all() and is_edge[after_closing].all())
        if ended:
            return len(data), regular and len(quotes) % 2 == 0

        end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        while regular:
            quotes_before = int(np.searchsorted(quotes, end))
            if quotes_before % 2 == 0:
                break
            end = data.rfind(b"\n", 0, quotes[quotes_before - 1]) + 1  # that line break was inside a quoted cell
        return end, regular

    def _parse(self, block: bytes, columns: Sequence[int], first_row: int) -> pl.DataFrame:
        names = [str(column) for column in columns]
        if not block.strip():
            return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=[str(column) for column in range(len(self.header))], block_size=BLOCK_BYTES // 4
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            rows = list(self._even_rows(block, first_row))
            cells = {str(column): [row[column] for row in rows] for column in columns}
            return pl.DataFrame(cells, dict.fromkeys(names, pl.String))
        return pl.DataFrame(table)

    def _even_rows(self, block: bytes, first_row: int) -> Iterator[list[str]]:
        """The slow way, for a block with rows of other widths than the header's. Only empty cells may differ."""
        width = len(self.header)
        needed = max(number for number, name in enumerate(self.header, 1) if name.strip())
        for row, cells in self._rows(block, first_row, strict=False):
            if _has_text(cells) and (len(cells) < needed or _has_text(cells[width:])):
                raise InputError(
                    f"{self.path}, row {row}, has {len(cells)} cells where the header has {width}. "
                    "Mend or delete that row: look for an unquoted delimiter, an unclosed quote or a cut-off file."
                )
            yield cells + [""] * (width - len(cells))

    def _refuse_open_quote(self, block: bytes, first_row: int) -> None:
        for row, cells in self._rows(block, first_row, strict=True):
            if any('"' in cell for cell in cells):
                first_row = row
                break
        raise InputError(f"{self.path}, row {first_row} or one near it, has an unclosed quote. Close or remove it.")

    def _rows(self, block: bytes, row: int, strict: bool) -> Iterator[tuple[int, list[str]]]:
        try:
            for cells in csv.reader(io.StringIO(block.decode(), newline=""), delimiter=self.delimiter, strict=strict):
                yield row, cells
                row += 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {row}, has an unclosed quote. Close or remove it.") from error


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))
