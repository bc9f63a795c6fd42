"""What a message may repeat of a file. Messages end up in logs, and a note can be in any cell of a broken file."""

import re
from collections.abc import Sequence

_TIME_OR_AMOUNT = re.compile(r"(?:[\d\W年月日时分秒]|(?<=\d)[TZEe]|[AP]M\b){0,40}")
_SHORT_LABEL = re.compile(r"[ -ɏ]{0,24}|\S{0,5}")
_DATA = re.compile(r"[\d\W]*\d[\d\WTZ年月日]*")


def quoted(value: str, beside_notes: bool) -> str:
    """A cell for a message: itself if it cannot be a note, and else its length."""
    label = _SHORT_LABEL.fullmatch(value) and len(value.split()) <= 2 and not beside_notes
    if label or _TIME_OR_AMOUNT.fullmatch(value):
        return repr(value)
    return f"a text of {len(value):,} characters"


def is_header(cells: Sequence[str]) -> bool:
    """Names are short and several, and none is a number or a date."""
    names = [cell for cell in cells if cell]
    return len(names) > 1 and not any(_DATA.fullmatch(name) for name in names)


def header_names(cells: Sequence[str]) -> str:
    """A header for a message, without any cell that is long enough to be a sentence."""
    names = (cell if len(cell.split()) <= 3 and len(cell.encode()) <= 30 else "..." for cell in cells)
    return ", ".join(names)[:300]
