"""Plain text collections, for `adapt`. A `.txt` file or a table's row is a stay with one note."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.errors import InputError
from chartfuse.data.record import Ledger, note_text, same_id
from chartfuse.data.tables.cells import ROW, composed
from chartfuse.data.tables.decoding import read_text
from chartfuse.data.tables.reader import ANY_ENCODING, SUFFIXES, Source, Table, format_of

FILES_AT_ONCE = 2000


def read_text_collection(
    paths: Sequence[Path], ledger: Ledger, column: str | None = None, patient_column: str | None = None
) -> Iterator[pl.DataFrame]:
    """Without `patient_column`, each text counts as a patient of its own."""
    text_ids = _find_files(paths)
    if not text_ids:
        raise InputError(f"{paths[0]} holds no .txt files and no tables.")
    ledger.sources += map(str, paths)

    documents = [file for file in text_ids if format_of(file) == ".txt" and not column]
    tables = [_open(file, column or "text", patient_column) for file in text_ids if format_of(file) != ".txt" or column]
    if documents and patient_column:
        raise InputError(f"--patient-column needs tables, and {documents[0]} is read as one text. Name its --column.")

    with progress("texts", None, " texts") as bar:
        for texts in _texts(documents, tables, text_ids):
            bar.update(texts.height)
            texts = texts.with_columns(note_text(composed(texts["text"])))
            texts = ledger.keep(texts, pl.col("text").fill_null("") != "", "empty texts")
            texts = ledger.keep(texts, pl.col("patient_id").is_not_null(), "texts without a patient")
            note = pl.struct(time=pl.lit(None, pl.Datetime("us")), kind=pl.lit("text"), text="text")
            yield texts.with_columns(notes=pl.concat_list(note)).drop("text")


def _find_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file, with what its texts' ids start with: its name, or its path within the folder that was given."""
    text_ids = {}
    for path in paths:
        if path.is_dir():
            for file in sorted(path.rglob("[!.~]*")):
                if file.is_file() and format_of(file) in SUFFIXES:
                    text_ids[file] = file.relative_to(path).as_posix()
        elif path.is_file():
            text_ids[path] = path.name
    return text_ids


def _open(file: Path, column: str, patient_column: str | None) -> Table:
    columns = {"text": [column]}
    if patient_column:
        columns["patient_id"] = [patient_column]
    table = Table(Source(file, encodings=ANY_ENCODING), columns)
    table.require(list(columns), "Name the right headers with --column and --patient-column.")
    return table


def _texts(documents: list[Path], tables: list[Table], text_ids: dict[Path, str]) -> Iterator[pl.DataFrame]:
    remaining = iter(documents)
    while files := list(islice(remaining, FILES_AT_ONCE)):
        names = [text_ids[file] for file in files]
        texts = [read_text(file, ANY_ENCODING) for file in files]
        yield pl.DataFrame({"id": names, "patient_id": names, "text": texts})

    for table in tables:
        for cells in table.blocks():
            ids = pl.format("{}:{}", pl.lit(text_ids[table.source.path]), ROW)
            patients = same_id(cells.ids("patient_id")) if "patient_id" in table.found else ids
            yield cells.frame.select("text", id=ids, patient_id=patients)
