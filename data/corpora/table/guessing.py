"""Tells what a column holds from its header and its values, without the label."""

import re

import numpy as np
import polars as pl

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.corpora.table.layout import Column
from chartfuse.data.tables.amounts import normalize_amounts, parse_amounts
from chartfuse.data.tables.cells import BLANKS, as_flags

MOST = 0.8
"""A column is what this share of its cells are."""
NEARLY_ALL = 0.98
MANY_VALUES = 30
SEVERAL_AMOUNTS = 8
MOST_CODES = 12
SENTENCE_WORDS = 8
DRAWN_CELLS = 2000
SHORT = 40
"""No date, amount or id has more characters."""
SERIAL_DAYS = (36_526, 51_136)
"""A spreadsheet's numbers for the days of 2000 to 2039."""
UNIT_AFTER = r"^[-+−<>≤≥=\s]*[\d.,]*\d\s*(%|\p{Sc}|°?\p{L}[\p{L}/²]{0,9})$"
CURRENCY_BEFORE = r"^-?(\p{Sc})\s*[-\d]"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)^(?:\p{L}{2,9},? )?(?:\d{1,4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d{1,4}(?:$|[ T日,:.])"
    rf"|\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*\d|{_MONTH}[-/. ]+\d+\b"
    r"|(?:19|20)\d\d(?:[-/]?(?:0\d|1[0-2])[0-3]\d(?:\d{4}|\d{6}|\.0)?|[-/](?:0\d|1[0-2]))$"
    r"|\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?$)"
)
_DATE_HEADER = re.compile(r"\b(date|datetime|dt|dttm|dob|dod|timestamp|datum)\b|date$|日期|时间")
_ID_HEADER = re.compile(r"\b(id|uuid|guid|mrn|csn|ssn|identifier|accession)\b|号$|^(unnamed \d+|index|row|no|nr)$")
_PERSONAL_HEADER = re.compile(r"\b(name|surname|phone|telephone|email|address|key|number|no|nr)$|姓名|电话|地址")
_PATIENT_HEADER = re.compile(
    r"((unique|anon) ?)?(patient|pat|pt|subject|subj|person|participant|member) ?(id|no|nr|num|number|key|code|mrn)"
    r"|patient|subject|person|participant"
    r"|mrn|pid|uniquepid|medical record number|(患者|病人)(编号|id)|病案号"
)


def guess_column(name: str, words: pl.Series) -> Column:
    filled = without_blanks(words)
    if len(filled) < MIN_PATIENTS:
        return Column(name=name, role="left out", why=f"under {MIN_PATIENTS} rows have a value")
    if words.str.to_lowercase().n_unique() == 1:
        return Column(name=name, role="left out", why="all rows have the same value")
    if as_flags(filled[:1]).count() and as_flags(filled).count() == len(filled):
        return Column(name=name, role="yes or no", why="", change="--ignore")

    header = header_words(name)
    short = filled.filter(filled.str.len_chars() <= SHORT)
    unit = usual_unit(short)
    numbers = loose_numbers(without_unit(short, unit)).drop_nulls()
    if _share(_evenly_drawn(filled).str.contains(DATE)) * len(short) >= MOST * len(filled):
        return Column(name=name, role="left out", why="dates or times", change="--time, to split by it")
    if _identifies(header, filled, numbers):
        return Column(name=name, role="left out", why="an identifier", change=_identifier_options(filled, numbers))
    if len(numbers) >= MOST * len(filled) and not unit and _are_serial_dates(header, numbers):
        return Column(name=name, role="left out", why="dates, written as numbers", change="--time, --amount")
    if _holds_amounts(filled, numbers):
        return _amount_or_code(name, header, filled, numbers, unit)
    return _category_or_text(name, filled)


def is_identifier(column: Column) -> bool:
    return column.why == "an identifier"


def names_patients(name: str) -> bool:
    return bool(_PATIENT_HEADER.fullmatch(header_words(name)))


def without_blanks(words: pl.Series) -> pl.Series:
    words = words.drop_nulls()
    return words.filter(~words.str.to_lowercase().is_in(BLANKS))


def loose_numbers(words: pl.Series) -> pl.Series:
    """Numbers under either decimal mark. They tell what a column holds; its amounts are read strictly."""
    numbers = words.cast(pl.Float64, strict=False)
    if numbers.count() < words.count():
        text = normalize_amounts(words)
        numbers = parse_amounts(text, ".").fill_null(parse_amounts(text, ","))
    return numbers.set(~numbers.is_finite(), None)


def usual_unit(words: pl.Series) -> str:
    """What stands beside the number in most cells, if anything does."""
    words = _evenly_drawn(words)
    units = words.str.extract(UNIT_AFTER).fill_null(words.str.extract(CURRENCY_BEFORE)).drop_nulls()
    if units.is_empty():
        return ""
    unit, count = units.value_counts(sort=True).row(0)
    return str(unit) if count >= MOST * len(words) else ""


def without_unit(words: pl.Series, unit: str) -> pl.Series:
    return words.str.replace(unit, "", literal=True).str.strip_chars() if unit else words


def _evenly_drawn(words: pl.Series) -> pl.Series:
    return words.gather_every(len(words) // DRAWN_CELLS + 1)


def _share(holds: pl.Series) -> float:
    return int(holds.sum()) / len(holds)


def header_words(name: str) -> str:
    """`patientID` and `PATIENT_ID` are both `patient id`, as is `Patient #`. Elsewhere a `#` is a count."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", re.sub(r"#\W*$", " id", name))
    return " ".join(spaced.lower().split())


def _identifies(header: str, filled: pl.Series, numbers: pl.Series) -> bool:
    distinct = filled.n_unique()
    are_numbers = len(numbers) >= MOST * len(filled)
    if _median_words(filled) >= SENTENCE_WORDS or (are_numbers and (numbers != numbers.round()).any()):
        return False
    if _PATIENT_HEADER.fullmatch(header):
        return distinct >= MIN_PATIENTS
    if _ID_HEADER.search(header):
        return distinct > min(MANY_VALUES, len(filled) / 2)
    if _PERSONAL_HEADER.search(header) and distinct > len(filled) / 2:
        return True
    if are_numbers:
        return _are_serial_numbers(numbers.to_numpy())

    is_a_name = filled.str.contains(r"^\p{Lu}[\p{Ll}'’.-]+,?( \p{Lu}[\p{L}'’.-]*){1,2}$")
    is_a_code = (_word_counts(filled) < 2) | ~filled.str.contains(r"\s|\p{Han}")
    return distinct >= NEARLY_ALL * len(filled) and (is_a_name | is_a_code).sum() >= MOST * len(filled)


def _are_serial_numbers(numbers: Array) -> bool:
    """Whole numbers that count the rows, or are long, all of one length, and not rounded as amounts are."""
    distinct = len(np.unique(numbers))
    is_dense = numbers.max() - numbers.min() < 3 * len(numbers)
    if distinct >= NEARLY_ALL * len(numbers) and (is_dense or (np.diff(numbers) >= 0).all()):
        return True
    lengths = {len(f"{end:.0f}") for end in (numbers.min(), numbers.max())}
    is_rounded = (numbers % 10 == 0).mean() > 0.5
    return len(lengths) == 1 and lengths.pop() >= 6 and distinct > MANY_VALUES and not is_rounded


def _are_serial_dates(header: str, numbers: pl.Series) -> bool:
    return bool(numbers.is_between(*SERIAL_DAYS).all() or (_DATE_HEADER.search(header) and (numbers > 10_000).all()))


def _identifier_options(filled: pl.Series, numbers: pl.Series) -> str:
    return f"--id, --patient, {'--amount' if len(numbers) >= MOST * len(filled) else '--text'}"


def _holds_amounts(filled: pl.Series, numbers: pl.Series) -> bool:
    """Words among amounts stand for none, as `??` does. Among a few numbers they are grades, as `4a` is."""
    if len(numbers) == len(filled):
        return True
    if numbers.n_unique() < SEVERAL_AMOUNTS:
        return len(numbers) >= NEARLY_ALL * len(filled)
    other_words = filled.n_unique() - numbers.n_unique()
    return len(numbers) >= MOST * len(filled) or other_words <= 5


def _amount_or_code(name: str, header: str, filled: pl.Series, numbers: pl.Series, unit: str) -> Column:
    if filled.str.contains(r"^0\d+(\.\d+)?$").any():
        return Column(name=name, role="category", why="numbers with a zero in front", change="--amount")
    are_whole = (numbers == numbers.round()).all()
    if (are_whole and _ID_HEADER.search(header)) or re.search(r"\b(code|icd\d*|zip)\b", header):
        return Column(name=name, role="category", why="its header says that they are codes", change="--amount")
    why = f"in {unit}" if unit else ""
    if 2 < numbers.n_unique() <= MOST_CODES and are_whole:
        why = f"{numbers.n_unique()} whole numbers, which may be codes"
    return Column(name=name, role="amount", why=why, change="--category", unit=unit)


def _category_or_text(name: str, filled: pl.Series) -> Column:
    """A model learns no category that few patients share, so a column with many such is better read as words."""
    counts = filled.str.to_lowercase().unique_counts()
    rare_share = counts.filter(counts < MIN_PATIENTS).sum() / len(filled)
    is_varied = len(counts) > MANY_VALUES and rare_share > 0.1
    has_phrases = (_word_counts(filled.unique()) >= 2).sum() >= 0.4 * len(counts)
    if _median_words(filled) >= SENTENCE_WORDS or (is_varied and has_phrases):
        why = f"{len(counts):,} texts, median words {_median_words(filled):,}"
        return Column(name=name, role="text", why=why, change="--category")
    if rare_share > MOST:
        why = f"{len(counts):,} codes, most of which under {MIN_PATIENTS} rows share"
        return Column(name=name, role="left out", why=why, change="--text, --category, --patient")
    return Column(name=name, role="category", why=f"{len(counts):,} values", change="--text")


def _word_counts(texts: pl.Series) -> pl.Series:
    """Words of letters alone. Two Chinese or Japanese characters count as one."""
    return texts.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2}|\b\p{L}{2,}\b")


def _median_words(texts: pl.Series) -> int:
    counts = _word_counts(_evenly_drawn(texts)).sort()
    return int(counts[len(counts) // 2])
