"""The spellings of a calendar day."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time
from functools import lru_cache
from typing import Literal, get_args

from dateutil import parser

DateOrder = Literal["day-first", "month-first", "year-first"]
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

_WEEKDAY = re.compile(r"(?i)\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b\.?|\(?(?:星期|周)[一二三四五六日天]\)?")
_NUMBERS = re.compile(r"(\d{1,4}) ?([-/.年 ]) ?(\d{1,2}) ?[-/.月 ] ?(\d{1,4}) ?[日号.]?")
_MONTH = re.compile(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
_ZERO_DAY = re.compile(r"0+\W0+\W0+|1900\W0?1\W0+|(0?1\W0+|0+\W0?1)\W1900")  # MySQL's and Excel's


@lru_cache(maxsize=100_000)
def day_readings(text: str) -> dict[DateOrder, date]:
    """The day that `text` means under each order that can read it. `2024-03-01` is the same under all three."""
    text = _WEEKDAY.sub("", text).strip(" ,")
    if _ZERO_DAY.fullmatch(text):
        return dict.fromkeys(ORDERS, date.min)
    readings: dict[DateOrder, date | None] = {}
    if numbers := _NUMBERS.fullmatch(text):
        first, mark, second, third = numbers.groups()
        if len(first) == 4 or mark == "年":
            readings = dict.fromkeys(ORDERS, _day(first, second, third))
        else:
            readings["day-first"] = _day(third, second, first)
            readings["month-first"] = _day(third, first, second)
            readings["year-first"] = _day(first, second, third)
    elif _MONTH.search(text):
        readings = dict.fromkeys(ORDERS, _with_month_name(text, year_first=False))
        if re.match(r"\d\d\D", text):
            readings["year-first"] = _with_month_name(text, year_first=True)
    return {order: day for order, day in readings.items() if day}


def evident_orders(days: Iterable[str], possible: Iterable[DateOrder]) -> tuple[DateOrder, ...]:
    """Those of the `possible` orders that read the most of the `days`. `13/01/2024` leaves only day-first."""
    readings = [day_readings(day) for day in days]
    counts = {order: sum(order in reading for reading in readings) for order in possible}
    return tuple(order for order, count in counts.items() if count == max(counts.values()))


def has_month_name(text: str) -> bool:
    return bool(_MONTH.search(text))


def _day(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    try:
        return date.strptime(f"{year}-{month}-{day}", "%y-%m-%d" if len(year) == 2 else "%Y-%m-%d")
    except ValueError:
        return None


def _with_month_name(text: str, year_first: bool) -> date | None:
    # dateutil fills a missing year, month or day from the default, so two defaults show whether any is missing.
    try:
        parsed = parser.parse(text, default=datetime(2001, 1, 1), yearfirst=year_first)
        reparsed = parser.parse(text, default=datetime(2003, 3, 3), yearfirst=year_first)
    except ValueError, OverflowError:
        return None
    if parsed != reparsed or parsed.time() != time.min:
        return None
    return date(parsed.year, parsed.month, parsed.day)
