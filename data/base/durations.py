"""Lengths of time, as settings write them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator

_UNITS = {"m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(duration: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?(min|[mhdw])", duration)):
        raise ValueError("write a duration with its unit, such as 30min, 48h or 14d")
    return round(float(match[1]) * _UNITS[match[2]])


def as_timedelta(duration: str) -> timedelta:
    return timedelta(seconds=seconds(duration))


def _positive(duration: str) -> str:
    if not seconds(duration):
        raise ValueError("it must be longer than zero")
    return duration


Duration = Annotated[str, AfterValidator(_positive)]
