"""Gives each row of events or notes its stay and its two times."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from chartfuse.data.corpora.emr.events import is_valueless
from chartfuse.data.corpora.emr.export import Export, mapped_blocks
from chartfuse.data.corpora.emr.histories import known_after_coding
from chartfuse.data.corpora.emr.item_times import ItemTimes
from chartfuse.data.corpora.emr.mapping import EventsMapping, ItemsMapping
from chartfuse.data.corpora.emr.stays import ORIGIN
from chartfuse.data.record import Ledger, same_id
from chartfuse.data.tables.cells import Cells
from chartfuse.data.tables.reader import Table
from chartfuse.data.tables.times import is_midnight


@dataclass(frozen=True)
class Items:
    export: Export
    stays: pl.DataFrame
    """The export's stays on its own clock, `numbered`."""
    ledger: Ledger
    format_1: bool = False

    def placed(
        self, table: Table, mapping: ItemsMapping, what: str, others: Mapping[str, int] | None = None
    ) -> Iterator[tuple[pl.DataFrame, Cells]]:
        """For each block, the `stay`, `time` and `known` of the rows that have them, and those rows' cells.

        The rows of a history have a `patient` in place of a `stay`.
        """
        conventions = table.source.conventions
        conventions.zoned = self.export.zoned
        owner, owners = ("patient", "patients") if mapping.history else ("stay", "stays")
        dates_only = None
        for cells in mapped_blocks(table, mapping, others):
            if self.format_1 and dates_only is None:
                conventions.midnight = "time"
                dates_only = _has_only_midnights(cells)
            cells = cells.over(self._with_owners(cells, mapping))
            measured, known = self._times(cells, mapping).both(bool(dates_only))
            if self.format_1:
                measured = known

            rows = cells.frame.with_columns(_time=measured, _known=known)
            rows = self.ledger.keep(rows, pl.col("_patient").is_not_null(), f"{what} of unknown {owners}")
            rows = self.ledger.keep(rows, pl.col("_time").is_not_null(), f"{what} without a time")
            rows = self.ledger.keep(rows, pl.col("_known").is_not_null(), f"{what} not yet known")
            cells = cells.over(rows)
            self._note_dates(cells, mapping, what)
            if isinstance(mapping, EventsMapping) and mapping.known_at != "time":
                cells = self._with_codes_after_discharge(cells, mapping, what)

            placed = cells.frame.select(pl.col(f"_{owner}").alias(owner), time="_time", known="_known")
            yield self.export.on_clock(placed, ("time", "known"), self.ledger.timezone), cells

    def _with_owners(self, cells: Cells, mapping: ItemsMapping) -> pl.DataFrame:
        """Adds each row's `_stay` and `_patient`. In a history, a row of no known stay may name its patient."""
        stays = self.stays.select(_key="key", _stay="stay", _patient="patient")
        rows = cells.frame.with_columns(_key=same_id(cells.ids("stay_id")))
        rows = rows.join(stays, "_key", "left", maintain_order="left")
        if not mapping.history:
            return rows
        patients = self.stays.select(_key="patient_id", _named="patient").unique()
        rows = rows.with_columns(_key=(self.export.mapping.patient_prefix or "") + same_id(cells.ids("patient_id")))
        rows = rows.join(patients, "_key", "left", maintain_order="left")
        return rows.with_columns(_patient=pl.coalesce("_patient", "_named"))

    def _times(self, cells: Cells, mapping: ItemsMapping) -> ItemTimes:
        first_place = self.stays["stay"].min() or 0
        own = cells.frame["_stay"] - first_place
        origins = []
        for name in mapping.counted_from:
            times = self.stays[ORIGIN + name]
            origin = times.gather(own)
            if mapping.history:
                origin = origin.fill_null(self._common_to_patient(times).gather(cells.frame["_patient"] - first_place))
            origins.append(origin.alias(name))
        return ItemTimes(cells, mapping, pl.DataFrame(origins), self.export.undated)

    def _common_to_patient(self, times: pl.Series) -> pl.Series:
        """A row that names no stay can count only from a time on which all of its patient's stays agree."""
        time = pl.col(times.name)
        return self.stays.select(pl.when(time.n_unique().over("patient") == 1).then(time)).to_series()

    def _note_dates(self, cells: Cells, mapping: ItemsMapping, what: str) -> None:
        name = "known" if "known" in cells.headers else "time"
        reason = f"{what} with only a date or at 00:00, known from the next midnight"
        if mapping.offsets_of(name):
            reason = f"{what} with an offset in whole days or from a date, known a day later"
        elif not (cells.conventions.zoned or mapping.delay):  # on a local clock, only a midnight can have been moved
            cells = cells.over(cells.frame.filter(is_midnight(cells.frame["_known"])))
        if count := int(self._times(cells, mapping).has_only_date(name).sum()):
            self.ledger.noted[reason] += count

    def _with_codes_after_discharge(self, cells: Cells, mapping: EventsMapping, what: str) -> Cells:
        """Diagnoses often bear the date of the admission, though they are assigned once the outcome is known."""
        always = mapping.known_at == "discharge"
        if not always and ("known" in cells.headers or not mapping.valueless):
            return cells
        vague = True if mapping.at else self._times(cells, mapping).has_only_date("time")
        rows = cells.frame.with_columns(_vague=vague, _is_code=always or is_valueless(cells, mapping))
        codes = rows.filter("_is_code")
        times = codes.select(stay="_stay", patient="_patient", time="_time", known="_known", vague="_vague")
        known = known_after_coding(times, self.stays, always, self.export.undated)
        if not always and (moved := int(known.ne_missing(codes["_known"]).sum())):
            reason = f"{what} without a value or an hour of their own, known from discharge: see `known_at`"
            self.ledger.noted[reason] += moved

        rows = rows.with_columns(rows["_known"].scatter(rows["_is_code"].arg_true(), known))
        reason = f"{what} known only at discharge, of stays that have not ended"
        return cells.over(self.ledger.keep(rows, pl.col("_known").is_not_null(), reason))


def _has_only_midnights(cells: Cells) -> bool:
    """Format 1 read 00:00 as a date without a time only if this held for a table's first block."""
    times = cells.times("time").drop_nulls()
    return times.n_unique() > 1 and is_midnight(times).all()
