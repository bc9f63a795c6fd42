"""Raw files in, a store out."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import polars as pl

from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.outputs import Output, scratch_folder
from chartfuse.data.corpora.eicu.reader import read_eicu
from chartfuse.data.corpora.emr.draft import draft_mapping
from chartfuse.data.corpora.emr.reader import read_emr
from chartfuse.data.corpora.meds.reader import read_meds
from chartfuse.data.corpora.mimic.reader import read_mimic3, read_mimic4
from chartfuse.data.corpora.mimic.variables import SHIPPED_VARIABLES
from chartfuse.data.corpora.neiss.reader import read_neiss
from chartfuse.data.corpora.table.layout import ColumnOptions
from chartfuse.data.corpora.table.reader import read_table
from chartfuse.data.corpora.text import read_text_collection
from chartfuse.data.record import Ledger
from chartfuse.data.store import SHARDS, Manifest, Store, write_store
from chartfuse.data.synth.emr import synth_emr
from chartfuse.data.synth.mimic3 import synth_mimic3
from chartfuse.data.synth.mimic4 import synth_mimic4
from chartfuse.data.synth.neiss import synth_neiss
from chartfuse.data.synth.table import synth_table
from chartfuse.data.tables.frames import Frame
from chartfuse.data.traits import traits_of

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
Tables = Any
"""`Locations` or, for the corpus `table`, anything that `Frame.of` takes."""
Reader = Callable[..., Iterator[pl.DataFrame]]

READERS: dict[str, Reader] = {
    "neiss": read_neiss,
    "mimic3": read_mimic3,
    "mimic4": read_mimic4,
    "eicu": read_eicu,
    "emr": read_emr,
    "meds": read_meds,
    "text": read_text_collection,
    "table": read_table,
}
GENERATORS: dict[str, Callable[..., None]] = {
    "neiss": synth_neiss,
    "mimic3": synth_mimic3,
    "mimic4": synth_mimic4,
    "emr": synth_emr,
    "table": synth_table,
}
SHIPPED_DRAFTS = {"mimic3": SHIPPED_VARIABLES, "mimic4": SHIPPED_VARIABLES}
DRAFTERS = {"emr": draft_mapping}
GENERATED = "GENERATED.md"


def prepare(
    corpus: str,
    paths: Tables,
    out: Location,
    *,
    overwrite: bool = False,
    columns: Mapping[str, str] | None = None,
    variables: Location | None = None,
    untimed: str | None = None,
    column: str | None = None,
    patient_column: str | None = None,
    **column_options: Any,
) -> Manifest:
    """Read a corpus's raw files into a store, which is what `train` and `adapt` read.

    Args:
        corpus: The kind of files: `neiss`, `mimic3`, `mimic4`, `eicu`, `emr` (a hospital's export), `meds`, `text`
            (notes alone) or `table`.
        paths: A file or a folder, or a list of them. For `table`, a data frame will also do.
        out: The store's folder. It appears whole or not at all.
        overwrite: Replace a store that is already in `out`.
        columns: For NEISS, MIMIC and MEDS, the files' own header for each column that has an unusual one, as in
            `{"narrative": "what_happened"}`.
        variables: For MIMIC, a YAML file with an edited table of variables. `draft` gives the one to start from.
        untimed: For MEDS, what to do with rows that lack a time although their code has one elsewhere: `drop` them,
            or read them as `static` fields.
        column: For `text`, the tables' column of text. By default it is `text`.
        patient_column: For `text`, the tables' column of patient ids.
        **column_options: For `table`, `label` and the other column options of `fit`.

    Returns:
        The store's manifest. Its `kept` counts the stays, static values, events and notes, `dropped` counts the
        unusable rows by reason, and `noted` counts what was kept but is worth checking.
    """
    options = {"variables": variables, "untimed": untimed, "column": column, "patient_column": patient_column}
    read = _choose(READERS, corpus, columns=columns or None, **options, **column_options)
    output = Output(Path(out).expanduser(), overwrite, Manifest.FILE)
    return _read_into(output, corpus, read, as_sources(corpus, paths), reading={})


def synth(
    corpus: str,
    size: int,
    out: Location,
    *,
    seed: int = 0,
    copied: float | None = None,
    note_words: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write generated raw files in a corpus's real layout, to try the other functions on. No one in them is real.

    Args:
        corpus: `neiss`, `mimic3`, `mimic4`, `emr` or `table`.
        size: The number of cases, stays or rows.
        out: The folder to write.
        seed: The random seed. The same seed gives the same records.
        copied: The share of each note that is copied from the one before, from 0 to 1. Only for MIMIC and `emr`.
        note_words: A note's usual length in words. Only for MIMIC and `emr`.
        overwrite: Replace generated files that are already in `out`.

    Returns:
        The folder `out`, which `prepare` can read.
    """
    generate = _choose(GENERATORS, corpus, copied=copied, note_words=note_words)
    if size < 1 or seed < 0 or not 0 <= (copied or 0) <= 1:
        raise InputError("--size must be at least 1, --seed at least 0, and --copied between 0 and 1.")
    out = Path(out).expanduser()
    with Output(out, overwrite, GENERATED).folder() as folder:
        generate(folder, size, seed)
        (folder / GENERATED).write_text(f"Generated by `chartfuse synth {corpus}` with seed {seed}. No one is real.\n")
    return out


def draft(corpus: str, folder: Location | None = None) -> str:
    """Draft the YAML file that tells `prepare` how to read a corpus.

    Args:
        corpus: `emr` for the mapping of a hospital's export, or `mimic3` or `mimic4` for MIMIC's table of variables.
        folder: For `emr`, the folder with the export's tables. Their headers and first rows are read.

    Returns:
        The YAML text, to check and edit. Save a mapping as `mapping.yaml` in the export's folder. Save a table of
        variables anywhere, and pass its path to `prepare` as `variables`.
    """
    if corpus in SHIPPED_DRAFTS:
        return SHIPPED_DRAFTS[corpus].read_text(encoding="utf-8")
    if corpus not in DRAFTERS or folder is None:
        raise InputError("Say `chartfuse draft emr FOLDER`, `chartfuse draft mimic3` or `chartfuse draft mimic4`.")
    return DRAFTERS[corpus](as_paths(folder)[0])


def open_stays(
    corpus: str,
    paths: Sequence[Path | Frame],
    scratch: Path,
    *,
    columns: Mapping[str, str] | None = None,
    reading: Mapping[str, Any] | None = MappingProxyType({}),
) -> Store:
    """The store that `paths` names, or one made in the folder `scratch` from the raw files that it names.

    Raw files are read as a model's own store was: `reading` is from its manifest, and None if it had format 1.
    """
    if len(paths) == 1 and isinstance(paths[0], Path) and _is_store(paths[0]):
        if columns:
            raise InputError(f"--map is for raw files, and {paths[0]} is a store.")
        return Store(paths[0])

    read = _choose(READERS, corpus, columns=columns or None)
    if reading is None and "format_1" in inspect.signature(read).parameters:
        read = partial(read, format_1=True)
    output = Output(scratch, overwrite=False, marker=Manifest.FILE)
    _read_into(output, corpus, read, paths, reading or {})
    return Store(scratch)


def _is_store(path: Path) -> bool:
    return (path / Manifest.FILE).is_file() or any(path.glob(SHARDS))


def _is_generated(path: Path) -> bool:
    """Whether `synth` wrote this folder, or the folder that holds this file."""
    return (path / GENERATED).exists() or path.with_name(GENERATED).exists()


def _read_into(
    output: Output, corpus: str, read: Reader, sources: Sequence[Path | Frame], reading: Mapping[str, Any]
) -> Manifest:
    generated = any(_is_generated(path.resolve()) for path in sources if isinstance(path, Path))
    with output.folder() as folder, scratch_folder(folder) as scratch:
        ledger = Ledger(scratch, generated=generated, reading=dict(reading))
        return write_store(folder, corpus, read(sources, ledger), ledger)


def as_sources(corpus: str, tables: Tables) -> Sequence[Path | Frame]:
    if not (frame := Frame.of(tables)):
        return as_paths(tables)
    if not traits_of(corpus).labelled_rows:
        raise InputError(f"The corpus {corpus} is read from files, and not from a table in memory. Give their paths.")
    return [frame]


def as_paths(paths: Locations) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    expanded = [Path(path).expanduser() for path in paths]
    if not expanded:
        raise InputError("Name at least one file or folder to read.")
    for path in expanded:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
    return expanded


def _choose[T](table: dict[str, Callable[..., T]], corpus: str, **options: Any) -> Callable[..., T]:
    """The corpus's reader or generator, with the options that were given bound to it."""
    if corpus not in table:
        raise InputError(f"Unknown corpus {corpus}. {nearest(corpus, table)}")
    given = {name: value for name, value in options.items() if value is not None}
    accepted = set(inspect.signature(table[corpus]).parameters)
    if traits_of(corpus).labelled_rows:
        accepted |= ColumnOptions.model_fields.keys()
    if stray := sorted(given.keys() - accepted):
        option = "map" if stray[0] == "columns" else stray[0].replace("_", "-")
        raise InputError(f"--{option} does not apply to {corpus}.")
    return partial(table[corpus], **given)
