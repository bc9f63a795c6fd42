"""Turns a table's text into ids, numbers and times, or says which cell it cannot read."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NoReturn

import polars as pl

from chartfuse.data.base import lookups
from chartfuse.data.base.errors import InputError
from chartfuse.data.tables import amounts
from chartfuse.data.tables.clock import TimeColumn
from chartfuse.data.tables.conventions import Conventions as Conventions
from chartfuse.data.tables.quoting import quoted
from chartfuse.data.tables.times import TIME

ROW = "_row"
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = ("", "na", "n/a", "<na>", "nan", "nat", "null", "\\n", ".", *_SPREADSHEET_ERRORS)
"""Missing in any column, in any letter case."""
BLANKS = ("none", "-", "--", "---", "–", "—", "/")
"""Missing in place of an amount, a time, an id or a flag. Among words they are values: no oxygen, a negative test."""

TOO_LARGE = "it is too large for a measurement. Mend or empty that cell"

_TIDY = re.compile(r"[A-Za-z0-9]([ -~]*[!-~])?")
"""A cell that no tidying would change."""
_YES = ("1", "true", "yes", "y", "是", "有")
_NO = ("0", "false", "no", "n", "否", "无")
_FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_ONE_OR_ZERO = re.compile(r"^([01])(?:[.,]0+)?(?:e\+0+)?$")
"""1.00 and 1E+00 are 1."""


def as_flags(words: pl.Series) -> pl.Series:
    """True or false; null for any other word."""
    flags = {word: _FLAGS.get(_ONE_OR_ZERO.sub(r"\1", word.lower())) for word in lookups.distinct(words)}
    return lookups.looked_up(words, flags, None, pl.Boolean)


def composed(text: pl.Series) -> pl.Series:
    """With each accent joined to its letter: macOS may save the two apart."""
    return text.str.normalize("NFC") if text.str.contains(r"\p{M}").any() else text


@dataclass(frozen=True)
class Origin:
    """The file that a joined column came from, and each cell's row there."""

    source: str
    semicolons: bool
    rows: pl.Series


@dataclass(frozen=True)
class Cells:
    """Rows of a table as text, under our column names. A column that the file lacks reads as all missing."""

    frame: pl.DataFrame
    source: str
    headers: Mapping[str, str]
    conventions: Conventions
    semicolons: bool
    joined: Mapping[str, Origin] = field(default_factory=dict)

    @property
    def any_semicolons(self) -> bool:
        return self.semicolons or any(origin.semicolons for origin in self.joined.values())

    def over(self, frame: pl.DataFrame) -> Cells:
        return replace(self, frame=frame)

    def raw(self, name: str) -> pl.Series:
        if name in self.frame.columns:
            return self.frame[name]
        return pl.Series(name, [None], pl.String).new_from_index(0, self.frame.height)

    def names(self, name: str) -> pl.Series:
        """Trimmed, with full-width forms normalized. Only an empty cell is missing: `Na` is sodium."""
        return self._tidied(name, [""])

    def words(self, name: str) -> pl.Series:
        """Like `names`, for categories and codes: `NA` and `null` are missing, while `None` and `-` are values."""
        return self._tidied(name, [*MISSING, *self.conventions.missing])

    def filled(self, name: str) -> pl.Series:
        """Like `words`, for a column in which `None` and `-` cannot be values."""
        return self._tidied(name, [*MISSING, *BLANKS, *self.conventions.missing])

    def ids(self, name: str) -> pl.Series:
        """Ids as they were before a spreadsheet made numbers of them."""
        ids = self.filled(name)
        if not ids.str.contains(r"[.,+ ]").any():
            return ids

        scientific = ids.str.contains(r"^\d([.,]\d+)?[eE]\+\d+$")
        self.refuse(name, scientific, "a spreadsheet has rounded it. Export it as text")

        usual_decimal = "," if self._semicolons(name) else "."
        decimal = self.conventions.decimal or usual_decimal
        thousands = "[. ]" if decimal == "," else "[, ]"
        grouped = ids.str.contains(rf"^[1-9]\d{{0,2}}({thousands}\d{{3}})+$").fill_null(False)
        ids = ids.str.replace_all(thousands, "").zip_with(grouped, ids)
        return ids.str.replace(r"^(\d+)[.,]0+$", "$1")  # 123.0 was 123

    def numbers(self, name: str, strict: bool = True) -> pl.Series:
        """Numbers; a bound such as `<0.01` counts as its value. Other text is refused, or null if not `strict`."""
        words = self.filled(name)
        numbers = words.cast(pl.Float64, strict=False)
        if numbers.null_count() > words.null_count() or self._semicolons(name) or self.conventions.decimal == ",":
            numbers = self._formatted_numbers(name, words)

        storable = (numbers.abs() <= amounts.LARGEST).fill_null(False)
        if strict:
            self.refuse(name, numbers.is_finite() & ~storable, TOO_LARGE)
            self.refuse(name, ~storable & words.is_not_null(), "it is not a number. Mend or empty that cell")
        return numbers.set(~storable | self.marks_missing(numbers), None)

    def marks_missing(self, numbers: pl.Series) -> pl.Series:
        """Where a number is one that stands for a missing value, however it is written: -1, -1.0 or -1,00."""
        markers = []
        for marker in self.conventions.missing:
            with suppress(ValueError):
                markers.append(float(marker))
        return numbers.is_in(markers).fill_null(False)

    def times(self, name: str, placeholders: bool = True) -> pl.Series:
        """Times on the conventions' clock. A placeholder such as 1900-01-01 or 9999-12-31 is missing.

        Dates of birth may really be that early, and are read with `placeholders=False`.
        """
        return self._times(name, lambda column: column.times(placeholders))

    def available(self, name: str, dates_only: bool = False) -> pl.Series:
        """Times from which things were known. A date, or its midnight, counts from the next midnight."""
        return self._times(name, lambda column: column.available(dates_only))

    def has_only_date(self, name: str) -> pl.Series:
        return (self.available(name) - self.times(name) > timedelta(hours=1)).fill_null(False)

    def show_date_order(self, names: Sequence[str]) -> None:
        """Let the dates of all these columns show the file's order, so that one column can settle another."""
        for name in names:
            self._time_column(name, self.filled(name)).show_order()

    def flags(self, name: str, remedy: str = "Write 1 or 0") -> pl.Series:
        words = self.filled(name)
        flags = as_flags(words)
        self.refuse(name, flags.is_null() & words.is_not_null(), f"it is neither yes nor no. {remedy}")
        return flags

    def refuse(self, name: str, bad: pl.Series, problem: str) -> None:
        """Stop at the first `bad` row, if there is one."""
        if bad.any():
            self._stop(name, int(bad.arg_true()[0]), problem)

    def quote(self, value: str) -> str:
        """A cell of this table, as a message may give it."""
        return quoted(value, beside_notes="text" in self.headers)

    def _semicolons(self, name: str) -> bool:
        return self.joined.get(name, self).semicolons

    def _tidied(self, name: str, missing: list[str]) -> pl.Series:
        raw = self.raw(name)
        absent = {word.lower() for word in missing}
        if len(raw) <= lookups.FEW and all(_is_tidy(word, absent) for word in lookups.distinct(raw)):
            return raw

        distinct = raw.unique().drop_nulls()
        tidy = distinct.str.normalize("NFKC") if distinct.str.contains(r"[^\x00-\x7f]").any() else distinct
        tidy = tidy.str.strip_chars("\x00\u200b\ufeff").str.strip_chars()
        if tidy.str.contains(r"^['=]").any():  # how '038.9 and ="038.9" are kept from becoming numbers
            tidy = tidy.str.replace(r"""^'([^']*)$|^="(.*)"$""", "$1$2")
        tidy = tidy.set(tidy.str.to_lowercase().is_in(list(absent)), None)
        return raw if tidy.equals(distinct) else raw.replace(distinct, tidy)

    def _formatted_numbers(self, name: str, words: pl.Series) -> pl.Series:
        """The slow way, for a column that may hold spellings such as `1,234.5`, `1,5` or `<0.01`."""
        distinct = words.drop_nulls().unique()
        text = amounts.normalize_amounts(distinct)
        mark: str | None = self.conventions.decimal
        if mark is None:
            mark, unclear = amounts.evident_mark(text, self._semicolons(name))
            remedy = self.conventions.remedy("`decimal` to '.' or ','", "write numbers as 1234.5")
            problem = f"its mark may stand for decimals or for thousands. {remedy}"
            self._refuse_spellings(name, words, distinct.filter(unclear), problem)
        return _spread(words, distinct, amounts.parse_amounts(text, mark))

    def _times(self, name: str, read: Callable[[TimeColumn], pl.Series]) -> pl.Series:
        words = self.filled(name)
        column = self._time_column(name, words)
        return _spread(words, column.spellings, read(column).cast(TIME))

    def _time_column(self, name: str, words: pl.Series) -> TimeColumn:
        spellings = words.unique(maintain_order=True).drop_nulls()

        def refuse(bad: pl.Series, problem: str) -> None:
            self._refuse_spellings(name, words, spellings.filter(bad), problem)

        return TimeColumn(spellings, self.source, self.conventions, refuse)

    def _refuse_spellings(self, name: str, words: pl.Series, bad: pl.Series, problem: str) -> None:
        if len(bad):
            self.refuse(name, words.is_in(bad.implode()), problem)

    def _stop(self, name: str, index: int, problem: str) -> NoReturn:
        origin = self.joined.get(name) or Origin(self.source, self.semicolons, self.frame[ROW])
        place = f"{origin.source}, row {origin.rows[index]}, column {self.headers.get(name, name)}"
        raise InputError(f"{place} holds {self.quote(self.raw(name)[index] or '')}: {problem}.")


def _is_tidy(word: str, missing: set[str]) -> bool:
    return bool(_TIDY.fullmatch(word)) and word.lower() not in missing


def _spread(words: pl.Series, distinct: pl.Series, meanings: pl.Series) -> pl.Series:
    """Give each row the meaning of its spelling."""
    return words.replace_strict(distinct, meanings, default=None, return_dtype=meanings.dtype).cast(meanings.dtype)
