"""Turns a table's text into ids, numbers and times, or says which cell it cannot read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NoReturn

import polars as pl

from chartfuse.data.errors import InputError
from chartfuse.data.tables.times import DAY_AND_MONTH, ZONE, parse_times, tidy_times

ROW = "_row"
_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "\\n", ".", "-", "--", "/", *_ERRORS)


_YES = ("1", "1.0", "1,0", "true", "yes", "y", "是", "有")
_NO = ("0", "0.0", "0,0", "false", "no", "n", "否", "无")


def as_flags(words: pl.Series) -> pl.Series:
    """True or false; null for any other word."""
    spellings = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
    return words.str.to_lowercase().replace_strict(spellings, default=None, return_dtype=pl.Boolean).cast(pl.Boolean)


@dataclass
class Conventions:
    """What a corpus's settings say, or its files have shown so far, about spellings that can mean two things."""

    date_order: Literal["day-first", "month-first"] | None = None
    usual_date_order: Literal["day-first", "month-first"] | None = None
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    timezone: str | None = None
    zoned: bool | None = None


@dataclass(frozen=True)
class Cells:
    """Rows of a table as text, under our column names. A column that the file lacks reads as all missing."""

    frame: pl.DataFrame
    source: str
    headers: Mapping[str, str]
    conventions: Conventions
    semicolons: bool

    def over(self, frame: pl.DataFrame) -> Cells:
        return replace(self, frame=frame)

    def raw(self, name: str) -> pl.Series:
        if name in self.frame.columns:
            return self.frame[name]
        return pl.repeat(None, self.frame.height, dtype=pl.String, eager=True).alias(name)

    def words(self, name: str) -> pl.Series:
        """Short values: trimmed, with full-width forms made plain and the spellings of "missing" made null."""
        return self._tidied(name, [*MISSING, *map(str.lower, self.conventions.missing)])

    def names(self, name: str) -> pl.Series:
        """Like `words`, but only an empty cell is missing: `Na` is sodium."""
        return self._tidied(name, [""])

    def ids(self, name: str) -> pl.Series:
        """Ids as they were before a spreadsheet made numbers of them."""
        ids = self.words(name)
        if not ids.str.contains(r"[.,'= ]").any():
            return ids
        self.refuse(name, ids.str.contains(r"^\d[.,]\d+[eE]\+\d+$"), "a spreadsheet has rounded it. Export it as text")
        ids = ids.str.replace(r"^'", "").str.replace(r'^="(.*)"$', "$1")
        mark = "[. ]" if (self.conventions.decimal or ".,"[self.semicolons]) == "," else "[, ]"
        grouped = ids.str.contains(rf"^[1-9]\d{{0,2}}({mark}\d{{3}})+$").fill_null(False)
        return ids.str.replace_all(mark, "").zip_with(grouped, ids).str.replace(r"^(\d+)[.,]0+$", "$1")

    def numbers(self, name: str, strict: bool = True) -> pl.Series:
        """Numbers; a bound such as `<0.01` counts as its value. Other text is refused, or null if not `strict`."""
        words = self.words(name)
        numbers = words.cast(pl.Float64, strict=False)
        if numbers.null_count() > words.null_count() or self.semicolons or self.conventions.decimal == ",":
            text = words.str.replace(r"^'?(?:[<>]=?|[≤≥])?\s*", "").str.replace("−", "-")
            # Spreadsheets write -2.5 as (2.5) or 2.5-. A bare 4- is a grade of muscle strength.
            text = text.str.replace(r"^\((\d[\d.,]*)\)$|^(\d+[.,][\d.,]+)-$", "-$1$2")
            text = text.str.replace_all(r"(\d)[ '’](\d{3})\b", "$1$2")
            if self._decimal_mark(name, text) == ",":
                grouped = text.str.contains(r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$").fill_null(False)
                text = text.str.replace_all(r"\.", "").zip_with(grouped, text).str.replace(",", ".")
            else:
                text = text.str.replace_all(r"(\d),(\d{3})\b", "$1$2")
            numbers = text.cast(pl.Float64, strict=False)
        numbers = numbers.set(~numbers.is_finite().fill_null(True), None)
        if strict:
            self.refuse(name, numbers.is_null() & words.is_not_null(), "it is not a number. Mend or empty that cell")
        return numbers

    def times(self, name: str) -> pl.Series:
        words = self.words(name)
        distinct = words.unique(maintain_order=True).drop_nulls()
        tidy = tidy_times(distinct)

        def rows_where(flags: pl.Series) -> pl.Series:
            return words.is_in(distinct.filter(flags).implode())

        zoned, conventions = tidy.str.contains(ZONE), self.conventions
        if conventions.timezone is None and len(tidy):
            conventions.zoned = zoned[0] if conventions.zoned is None else conventions.zoned
            if (odd := zoned != conventions.zoned).any():
                self.refuse(
                    name, rows_where(odd), "times with and without a zone are mixed. Set `timezone` in the mapping"
                )
        first, second = (tidy.str.extract(DAY_AND_MONTH, group).cast(pl.Int8) for group in (1, 2))
        if conventions.date_order is None and ((first > 12).any() or (second > 12).any()):
            conventions.date_order = "day-first" if (first > 12).sum() > (second > 12).sum() else "month-first"
        order = conventions.date_order or conventions.usual_date_order
        if order is None and (first != second).any():
            remedy = "Set `date_order` in the mapping to day-first or month-first, or write dates as 2024-01-31"
            self.refuse(name, rows_where(first != second), f"day and month could be either way round. {remedy}")
        parsed = parse_times(tidy, order == "day-first", conventions.timezone)
        if parsed.has_nulls():
            problem = f"it is not a {order or 'known kind of'} date. Write it as 2024-01-31 13:05"
            self.refuse(name, rows_where(parsed.is_null()), problem)
        return words.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype).cast(parsed.dtype)

    def available(self, name: str, dates_only: bool = False) -> pl.Series:
        """Times from which things were known. What has only a date may be from its last minute: the next midnight."""
        times, words = self.times(name), self.words(name)
        midnight = times == times.dt.truncate("1d")
        no_clock = ~words.str.contains(r"[:时点]|\d{12}|\d[ T]\d{4}") | dates_only
        return times.dt.offset_by("1d").zip_with((midnight & no_clock).fill_null(False), times)

    def flags(self, name: str, remedy: str = "Write 1 or 0") -> pl.Series:
        words = self.words(name)
        flags = as_flags(words)
        self.refuse(name, flags.is_null() & words.is_not_null(), f"it is neither yes nor no. {remedy}")
        return flags

    def refuse(self, name: str, bad: pl.Series, problem: str) -> None:
        """Stop at the first `bad` row, if there is one."""
        if bad.any():
            self._stop(name, int(bad.arg_true()[0]), problem)

    def _tidied(self, name: str, missing: list[str]) -> pl.Series:
        raw = self.raw(name)
        distinct = raw.unique().drop_nulls()
        tidy = distinct.str.normalize("NFKC") if distinct.str.contains(r"[^\x00-\x7f]").any() else distinct
        tidy = tidy.str.strip_chars("\x00").str.strip_chars()
        tidy = tidy.set(tidy.str.to_lowercase().is_in(missing), None)
        return raw if tidy.equals(distinct) else raw.replace(distinct, tidy)

    def _stop(self, name: str, index: int, problem: str) -> NoReturn:
        value = (self.raw(name)[index] or "")[:60]
        place = f"{self.source}, row {self.frame[ROW][index]}, column {self.headers.get(name, name)}"
        raise InputError(f"{place} holds {value!r}: {problem}.")

    def _decimal_mark(self, name: str, text: pl.Series) -> str:
        if self.conventions.decimal:
            return self.conventions.decimal
        # Digits in threes after a mark may be thousands; any other number with a mark settles what it means.
        unclear = text.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
        commas = text.str.contains(r"^[-+]?[\d.]*,\d+$") & ~text.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+$")
        points = text.str.contains(r"^[-+]?[\d,]*\.\d+$") & ~unclear
        if commas.any() != points.any():
            return "," if commas.any() else "."
        problem = "its mark may stand for decimals or for thousands. Set `decimal` in the mapping to '.' or ','"
        self.refuse(name, commas | (unclear & (text.str.contains(",") | self.semicolons)), problem)
        return "."
