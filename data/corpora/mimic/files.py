"""Finds an edition's tables among the given files and folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.headers import REMEDY, Headers
from chartfuse.data.corpora.mimic.edition import Edition
from chartfuse.data.record import Ledger
from chartfuse.data.tables.reader import Source, Table, table_files


@dataclass(frozen=True)
class NamedTable:
    name: str
    """As the edition publishes it, for counts and messages."""
    table: Table


def open_tables(
    edition: Edition, paths: Sequence[Path], given: Mapping[str, str] | None, ledger: Ledger
) -> dict[str, NamedTable]:
    """By their names in lower case. All are opened first, so that a missing one is reported before any long work."""
    files = _find(edition, paths)
    usual = {
        f"{name}.{column}": edition.headers.get(column, [column])
        for name, columns in edition.tables.items()
        for column in columns
    }
    headers = Headers(usual, given)

    tables = {}
    for name in edition.tables:
        if name in files:
            tables[name.lower()] = NamedTable(name, _open(edition, name, files[name], headers))
            ledger.sources.append(str(files[name]))
        elif name in edition.optional_tables:
            ledger.noted[f"table {name} is absent"] = 1
        else:
            raise InputError(f"{paths[0]} has no {name}.csv or {name}.csv.gz. {edition.remedy}")
    headers.check_found()
    return tables


def _find(edition: Edition, paths: Sequence[Path]) -> dict[str, Path]:
    names = {name.lower(): name for name in edition.tables}
    found: dict[str, Path] = {}
    for path in paths:
        files = [file for file in _files_in(edition, path) if _table_name(file) in names]
        if path.is_dir() and not files and len(paths) > 1:
            raise InputError(f"{path} holds no table of {edition.title}. Give the folder that holds them, or omit it.")
        for file in files:
            name = names[_table_name(file)]
            first = found.setdefault(name, file)
            if not first.parent.samefile(file.parent):  # within a folder, the other is an unpacked copy
                raise InputError(f"The table {name} is both in {first} and in {file}. Give only one of them.")
    return found


def _files_in(edition: Edition, path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    modules = sorted(folder for folder in path.iterdir() if folder.is_dir() and folder.name.lower() in edition.folders)
    return [file for folder in (path, *modules) for file in table_files(folder)]


def _table_name(file: Path) -> str:
    return file.name.partition(".")[0].lower()


def _open(edition: Edition, name: str, path: Path, headers: Headers) -> Table:
    candidates = {column: headers.candidates(f"{name}.{column}") for column in edition.tables[name]}
    table = Table(Source(path), {column: spellings for column, spellings in candidates.items() if spellings})
    headers.saw(table.header)

    missing = [column for column in candidates if column not in (*edition.optional_columns, *table.found)]
    if missing == list(edition.birth_columns) and all(candidates[column] for column in missing):
        table.require(missing, f"{edition.remedy} {REMEDY.format(f'{name}.{missing[0]}')}")
    headers.require(table, missing, f"{name}.")
    return table
