"""Lists of terms, as jieba, a spreadsheet or a person writes them. Glossaries and dictionaries are both such lists."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from chartfuse.data.errors import InputError

CHINESE = re.compile(r"[\u4e00-\u9fff]")
_HEADINGS = re.compile(
    r"(?:term|word|token|synonym|alias|abbreviation|abbr|meaning|name|freq|frequency|count|tag|pos|id|code)s?[ _]?\d*"
    r"|词|词语|词汇|词条|术语|名称|同义词|别名|缩写|词频|频率|频次|词性|序号",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d[\d,. ]*")
_TAG = re.compile(r"n|n[grstwz]|v|v[dn]|a|a[dn]|[bcdfijlmpqrstuxz]|eng")
"""jieba's parts of speech."""
_CHINESE_ENTRY = re.compile(r"(?P<term>.+?)(?: (?P<frequency>\d+)(?: [A-Za-z]+)?| [a-z]+)?")
# An English term may itself hold spaces and numbers, as `type 2` does, so there a frequency needs its tag.
_TAGGED_ENTRY = re.compile(rf"(?P<term>.+) (?P<frequency>\d+) (?:{_TAG.pattern})")
_COUNTED_ENTRY = re.compile(r"(?P<term>.+) (?P<frequency>\d+)")
_BAR = re.compile(r"[|｜]")
_COMMA = re.compile(r"[，、；;]|(?<!\d),|,(?!\d+[-,]\d*[^\W\d])")
"""Any but that of a chemical name, as `1,25-dihydroxyvitamin D`."""


@dataclass(frozen=True)
class Entry:
    terms: list[str]
    """They mean the same."""
    frequency: int | None


def read_entries(path: Path, setting: str, commas_always_part: bool = False) -> list[Entry]:
    """An entry for each line that has a term. `setting` is the key that names the file."""
    lines = {
        number: line
        for number, line in enumerate(_read(path, setting).splitlines(), 1)
        if line.strip() and not line.lstrip('" ').startswith(("#", "sep="))
    }
    is_csv = path.suffix.lower() == ".csv"
    has_bars = any(_BAR.search(line) or "\t" in line.strip() for line in lines.values())
    delimiter = ";" if 2 * sum(";" in line for line in lines.values()) > len(lines) else ","
    rows = []
    for number, line in lines.items():
        if "\t" in line.strip() or (_BAR.search(line) and not is_csv):
            cells = [cell for part in _cells(line, "\t") for cell in _BAR.split(part)]
        elif is_csv or line.startswith('"'):
            cells = _spreadsheet_cells(line, delimiter)
        elif commas_always_part or ", " not in line or CHINESE.search(line):
            cells = _COMMA.split(line)
        elif has_bars:
            cells = [line]
        else:
            raise InputError(
                f"{setting}={path}, line {number}: a comma may part two terms, or belong to one. "
                "Part terms with |, or end the line with | if it is one term."
            )
        rows.append([" ".join(cell.split()) for cell in cells if cell.strip()])
    rows = [row for row in rows if row]
    if heading := next((place + 1 for place, row in enumerate(rows[:5]) if _is_heading(row, place)), 0):
        rows = rows[heading:]  # any line above it is a title
    counted = len(rows) > 1 and all(re.search(r" \d+( [a-z]+)?$", row[-1]) for row in rows)
    return [entry for row in rows if (entry := _entry(row, counted)).terms]


def _read(path: Path, setting: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{setting}={path} is not UTF-8 text. Save it as UTF-8.") from error


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _spreadsheet_cells(line: str, delimiter: str) -> list[str]:
    return [part for cell in _cells(line, delimiter) for part in re.split("[，、；;|｜]", cell)]


def _is_heading(cells: list[str], place: int) -> bool:
    return (place == 0 or len(cells) > 1) and all(map(_HEADINGS.fullmatch, cells))


def _entry(cells: list[str], counted: bool) -> Entry:
    """`counted` says that every line of the file ends in a frequency."""
    terms: list[str] = []
    frequency = None
    for cell in cells:
        if _NUMBER.fullmatch(cell):  # before any term, it is the row's number
            frequency = int(re.sub(r"\.0*$|\D", "", cell)) if terms else None
        elif terms and _TAG.fullmatch(cell.lower() if frequency else cell):
            continue
        elif match := _jieba_entry(cell, counted):
            terms.append(match["term"])
            frequency = int(match["frequency"]) if match["frequency"] else frequency
        else:
            terms.append(cell)
    return Entry(terms, frequency)


def _jieba_entry(cell: str, counted: bool) -> re.Match[str] | None:
    """jieba's `term frequency tag`, of which the last two may be left out."""
    if CHINESE.search(cell):
        return _CHINESE_ENTRY.fullmatch(cell)
    return _TAGGED_ENTRY.fullmatch(cell) or (_COUNTED_ENTRY.fullmatch(cell) if counted else None)
