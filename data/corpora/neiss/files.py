"""Finds NEISS's columns in any of CPSC's layouts, and in files that stack several."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.headers import Headers
from chartfuse.data.corpora.neiss.codes import FORMAT_COLUMNS
from chartfuse.data.tables.cells import ROW, Cells, Conventions
from chartfuse.data.tables.reader import Source, Table, sheet_names, table_files

# The headers of the yearly files and query exports, then those of the old TSV and the SAS files.
COLUMNS = {
    "id": ["CPSC_Case_Number", "CPSC Case #", "CPSC_Case", "CPSC.Case..", "case_num", "case_number", "nek"],
    "date": ["Treatment_Date", "trmt_date"],
    "age": ["Age"],
    "sex": ["Sex", "Gender"],
    "race": ["Race"],
    "hispanic": ["Hispanic", "hisp"],
    "location": ["Location", "loc"],
    "fire": ["Fire_Involvement", "fmv", "fire"],
    "alcohol": ["Alcohol", "alc", "Alcohol_Involved"],
    "drug": ["Drug", "Drug_Involved"],
    "body_part": ["Body_Part", "bdpt", "Body_Part_1"],
    "product": ["Product_1", "prod1", "product"],
    "product_2": ["Product_2", "prod2"],
    "product_3": ["Product_3", "prod3"],
    "diagnosis": ["Diagnosis", "diag", "Diagnosis_1"],
    "disposition": ["Disposition", "disp"],
    "narrative": ["Narrative_1", "narr1", "Narrative", "narr"],
    "narrative_2": ["Narrative_2", "narr2"],
    "site": ["PSU"],
    "weight": ["Weight", "wt"],
}
REQUIRED = ("id", "date", "age", "sex", "race", "location", "fire", "body_part", "product", "narrative")
PIECE_ROWS = 500_000
ENCODINGS = ("ascii", "utf_8", "utf_16", "cp1252", "latin_1")
# What R, pandas and SAS write under the headers of another year.
_EMPTY = ["", "NA", "NaN", "nan", "NULL", "."]


def open_tables(paths: Sequence[Path], headers: Headers) -> Iterator[Table]:
    """Every table of cases or codes. A file in a folder, or a sheet beside others, may also be neither."""
    columns = {name: candidates for name in COLUMNS if (candidates := headers.candidates(name))} | FORMAT_COLUMNS
    for path in paths:
        tables = [
            Table(Source(file, sheet, ENCODINGS, Conventions(usual_date_order="month-first")), columns)
            for file in (table_files(path) if path.is_dir() else [path])
            for sheet in sheet_names(file)
        ]
        recognised = [table for table in tables if len(table.found) > 2]
        yield from recognised or tables


def read_cases(table: Table, headers: Headers) -> Iterator[Cells]:
    """A year's file in one piece, and a file that stacks years in several.

    That may have both `Sex` and `Gender`. A case takes the first of them that is filled.
    """
    headers.saw(table.header)
    chosen = {name: matches for name in COLUMNS if (matches := headers.choose(name, table.header))}
    headers.require(table, [name for name in REQUIRED if name not in chosen])

    places = {f"{name}/{n}": table.header.index(cell) for name in chosen for n, cell in enumerate(chosen[name])}
    table.found = {}

    merged = {name: _first_filled(name, len(matches)) for name, matches in chosen.items()}
    named = {name: " or ".join(matches) for name, matches in chosen.items()}
    for _, blocks in groupby(table.blocks(places), lambda block: sum(block.frame[ROW].head(1)) // PIECE_ROWS):
        pieces = list(blocks)
        frame = pl.concat(piece.frame for piece in pieces)
        yield replace(pieces[0], frame=frame.select(ROW, **merged), headers=named)


def _first_filled(name: str, count: int) -> pl.Expr:
    columns = [pl.col(f"{name}/{n}") for n in range(count)]
    if count == 1 and not name.startswith("narrative"):
        return columns[0]
    return pl.coalesce(pl.when(~column.str.strip_chars().is_in(_EMPTY)).then(column) for column in columns)
