"""The files of a MEDS data set, in versions 0.3 and 0.4, and as converters that come close to them write it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.base.ragged import group_starts
from chartfuse.data.corpora.headers import REMEDY, Headers
from chartfuse.data.tables.cells import Cells, Conventions
from chartfuse.data.tables.times import TIME

COLUMNS = {
    "subject_id": ["subject_id", "patient_id"],
    "time": ["time", "timestamp"],
    "known": ["storetime"],
    "code": ["code"],
    "numeric_value": ["numeric_value", "numerical_value", "value", "valuenum"],
    "text_value": ["text_value"],
    "unit": ["unit", "units", "valueuom"],
}
REQUIRED = ("subject_id", "time", "code")
FORMAT_1_COLUMNS = ("subject_id", "patient_id", "time", "code", "numeric_value", "text_value")
PIECE_ROWS = 2_000_000
HOUR = timedelta(hours=1)
SPLIT_FILES = ("subject_splits.parquet", "patient_splits.parquet")

# A bound counts as its value. A leading zero makes a code, and a comma before exactly three digits groups thousands.
_NUMBER = r"^\s*(?:[<>]=?|[≤≥])?\s*([-+]?(?:(?:0|[1-9]\d*)(?:\.\d*|,\d{1,2})?|\.\d+)(?:[eE][-+]?\d+)?)\s*$"
_THOUSANDS = r"^\s*((?:[<>]=?|[≤≥])?\s*[-+]?[1-9]\d{0,2}),(\d{3}(?:\.\d+)?)\s*$"
_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-<>="}


def find_files(paths: Sequence[Path], sources: list[str]) -> tuple[Path, list[Path]]:
    """The folder that may hold `metadata/`, and the files of events, which are added to `sources`."""
    root, *others = paths
    if all(path.is_file() for path in paths):
        sources.extend(map(str, paths))
        roots = (folder.parent for folder in root.absolute().parents if folder.name == "data")
        return next(roots, root.parent), sorted(set(paths))
    files = sorted(file for file in (root / "data").rglob("[!.]*.parquet") if file.is_file())
    if others or not files:
        wanted = "one MEDS root folder, with data/**/*.parquet in it, or Parquet files of events"
        raise InputError(f"Give {wanted}; {paths[-1]} is not that.")
    sources.append(str(root / "data"))
    return root, files


class Shards:
    """Every shard under our column names, with its times on one clock."""

    def __init__(self, files: list[Path], columns: Mapping[str, str] | None, format_1: bool) -> None:
        self.files = files
        self._headers = Headers(COLUMNS, columns)
        self._format_1 = format_1
        self._schemas: dict[Path, pl.Schema] = {}
        for file in files:
            with explained(file):
                self._schemas[file] = pl.scan_parquet(file, glob=False, hive_partitioning=False).collect_schema()
            self._headers.saw(self._schemas[file])
        self._headers.check_found()
        for file in files:
            self._check(file)
        self.timezone = None if format_1 else self._zone()
        self._respelled = {} if format_1 else self._untidy_codes()

    def scan(self, file: Path) -> pl.LazyFrame:
        """`id`, `order` (the id in its own type), `time`, `known`, `code`, `number`, `text` and `unit`."""
        schema = self._schemas[file]
        subject = self._find(file, "subject_id")[0]
        code = self._find(file, "code")[0]
        order = pl.col(subject).cast(pl.Int64 if schema[subject].is_numeric() else pl.String)
        values = self._find(file, "numeric_value")
        numbers = [pl.col(name).cast(pl.Float32).fill_nan(None) for name in values if schema[name] != pl.String]
        texts = [*self._find(file, "text_value"), *(name for name in values if schema[name] == pl.String)]
        rows = pl.scan_parquet(file, glob=False, hive_partitioning=False).select(
            id=order.cast(pl.String),
            order=order,
            time=self._times(file, "time"),
            known=self._known(file),
            code=pl.col(code).cast(pl.String),
            number=pl.coalesce(*numbers, pl.lit(None, pl.Float32)),
            text=_first_text(texts),
            unit=_first_text(self._find(file, "unit")).str.strip_chars().replace("", None),
        )
        if self._respelled:
            rows = rows.with_columns(pl.col("code").replace(self._respelled))
        if self._format_1 or not texts:
            return rows

        text = pl.col("text")
        written = text.str.replace_many(_FULL_WIDTH).str.replace(_THOUSANDS, "$1$2")
        written = written.str.extract(_NUMBER).str.replace(",", ".")
        return rows.with_columns(
            pl.col("number").fill_null(written.cast(pl.Float32, strict=False)),
            pl.when(text.str.contains(r"\S")).then(text),
        )

    def pieces(self, after_file: Callable[[], object]) -> Iterator[tuple[Path, pl.DataFrame]]:
        """Each shard's rows. A large one comes in pieces, each with all the rows of some subjects."""
        for file in self.files:
            with explained(file):
                subjects = self.scan(file).group_by("order").len().sort("order").collect()
            for group in np.split(np.arange(subjects.height), group_starts(subjects["len"].to_numpy(), PIECE_ROWS)):
                wanted = pl.col("order").is_in(subjects["order"][group].implode(), nulls_equal=True)
                with explained(file):
                    rows = self.scan(file).filter(wanted).collect()
                yield file, rows
            after_file()

    def _find(self, file: Path, name: str) -> list[str]:
        headers = self._headers.choose(name, self._schemas[file])
        if self._format_1 and not self._headers.is_given(name):
            return [header for header in headers if header in FORMAT_1_COLUMNS]
        return headers

    def _check(self, file: Path) -> None:
        schema = self._schemas[file]
        if missing := [name for name in REQUIRED if not self._find(file, name)]:
            raise InputError(f"{file} has no column {', '.join(missing)}. {REMEDY.format(missing[0])}")
        for header in (*self._find(file, "time"), *self._find(file, "known")):
            if schema[header] not in (pl.Datetime, pl.Date, pl.Null):
                raise InputError(f"{file}: column {header} holds {schema[header]}, where MEDS has timestamps.")

        settled = self._format_1 or self._find(file, "numeric_value") or self._headers.is_given("numeric_value")
        used = {header for name in COLUMNS for header in self._find(file, name)}
        amounts = [header for header, dtype in schema.items() if dtype.is_float() and header not in used]
        if amounts and not settled:
            raise InputError(
                f"{file} has no column numeric_value, but has numbers in {amounts[0]}. If they are the values, add "
                f"--map numeric_value={amounts[0]} (in Python, `columns`). If not, add --map numeric_value="
            )

    def _untidy_codes(self) -> dict[str, str | None]:
        """Each code that `_tidied` would change, and what it becomes. There are far fewer codes than rows."""
        spellings: set[str] = set()
        for file in self.files:
            with explained(file):
                rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
                codes = rows.select(pl.col(self._find(file, "code")[0]).cast(pl.String).drop_nulls().unique())
                spellings.update(codes.collect().to_series())
        written = pl.Series(list(spellings), dtype=pl.String)
        return {code: tidy for code, tidy in zip(written, _tidied(written), strict=True) if code != tidy}

    def _zone(self) -> str | None:
        zones = {
            dtype.time_zone: file
            for file, schema in self._schemas.items()
            for header in (*self._find(file, "time")[:1], *self._find(file, "known")[:1])
            if isinstance(dtype := schema[header], pl.Datetime)
        }
        if None in zones and len(zones) > 1:
            raise InputError(f"{zones[None]} has times without a zone, and others have one. Give all a zone, or none.")
        return next(iter(zones), None)

    def _times(self, file: Path, name: str, earlier: timedelta = timedelta()) -> pl.Expr:
        """What the store's clock read at a column's times, or so much `earlier`."""
        headers = self._find(file, name)
        if not headers:
            return pl.lit(None, TIME)
        times = pl.col(headers[0])
        if self.timezone and self._schemas[file][headers[0]] == pl.Datetime:
            return (times - earlier).dt.convert_time_zone(self.timezone).dt.replace_time_zone(None).cast(TIME)
        return times.cast(TIME) - earlier

    def _known(self, file: Path) -> pl.Expr:
        known = []
        for name in ("time", "known"):
            known.append(self._times(file, name))
            dates = any(self._schemas[file][header] == pl.Date for header in self._find(file, name)[:1])
            if dates and not self._format_1:  # a date counts from the next midnight
                known.append(self._times(file, name) + timedelta(days=1))
            if self.timezone:  # when summer time ends an hour repeats, and its second pass must not precede its first
                known.append(self._times(file, name, earlier=HOUR) + HOUR)
        return pl.max_horizontal(known)


def _tidied(codes: pl.Series) -> pl.Series:
    """As the names in any table are: without padding, no-break spaces, full-width forms or detached accents."""
    return Cells(codes.to_frame("code"), "", {}, Conventions(), semicolons=False).names("code")


def _first_text(headers: list[str]) -> pl.Expr:
    return pl.coalesce(*(pl.col(header).cast(pl.String) for header in headers), pl.lit(None, pl.String))


def read_descriptions(file: Path) -> dict[str, str]:
    """The words for each code in `metadata/codes.parquet`."""
    with explained(file):
        codes = pl.read_parquet(file, glob=False)
        if not {"code", "description"} <= {*codes.columns}:
            return {}
        described = codes.select(pl.col("code", "description").cast(pl.String))
        described = described.with_columns(_tidied(described["code"])).drop_nulls()
        described = described.with_columns(pl.col("description").str.replace_all(r"\s+", " ").str.strip_chars())
        return dict(described.filter(pl.col("description") != "").unique("code", keep="first").iter_rows())


@contextmanager
def explained(file: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        reason = first_line(error).partition(" for ")[0]  # polars goes on to quote the values, which may be notes
        raise InputError(f"{file} cannot be read as a part of a MEDS data set: {reason}.") from error
