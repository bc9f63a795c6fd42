"""Lists of terms, as jieba, a spreadsheet or a person writes them. Glossaries and dictionaries are both such lists."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.tables.decoding import not_text, open_text
from chartfuse.data.tables.reader import ANY_ENCODING
from chartfuse.data.text.added_tokens import CHINESE

_TERM_HEADING = re.compile(
    r"(?:term|word|token|synonym|alias|abbreviation|abbr|meaning|name)s?[ _]?\d*"
    r"|词|词语|词汇|词条|术语|名称|同义词|别名|缩写"
)
_FREQUENCY_HEADING = re.compile(r"freq|frequency|count|词频|频率|频次")
_OTHER_HEADING = re.compile(r"(?:tag|pos|id|code|remark|comment|note|source|definition)s?|词性|序号|编码|备注|来源")
_NUMBER = re.compile(r"\d[\d,. ]*")
_NO_TERM = re.compile(r"[\W_]*|#.*|N/A|n/a|NaN")
_TAG = re.compile(r"n|n[grstwz]|v|v[dn]|a|a[dn]|[bcdfijlmpqrstuxz]|eng")
"""jieba's parts of speech."""
_CHINESE_ENTRY = re.compile(r"(?P<term>.+?)(?: (?P<frequency>\d+)(?: [A-Za-z]+)?| [a-z]+)?")
# An English term may itself hold spaces and numbers, as `type 2` does, so there a frequency needs its tag.
_TAGGED_ENTRY = re.compile(rf"(?P<term>.+) (?P<frequency>\d+) (?:{_TAG.pattern})")
_COUNTED_ENTRY = re.compile(r"(?P<term>.+) (?P<frequency>\d+)")
_BAR = re.compile(r"[|｜]")
_COMMA = re.compile(r"[，、；;]|(?<!\d),|,(?!\d+[-,]\d*[^\W\d])")
"""A comma that separates terms, unlike that of a chemical name such as `1,25-dihydroxyvitamin D`."""


@dataclass(frozen=True)
class Entry:
    terms: list[str]
    """They mean the same."""
    frequency: int | None


def read_entries(path: Path, setting: str, commas_always_part: bool = False) -> list[Entry]:
    """An entry for each line that has a term. `setting` is the key that names the file."""
    text = _read(path, setting)
    source = f"{setting}={path}"
    try:
        if path.suffix.lower() == ".csv":
            rows = _table_rows(text)
        else:
            rows = list(_text_rows(text, source, commas_always_part))
    except csv.Error as error:
        raise InputError(f"{source} cannot be read ({first_line(error)}). Is a quote left open?") from error

    rows = [[" ".join(cell.split()) for cell in row] for row in rows]
    rows = [row for row in rows if any(row) and not row[0].startswith(("#", "sep="))]
    rows = [[cell for cell in row if not _NO_TERM.fullmatch(cell)] for row in _under_headings(rows, source)]
    rows = [row for row in rows if row]

    counted = len(rows) > 1 and all(re.search(r" \d+( [a-z]+)?$", row[-1]) for row in rows)
    entries = [entry for row in rows if (entry := _entry(row, counted)).terms]
    if not entries:
        raise InputError(f"{source} holds no terms. Write one on each line.")
    return entries


def _read(path: Path, setting: str) -> str:
    try:
        content: bytes = open_text(path, ANY_ENCODING).read()
        return unicodedata.normalize("NFC", content.decode("utf-8-sig").replace("\0", ""))
    except UnicodeError:
        raise InputError(f"{setting}={not_text(path, ANY_ENCODING)}. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{setting}={path} cannot be read as a text file: {first_line(error)}") from error


def _table_rows(text: str) -> list[list[str]]:
    lines = text.splitlines()
    delimiter = max("\t;,", key=lambda sign: sum(sign in line for line in lines))  # a tie goes to the rarer sign
    text = re.sub("[，、；]", "|", text)
    return list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))


def _text_rows(text: str, source: str, commas_always_part: bool) -> Iterator[list[str]]:
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if not line.lstrip().startswith("#")}
    has_bars = any(_BAR.search(line) or "\t" in line.strip() for line in lines.values())
    for number, line in lines.items():
        if "\t" in line.strip() or (has_bars and line.startswith("\t")):
            yield _cells(line, "\t")
        elif _BAR.search(line):
            yield _BAR.split(line)
        elif line.startswith('"'):
            yield _cells(line, ",")
        elif commas_always_part or ", " not in line or CHINESE.search(line):
            yield _COMMA.split(line)
        elif has_bars:
            yield [line]
        else:
            raise InputError(
                f"{source}, line {number}: a comma may part two terms, or belong to one. "
                "Part terms with |, or end the line with | if it is one term."
            )


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _under_headings(rows: list[list[str]], source: str) -> list[list[str]]:
    """Where an early row has headings, the terms and the frequency of each row below it. Any line above is a title."""
    place = next((place for place, row in enumerate(rows[:5]) if _is_heading(row, place)), None)
    if place is None:
        return rows
    headings = [cell.lower() for cell in rows[place]]
    if unknown := [cell for cell in rows[place] if cell and not _is_known_heading(cell)]:
        raise InputError(f"{source}: does the column {unknown[0]} hold terms? Head it `synonym` if so, or `remarks`.")
    frequencies = [column for column, name in enumerate(headings) if _FREQUENCY_HEADING.fullmatch(name)]
    not_terms = {column for column, name in enumerate(headings) if _OTHER_HEADING.fullmatch(name)} | {*frequencies}

    body = []
    for row in rows[place + 1 :]:
        terms = [cell for column, cell in enumerate(row) if column not in not_terms]
        counts = [row[column] for column in frequencies if column < len(row) and _NUMBER.fullmatch(row[column])]
        body.append(terms + counts)
    return body


def _is_heading(cells: list[str], place: int) -> bool:
    known = sum(map(_is_known_heading, cells))
    return known > 1 or (place == 0 and _is_known_heading(cells[0]))


def _is_known_heading(cell: str) -> bool:
    return any(kind.fullmatch(cell.lower()) for kind in (_TERM_HEADING, _FREQUENCY_HEADING, _OTHER_HEADING))


def _entry(cells: list[str], counted: bool) -> Entry:
    """`counted` says that every line of the file ends in a frequency."""
    terms: list[str] = []
    frequency = None
    for cell in (part.strip() for whole in cells for part in _BAR.split(whole) if part.strip()):
        if _NUMBER.fullmatch(cell):  # before any term, it is the row's number
            frequency = int(re.sub(r"\.0*$|\D", "", cell)) if terms else None
        elif terms and _TAG.fullmatch(cell.lower() if frequency else cell):
            continue
        elif match := _jieba_entry(cell, counted):
            terms.append(match["term"])
            if match["frequency"]:
                frequency = int(match["frequency"])
        else:
            terms.append(cell)
    return Entry(terms, frequency)


def _jieba_entry(cell: str, counted: bool) -> re.Match[str] | None:
    """jieba's `term frequency tag`, of which the last two may be left out."""
    if CHINESE.search(cell):
        return _CHINESE_ENTRY.fullmatch(cell)
    if match := _TAGGED_ENTRY.fullmatch(cell):
        return match
    return _COUNTED_ENTRY.fullmatch(cell) if counted else None
