"""Reads NEISS cases in any of CPSC's layouts. Of the outcomes, only the diagnosis and the disposition are read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.headers import Headers
from chartfuse.data.corpora.neiss.codes import FORMAT_COLUMNS, Codebook
from chartfuse.data.corpora.neiss.files import COLUMNS, open_tables, read_cases
from chartfuse.data.corpora.neiss.narrative import cut_narratives, join_parts
from chartfuse.data.record import DISPOSITION, Ledger, same_id, static_column, static_value
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.writer import write_parquet

PRODUCTS = ("product", "product_2", "product_3")
# Fields with few values come first, so that more cases share the start of their text.
INPUTS = ("sex", "age", "race", "hispanic", "location", "fire", "alcohol", "drug", "body_part", *PRODUCTS)
CASES_AT_ONCE = 20_000
HELD_CASES = 500_000
MOST_UNREADABLE = 0.1
"""An input with a greater share of unreadable cells is taken to be coded in another way, and is refused."""
GROUPED_CASE_NUMBER = r"^(\d{1,3})[.,](\d{3})[.,](\d{3})$"
"""With a spreadsheet's marks for thousands, whichever its language has."""
SAS_TO_EXCEL_DAYS = 21_916
SAS_DAYS = (7_000, 28_000)
"""1979 to 2036 for SAS. For Excel they would end in 1976, before NEISS's first file."""


def read_neiss(
    paths: Sequence[Path], ledger: Ledger, columns: Mapping[str, str] | None = None, format_1: bool = False
) -> Iterator[pl.DataFrame]:
    headers = Headers(COLUMNS, columns)
    codebook = Codebook()
    pieces = _Pieces(ledger.scratch)  # they wait for the code tables, which may come last
    for table in open_tables(paths, headers):
        ledger.sources.append(str(table.source))
        if "format" in table.found:
            table.require(list(FORMAT_COLUMNS))
            codebook.learn(table.read())
        else:
            pieces.extend(read_cases(table, headers))
    if not pieces.count:
        raise InputError(f"No NEISS cases in {', '.join(map(str, paths))}. Name the TSV, CSV or Excel files.")
    headers.check_found()

    ledger.wording = {**codebook.wording, **dict.fromkeys(PRODUCTS, codebook.wording["product"])}
    del ledger.wording[DISPOSITION]  # the store holds its words
    seen = pl.DataFrame(schema={"id": pl.String, "contents": pl.UInt64})
    for cells in pieces:
        cases = _cases(cells, codebook, ledger, format_1)
        cases = ledger.keep(cases, pl.col("id").is_not_null(), "rows without a case number")
        cases = cases.with_columns(contents=cases.hash_rows())
        earlier = seen.join(cases, "id", "semi")
        seen = pl.concat([seen, cases.select(seen.columns)])
        for key, reason in (("contents", "repeats of a case"), ("id", "other versions of a case (the first is kept)")):
            is_new = pl.col(key).is_first_distinct() & ~pl.col(key).is_in(earlier[key].implode())
            cases = ledger.keep(cases, is_new, reason)
        yield from map(_stays, cases.iter_slices(CASES_AT_ONCE))


class _Pieces:
    """Cells in the order in which they came. Beyond a year's cases, they wait on the disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pieces: list[tuple[Cells, Path | None]] = []
        self._rows = 0

    @property
    def count(self) -> int:
        return len(self._pieces)

    def extend(self, pieces: Iterable[Cells]) -> None:
        for cells in pieces:
            self._rows += cells.frame.height
            path = self._folder / f"cases-{self.count}.parquet" if self._rows > HELD_CASES else None
            if path:
                write_parquet(cells.frame, path, compression="lz4")
                cells = cells.over(pl.DataFrame())
            self._pieces.append((cells, path))

    def __iter__(self) -> Iterator[Cells]:
        for cells, path in self._pieces:
            yield cells.over(pl.read_parquet(path, glob=False)) if path else cells


def _cases(cells: Cells, codebook: Codebook, ledger: Ledger, format_1: bool) -> pl.DataFrame:
    ids = cells.ids("id")
    ids = ids.str.replace(GROUPED_CASE_NUMBER, "$1$2$3")
    cells.refuse("id", ~ids.str.contains(r"\d"), "it is not a case number. Delete that row if it is not a case")
    narrative = pl.select(join_parts(pl.lit(cells.raw("narrative")), pl.lit(cells.raw("narrative_2")))).to_series()
    coded = [name for name in (*INPUTS, "diagnosis") if name != "age"]
    return cut_narratives(narrative, beyond_markers=not format_1).with_columns(
        *(_codes(cells, name, codebook, ledger) for name in coded),
        _dispositions(cells, codebook),
        id=same_id(ids),
        admitted=_dates(cells),
        age=_years(cells, ledger),
        site=cells.ids("site"),
        weight=cells.numbers("weight"),
    )


def _codes(cells: Cells, name: str, codebook: Codebook, ledger: Ledger) -> pl.Series:
    words = cells.filled(name)
    words = words.set(words.str.to_lowercase().eq_missing("na before 2019"), None)
    codes = codebook.decode(words, "product" if name in PRODUCTS else name)
    unknown = codes.is_null() & words.is_not_null()
    problem = "it is not a NEISS code or a known label. Give the codes, or add the NEISS_FMT table to the paths"
    if name == "diagnosis":
        cells.refuse(name, unknown, problem)
    else:
        _count_unreadable(cells, name, unknown, problem, ledger)
    return codes


def _dispositions(cells: Cells, codebook: Codebook) -> pl.Series:
    """A word such as `admitted`, or null if none is stated. Odd cells stop only the task that needs them."""
    cell_texts = cells.filled(DISPOSITION)
    words = {int(code): word or None for code, word in codebook.wording[DISPOSITION].items()}
    named = codebook.decode(cell_texts, DISPOSITION).replace_strict(words, default="unreadable", return_dtype=pl.String)
    return named.set(cell_texts.is_null(), None).alias(DISPOSITION)


def _years(cells: Cells, ledger: Ledger) -> pl.Series:
    """Age 0 is unknown, and 201 to 223 are 1 to 23 months."""
    words = cells.filled("age").str.to_uppercase().replace(["UNK", "UNKNOWN"], "0")
    words = words.str.replace(r"^(\d) MONTHS?$", "20$1").str.replace(r"^(\d\d) MONTHS$", "2$1")
    code = cells.over(cells.frame.with_columns(words)).numbers("age", strict=False)
    valid = (code.is_between(0, 125) | code.is_between(200, 224)).fill_null(False)
    problem = "it is not an age in years, nor 201 to 223 for months. Mend or empty that cell"
    _count_unreadable(cells, "age", ~valid & words.is_not_null(), problem, ledger)
    code = code.set(~valid, None)
    return ((code - 200) / 12).zip_with((code >= 200).fill_null(False), code.replace(0, None))


def _count_unreadable(cells: Cells, name: str, unreadable: pl.Series, problem: str, ledger: Ledger) -> None:
    """A few odd cells of an input are missing values. Many refuse the file."""
    count = int(unreadable.sum())
    if count > MOST_UNREADABLE * len(unreadable):
        cells.refuse(name, unreadable, problem)
    if count:
        ledger.noted[f"cells of {cells.headers[name]} that are no NEISS code or label, and count as missing"] += count


def _dates(cells: Cells) -> pl.Series:
    """A date that has lost its format is a count of days, which SAS starts in 1960 and Excel in 1900."""
    words = cells.filled("date")
    days = words.cast(pl.Float64, strict=False)
    from_sas = days.is_between(*SAS_DAYS).fill_null(False)
    if from_sas.any():
        words = (days + SAS_TO_EXCEL_DAYS).cast(pl.String).zip_with(from_sas, words)
        cells = cells.over(cells.frame.with_columns(words))
    return cells.times("date")


def _static_input(name: str) -> pl.Expr:
    if name == "age":
        return static_value(name, number=pl.col(name))
    return static_value(name, category=pl.col(name))


def _stays(cases: pl.DataFrame) -> pl.DataFrame:
    static = [_static_input(name) for name in INPUTS]
    diagnosis = pl.col("diagnosis").replace({0: None, 70: 71})  # 70 and 71 are both "other"
    return cases.with_columns(pl.col(PRODUCTS).replace(0, None)).select(
        "id",
        "site",
        "weight",
        "age",
        "admitted",
        DISPOSITION,
        patient_id="id",
        diagnoses=pl.concat_list(diagnosis.cast(pl.String)).list.drop_nulls(),
        unscorable=pl.when(diagnosis.is_null())
        .then(pl.lit("no diagnosis"))
        .when(~pl.col("marked"))
        .then(pl.lit("no diagnosis marker in the narrative")),
        static=static_column(static),
        notes=pl.concat_list(pl.struct(time="admitted", kind=pl.lit("narrative"), text="text")),
    )
