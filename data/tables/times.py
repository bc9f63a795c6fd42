"""The spellings of a date and time."""

from datetime import datetime

import polars as pl
from dateutil import parser

TIME = pl.Datetime("us")
DAY_AND_MONTH = r"^(\d{1,2})-(\d{1,2})-(?:\d{4}|\d{2})\b"
TIDY = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9]{2}(?::[0-9]{2})?)?$"
ZONE = r":\d\d(?:\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
CLOCKS = (" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p")
EXCEL_EPOCH = datetime(1899, 12, 30)


def tidy_times(text: pl.Series) -> pl.Series:
    """Bring Chinese, slashed, dotted and packed dates to one form, with dashes and colons."""
    if text.str.contains(TIDY).all():
        return text
    for pattern, replacement in (
        (r"^'", ""),
        (r"^(\d{1,4}) ?[/.年] ?(\d{1,2}) ?[/.月] ?(\d{1,4}) ?[日号,]?\s*", "$1-$2-$3 "),
        (r"^((?:1[89]|2[0-2])\d\d)(\d\d)(\d\d)(?:[ T]?(\d\d)(\d\d)(\d\d)?)?$", "$1-$2-$3 $4:$5:$6"),
        (r"(\d)(?:T|\s+)(\d)", "$1 $2"),
        (r"(\d+)[时点](\d+)分?(?:(\d+)秒)?", "$1:$2:$3"),
        (r"(\d+)[时点]", "$1:00"),
        (r"[ :]+$", ""),
        (r"上午 ?(.*)", "$1 AM"),
        (r"下午 ?(.*)", "$1 PM"),
    ):
        text = text.str.replace(pattern, replacement)
    return text


def parse_times(text: pl.Series, day_first: bool, timezone: str | None) -> pl.Series:
    """Parse tidied text; null where it is no date. A time with a zone moves to `timezone`, or to UTC."""
    zone = text.str.extract(ZONE)
    local = text.str.strip_suffix(zone.fill_null("")).str.strip_chars()
    day_and_month = "%d-%m" if day_first else "%m-%d"
    times = pl.repeat(None, len(text), dtype=TIME, eager=True)
    for shape, date in (
        (r"^\d{4}-", "%Y-%m-%d"),
        (r"^\d\d?-\d\d?-\d{4}", f"{day_and_month}-%Y"),
        (r"^\d\d?-\d\d?-\d\d\b", f"{day_and_month}-%y"),
    ):
        shaped = local.set(~local.str.contains(shape), None)
        for clock in CLOCKS:
            if (times.is_null() & shaped.is_not_null()).any():
                times = times.fill_null(shaped.str.to_datetime(date + clock, time_unit="us", strict=False))
    if times.has_nulls():
        serial = local.str.extract(r"^(\d{5}(?:[.,]\d+)?)$").str.replace(",", ".").cast(pl.Float64)
        times = times.fill_null(((serial * 86400).round() * 1e6).cast(pl.Duration("us")) + EXCEL_EPOCH)
        named = (times.is_null() & local.str.contains("[A-Za-z]{3}")).arg_true()
        times = times.scatter(named, pl.Series([_with_month_name(value) for value in local[named]], dtype=TIME))
    if zone.null_count() == len(zone):
        return times
    hours, minutes = (zone.str.extract(part).cast(pl.Int64).fill_null(0) for part in (r"(\d\d)", r"\d\d:?(\d\d)"))
    offset = (hours * 60 + minutes) * (1 - 2 * zone.str.starts_with("-").cast(pl.Int64))
    utc = (times - (offset * 60_000_000).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")
    return utc.dt.convert_time_zone(timezone or "UTC").dt.replace_time_zone(None).zip_with(zone.is_not_null(), times)


def _with_month_name(text: str) -> datetime | None:
    try:
        # dateutil fills a missing year, month or day from the default, so two defaults show whether any is missing.
        one, other = (parser.parse(text, default=datetime(2000 + n, n, n), ignoretz=True) for n in (1, 3))
    except ValueError, OverflowError:
        return None
    return one if one == other else None
