"""Time zones, as offsets, abbreviations and names."""

import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

# Abbreviations with one meaning. CST, IST and BST have several, and are read only as the export's own zone.
_ABBREVIATIONS = {
    -10: "HST",
    -8: "PST",
    -7: "PDT MST",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "Z UT UTC GMT WET",
    1: "CET WEST",
    2: "CEST EET",
    3: "EEST MSK",
    8: "HKT SGT AWST",
    9: "JST KST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS_FROM_UTC = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?(?: ?\[.*\]| [A-Z]+)?")

zone_names = cache(available_timezones)


def to_utc(times: pl.Series, zone: str, home: str | None) -> pl.Series | None:
    """Times written in `zone`, or None if that is no known zone. `home` is the zone that the export states."""
    if "/" in zone and zone.strip("[]") in zone_names():
        return between_zones(times, zone.strip("[]"), "UTC")
    offset = _offset(zone.upper(), home)
    return None if offset is None else times - offset


def between_zones(times: pl.Series, source: str, target: str) -> pl.Series:
    """What the clocks of `target` show when those of `source` show `times`."""
    if source == target:
        return times

    def placed(local: pl.Series) -> pl.Series:
        return local.dt.replace_time_zone(source, ambiguous="latest", non_existent="null")

    zoned = placed(times).fill_null(placed(times + timedelta(hours=1)))  # the hour that summer time skips
    return zoned.dt.convert_time_zone(target).dt.replace_time_zone(None)


def _offset(zone: str, home: str | None) -> timedelta | None:
    if written := _OFFSET.fullmatch(zone):
        sign, hours, minutes = written.groups("0")
        offset = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
        return offset if abs(offset) <= timedelta(hours=14) else None
    if home:
        for month in (1, 7):
            local = datetime(2024, month, 1, tzinfo=ZoneInfo(home))
            if local.tzname() == zone:
                return local.utcoffset()
    return timedelta(hours=_HOURS_FROM_UTC[zone]) if zone in _HOURS_FROM_UTC else None
