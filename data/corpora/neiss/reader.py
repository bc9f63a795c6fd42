"""Reads NEISS cases in any of CPSC's layouts. Outcome columns other than the diagnosis are never read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.corpora.neiss.codes import FORMAT_COLUMNS, Codebook
from chartfuse.data.corpora.neiss.narrative import cut_narratives, join_parts
from chartfuse.data.errors import InputError
from chartfuse.data.record import Ledger, same_id, static_column, static_value
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.reader import Source, Table, sheet_names, table_files

COLUMNS = {
    "id": ["CPSC_Case_Number", "CPSC Case #", "case_num"],
    "date": ["Treatment_Date", "trmt_date"],
    "age": ["Age"],
    "sex": ["Sex", "Gender"],
    "race": ["Race"],
    "hispanic": ["Hispanic"],
    "location": ["Location"],
    "fire": ["Fire_Involvement", "fmv"],
    "alcohol": ["Alcohol"],
    "drug": ["Drug"],
    "body_part": ["Body_Part"],
    "product": ["Product_1", "prod1"],
    "product_2": ["Product_2", "prod2"],
    "product_3": ["Product_3", "prod3"],
    "diagnosis": ["Diagnosis", "diag"],
    "narrative": ["Narrative", "Narrative_1", "narr1"],
    "narrative_2": ["Narrative_2", "narr2"],
    "site": ["PSU"],
    "weight": ["Weight"],
}
REQUIRED = ("id", "date", "age", "sex", "race", "location", "fire", "body_part", "product", "narrative")
PRODUCTS = ("product", "product_2", "product_3")
# Fields with few values come first, so that more cases share the start of their text.
INPUTS = ("sex", "age", "race", "hispanic", "location", "fire", "alcohol", "drug", "body_part", *PRODUCTS)
CASES_AT_ONCE = 20_000
ENCODINGS = ("ascii", "utf_8", "utf_16", "cp1252", "latin_1")


def read_neiss(paths: Sequence[Path], ledger: Ledger) -> Iterator[pl.DataFrame]:
    codebook, tables = Codebook(), []
    for table in _tables(paths):
        ledger.sources.append(str(table.source))
        if "format" in table.found:
            table.require(list(FORMAT_COLUMNS))
            codebook.learn(table.read())
        else:
            table.require(REQUIRED, "Is it a NEISS download?")
            tables.append(table.read())
    if not tables:
        raise InputError(f"No NEISS cases in {', '.join(map(str, paths))}. Name the TSV, CSV or Excel files.")
    ledger.wording = {**codebook.wording, **dict.fromkeys(PRODUCTS, codebook.wording["product"])}
    cases = pl.concat(_cases(cells, codebook) for cells in tables)
    cases = ledger.keep(cases, pl.col("id").is_not_null(), "rows without a case number")
    if cases["id"].is_duplicated().any():
        cases = ledger.keep(cases, pl.struct(pl.all()).is_first_distinct(), "repeats of a case")
        cases = ledger.keep(cases, pl.col("id").is_first_distinct(), "other versions of a case (the first is kept)")
    yield from map(_stays, cases.iter_slices(CASES_AT_ONCE))


def _tables(paths: Sequence[Path]) -> Iterator[Table]:
    """Every table of cases or codes. A file in a folder, or a sheet beside others, may also be neither."""
    for path in paths:
        tables = [
            Table(Source(file, sheet, ENCODINGS, Conventions(usual_date_order="month-first")), COLUMNS | FORMAT_COLUMNS)
            for file in (table_files(path) if path.is_dir() else [path])
            for sheet in sheet_names(file)
        ]
        yield from [table for table in tables if len(table.found) > 2] or tables


def _cases(cells: Cells, codebook: Codebook) -> pl.DataFrame:
    ids = cells.ids("id")
    cells.refuse("id", ~ids.str.contains(r"\d"), "it is not a case number. Delete that row if it is not a case")
    narrative = pl.select(join_parts(pl.lit(cells.raw("narrative")), pl.lit(cells.raw("narrative_2")))).to_series()
    coded = [name for name in (*INPUTS, "diagnosis") if name != "age"]
    return cut_narratives(narrative).with_columns(
        *(codebook.decode(cells, name, "product" if name in PRODUCTS else name) for name in coded),
        id=same_id(ids),
        admitted=cells.times("date"),
        age=_years(cells),
        site=cells.ids("site"),
        weight=cells.numbers("weight"),
    )


def _years(cells: Cells) -> pl.Series:
    """Age 0 is unknown, and 201 to 223 are 1 to 23 months."""
    words = cells.words("age").str.to_uppercase().replace(["UNK", "UNKNOWN"], "0")
    words = words.str.replace(r"^(\d) MONTHS?$", "20$1").str.replace(r"^(\d\d) MONTHS$", "2$1")
    code = cells.over(cells.frame.with_columns(words)).numbers("age")
    valid = code.is_between(0, 125) | code.is_between(200, 224)
    cells.refuse("age", ~valid, "it is not an age in years, nor 201 to 223 for months. Mend or empty that cell")
    return ((code - 200) / 12).zip_with((code >= 200).fill_null(False), code.replace(0, None))


def _stays(cases: pl.DataFrame) -> pl.DataFrame:
    static = [static_value(name, **{"number" if name == "age" else "category": pl.col(name)}) for name in INPUTS]
    diagnosis = pl.col("diagnosis").replace({0: None, 70: 71})  # 70 and 71 are both "other"
    return cases.with_columns(pl.col(PRODUCTS).replace(0, None)).select(
        "id",
        "site",
        "weight",
        "age",
        "admitted",
        patient_id="id",
        diagnoses=pl.concat_list(diagnosis.cast(pl.String)).list.drop_nulls(),
        unscorable=pl.when(diagnosis.is_null())
        .then(pl.lit("no diagnosis"))
        .when(~pl.col("marked"))
        .then(pl.lit("no diagnosis marker in the narrative")),
        static=static_column(static),
        notes=pl.concat_list(pl.struct(time="admitted", kind=pl.lit("narrative"), text="text")),
    )
