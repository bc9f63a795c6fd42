"""When a row of events or notes was measured, and when it became known."""

from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from chartfuse.data.base.durations import seconds
from chartfuse.data.corpora.emr.mapping import ItemsMapping
from chartfuse.data.corpora.emr.offsets import DAY, is_whole_day, offset_times
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.times import is_midnight, later

ANCHORS = ("admitted", "icu_entered")
"""Where one of these has only a date, the prediction time counts from its midnight just as the offsets do."""


@dataclass(frozen=True)
class ItemTimes:
    """A block's times, whether its table gives dates, offsets or none of its own."""

    cells: Cells
    mapping: ItemsMapping
    origins: pl.DataFrame
    """For each row, the times of its stay that the mapping counts from."""
    undated: bool

    def both(self, dates_only: bool = False) -> tuple[pl.Series, pl.Series]:
        """Where the table has a column of each, `known` must be filled."""
        if self.has_known:
            self.cells.show_date_order([name for name in self.mapping.TIMES if not self.mapping.offsets_of(name)])
        measured = self._written("time")
        if self.has_known:
            available = self._available("known", self._written("known"), dates_only=False)
            measured = measured.fill_null(available)
            known = later(available, measured)
        else:
            known = self._available("time", measured, dates_only)
        if self.mapping.delay:
            known += timedelta(seconds=seconds(self.mapping.delay))
        return measured, known

    @property
    def has_known(self) -> bool:
        return "known" in self.cells.headers

    def has_only_date(self, name: str) -> pl.Series:
        if name == "time" and self.mapping.at:
            return self._is_date(self.mapping.at)
        if not (offsets := self.mapping.offsets_of(name)):
            return self.cells.has_only_date(name)
        whole_day = is_whole_day(self.cells, name, offsets)
        return whole_day if offsets.origin in ANCHORS else whole_day | self._is_date(offsets.origin)

    def _is_date(self, origin: str) -> pl.Series:
        return is_midnight(self.origins[origin]) & (not self.undated and self.cells.conventions.midnight == "date")

    def _holds_dates(self, name: str) -> bool:
        return not (self.mapping.offsets_of(name) or (name == "time" and self.mapping.at))

    def _written(self, name: str) -> pl.Series:
        if name == "time" and self.mapping.at:
            return self.origins[self.mapping.at]
        if offsets := self.mapping.offsets_of(name):
            return offset_times(self.cells, name, offsets, self.origins[offsets.origin])
        return self.cells.times(name)

    def _available(self, name: str, written: pl.Series, dates_only: bool) -> pl.Series:
        if self._holds_dates(name):
            return self.cells.available(name, dates_only)
        return (written + DAY).zip_with(self.has_only_date(name), written)
