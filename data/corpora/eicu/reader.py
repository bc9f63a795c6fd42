"""Reads eICU's tables by the mapping that ships beside this file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.base.documents import read_yaml
from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.eicu.measurements import ITEMS, ItemTable, Measurements
from chartfuse.data.corpora.emr.events import Events
from chartfuse.data.corpora.emr.export import VARIABLE, Export
from chartfuse.data.corpora.emr.histories import numbered
from chartfuse.data.corpora.emr.items import Items
from chartfuse.data.corpora.emr.mapping import find_mapping
from chartfuse.data.corpora.emr.spelling import Names
from chartfuse.data.corpora.emr.stays import as_records, read_stays
from chartfuse.data.corpora.mimic.variables import SHIPPED_VARIABLES, Variables
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.reader import Source, Table, table_files

REMEDY = "Give eICU's table with all its columns, under their published names."
ORDERS = "medication"
DIAGNOSES = "diagnosis"


def read_eicu(paths: Sequence[Path], ledger: Ledger) -> Iterator[pl.DataFrame]:
    mimic = Variables.parse(read_yaml(SHIPPED_VARIABLES), SHIPPED_VARIABLES)
    item_table = ItemTable.parse(read_yaml(ITEMS), ITEMS)
    export, files = _open(paths, item_table, ledger)
    ledger.undated = True

    stays = read_stays(export, Names(), ledger).with_columns(icu_entered="admitted")
    if DIAGNOSES in files:
        stays = stays.drop("diagnoses").join(_icd_codes(files[DIAGNOSES]), "key", "left", maintain_order="left")
    stays = numbered(stays, first_place=0)
    timelines = Timelines(as_records(stays), ledger)

    items = Items(export, stays, ledger)
    events = Events(ledger)
    measurements = Measurements(item_table, item_table.variables | mimic.variables, ledger)
    for name, table, mapping, variables in zip(
        files, export.events, export.mapping.events, export.variables, strict=True
    ):
        columns = {VARIABLE + column: place for column, place in variables.items()}
        for rows, cells in items.placed(table, mapping, f"{name} rows", columns):
            if name == ORDERS:
                timelines.add("events", _drug_classes(rows, cells.filled("description"), mimic))
                cells = _with_drug_codes(cells)
            if mapping.valueless:
                timelines.add("events", events.from_long(rows, cells, mapping, f"{name} rows"))
            else:
                timelines.add("events", measurements.of(name, rows, cells))
    ledger.descriptions |= events.descriptions.commonest()
    yield from timelines.stays()


def _open(paths: Sequence[Path], items: ItemTable, ledger: Ledger) -> tuple[Export, dict[str, Path]]:
    """The export of the tables that are there, and the file of each of its tables of events."""
    shipped, _ = find_mapping(Path(__file__).parent)
    files = {}
    for name in (table.file for table in shipped.events):
        if file := _find(name, paths):
            files[name] = file
        elif name == shipped.stays.file:
            raise InputError(f"{paths[0]} has no {name}.csv or {name}.csv.gz. Give the folder with eICU's tables.")
        else:
            ledger.noted[f"table {name} is absent"] = 1
    ledger.sources += map(str, files.values())

    stays = shipped.stays.model_copy(update={"file": str(files[shipped.stays.file])})
    events = [
        table.model_copy(update={"file": str(files[table.file]), "variables": list(items.columns.get(table.file, []))})
        for table in shipped.events
        if table.file in files
    ]
    return Export(shipped.model_copy(update={"stays": stays, "events": events}), Path(), REMEDY), files


def _find(name: str, paths: Sequence[Path]) -> Path | None:
    """A table that is there both packed and unpacked is one table."""
    files = [file for path in paths for file in (table_files(path) if path.is_dir() else [path])]
    found = [file for file in files if file.name.partition(".")[0].lower() == name.lower()]
    if len({file.resolve().parent for file in found}) > 1:
        raise InputError(f"The table {name} is both {found[0]} and {found[-1]}. Give one copy of eICU at a time.")
    return found[0] if found else None


def _icd_codes(path: Path) -> pl.DataFrame:
    """Each stay's ICD-9 and ICD-10 codes, which select cohorts. Those of its primary diagnoses come first."""
    table = Table(Source(path), {name: [name] for name in ("patientunitstayid", "icd9code", "diagnosispriority")})
    table.require(["patientunitstayid", "icd9code"], REMEDY)
    blocks = []
    for cells in table.blocks():
        columns = {
            "key": same_id(cells.ids("patientunitstayid")),
            "secondary": cells.filled("diagnosispriority").str.to_lowercase().ne_missing("primary"),
            "code": cells.filled("icd9code").str.to_uppercase().str.extract_all(r"[^\s,]+"),
        }
        blocks.append(pl.DataFrame(columns).explode("code").drop_nulls("code").unique())
    codes = pl.concat(blocks).sort("secondary", "code")
    return codes.group_by("key").agg(diagnoses=pl.col("code").unique(maintain_order=True))


def _with_drug_codes(cells: Cells) -> Cells:
    """An order is named by its ingredient's HICL code, which all hospitals share, or failing that by its drug."""
    return cells.over(
        cells.frame.with_columns(name=("HICL " + cells.ids("name")).fill_null(cells.filled("description")))
    )


def _drug_classes(rows: pl.DataFrame, drugs: pl.Series, mimic: Variables) -> pl.DataFrame:
    """The classes of drugs that are variables in MIMIC, as MIMIC's reader gives them."""
    classes = [(drug, name) for drug in drugs.drop_nulls().unique() for name in mimic.classes(drug)]
    table = pl.DataFrame(classes, {"drug": pl.String, "name": pl.String}, orient="row")
    return rows.with_columns(drug=drugs, value=1).join(table, "drug")
