"""Reads a column of times onto one clock."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from chartfuse.data.tables.conventions import Conventions
from chartfuse.data.tables.days import ORDERS, DateOrder, day_readings, evident_orders, has_month_name
from chartfuse.data.tables.times import TIME, is_midnight, is_placeholder, iso_times, later, split_times
from chartfuse.data.tables.zones import between_zones, to_utc

DAY = timedelta(days=1)
HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class TimeColumn:
    """A column's distinct spellings. `refuse(mask, problem)` raises for the first one in the mask, if any."""

    spellings: pl.Series
    source: str
    conventions: Conventions
    refuse: Callable[[pl.Series, str], None]

    def times(self, placeholders: bool) -> pl.Series:
        return self._on_clock(*self._written(placeholders))

    def available(self, dates_only: bool) -> pl.Series:
        """What has only a date may be from its last minute, so it counts from the next midnight."""
        written, zones = self._written(placeholders=True)
        times = self._on_clock(written, zones)
        if self.conventions.midnight == "time" and not dates_only:
            may_be_date = ~self.spellings.str.contains(r"[:时点]|\d{12}|\d[ T]\d{4}|(?i:[ap]m)")
        else:
            may_be_date = ~self.spellings.str.contains(r"[ T]24:00")

        next_midnight = self._on_clock(written + DAY, zones)
        if zones.count() and self.conventions.timezone:
            # A local date may be written as UTC's midnight, or as the moment in UTC at which it began.
            next_midnight = later(next_midnight, written + DAY)
            local_date = is_midnight(times) & may_be_date
            # When summer time ends, one hour occurs twice. A time in its repeat counts from the hour's end.
            repeated = (self._on_clock(written - HOUR, zones) == times).fill_null(False)
            times = (times.dt.truncate("1h") + HOUR).zip_with(repeated, times)
            times = (times + DAY).zip_with(local_date, times)
        return next_midnight.zip_with(is_midnight(written) & may_be_date, times)

    def show_order(self) -> None:
        """Let these dates show their file's order, before any column of it is read."""
        if iso_times(self.spellings) is None:
            self._orders(split_times(self.spellings)["day"].unique())

    def _written(self, placeholders: bool) -> tuple[pl.Series, pl.Series]:
        """The times as their own clocks showed them, and those clocks' zones."""
        written = iso_times(self.spellings)
        if written is None:
            parts = split_times(self.spellings)
            self.refuse(parts["clock"].is_null(), "it is not a time of day. Write it as 2024-01-31 13:05")
            written = self._days(parts["day"]).cast(TIME) + parts["clock"]
            zones = parts["zone"]
        else:
            zones = pl.repeat(None, len(written), dtype=pl.String, eager=True)
        if placeholders:
            written = written.set(is_placeholder(written), None)
        return written, zones

    def _orders(self, days: pl.Series) -> tuple[DateOrder, ...]:
        conventions = self.conventions
        if conventions.date_order:
            return (conventions.date_order,)
        in_numbers = (day for day in days if not has_month_name(day))
        shown = evident_orders(in_numbers, conventions.shown_orders.get(self.source, ORDERS))
        conventions.shown_orders[self.source] = shown
        return (conventions.usual_date_order,) if conventions.usual_date_order in shown else shown

    def _days(self, spellings: pl.Series) -> pl.Series:
        distinct = spellings.unique()
        orders = self._orders(distinct)

        days = []
        unclear = []
        for spelling in distinct:
            # 01-Mar-24 is day, month and year, unless the mapping says otherwise.
            day_first = has_month_name(spelling) and not self.conventions.date_order
            possible_orders = ORDERS[:1] if day_first else orders
            meanings = {day_readings(spelling).get(order) for order in possible_orders}
            if len(meanings) > 1:
                unclear.append(spelling)
            days.append(meanings.pop())

        remedy = self.conventions.remedy(f"`date_order` to {' or '.join(orders)}", "write dates as 2024-01-31")
        self.refuse(spellings.is_in(unclear), f"its day, month and year could be in more than one order. {remedy}")

        dates = spellings.replace_strict(distinct, pl.Series(days, dtype=pl.Date), return_dtype=pl.Date)
        kind = orders[0] if len(orders) == 1 else "known kind of"
        remedy = "Write it as 2024-01-31 13:05"
        if self.conventions.mapped and dates.has_nulls() and spellings.str.contains(r"^-?[\d.,]+$").all():
            remedy += ", or set `offsets` in the mapping if it is a time since an origin"
        self.refuse(dates.is_null(), f"it is not a {kind} date. {remedy}")
        return dates

    def _on_clock(self, written: pl.Series, zones: pl.Series) -> pl.Series:
        home = self.conventions.timezone
        if home is None:
            self._refuse_mixed_zones(zones.is_not_null().set(written.is_null(), None))
        times = written
        for zone in zones.drop_nulls().unique(maintain_order=True):
            in_zone = zones.eq_missing(zone)
            utc = to_utc(written, zone, home)
            if utc is None:
                remedy = self.conventions.remedy("`timezone` to the zone that it names", "write its offset, as +08:00")
                self.refuse(in_zone, f"its time zone is unknown, or has several meanings. {remedy}")
            else:
                times = between_zones(utc, "UTC", home or "UTC").zip_with(in_zone, times)
        return times

    def _refuse_mixed_zones(self, zoned: pl.Series) -> None:
        if not zoned.count():
            return
        if self.conventions.zoned is None:
            self.conventions.zoned = zoned.drop_nulls()[0]
        if self.conventions.zoned:
            problem = "it has no time zone, where other times have one. Give it its offset, as +08:00"
        else:
            problem = "it has a time zone, where other times have none. Write it in their local time"
        self.refuse(zoned != self.conventions.zoned, f"{problem}, or set `timezone` in the export's mapping")
