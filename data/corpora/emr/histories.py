"""A patient's history: rows that reach each of their stays, and codes that are assigned only when a stay ends."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from chartfuse.data.corpora.emr.offsets import DAY
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger

NEVER = datetime(9999, 1, 1)
COPIES_AT_ONCE = 1_000_000


def numbered(stays: pl.DataFrame, first_place: int) -> pl.DataFrame:
    """An export's stays with their place in the store as `stay`. `patient` is the place of one stay of each patient."""
    stays = stays.with_row_index("stay", first_place)
    return stays.with_columns(patient=pl.col("stay").min().over("patient_id"))


def known_after_coding(codes: pl.DataFrame, stays: pl.DataFrame, always: bool, undated: bool) -> pl.Series:
    """When each code became known, given that a stay's codes are assigned at its end. Null if it has not ended.

    `codes` have a `patient`, perhaps their own `stay`, a `time`, `known` and `vague`, which marks a time that tells
    only the day. Unless `always`, a code that has an exact time, and not the admission's, stays as it is.
    """
    time = pl.col("time")
    admitted = pl.col("admitted")
    is_own = pl.col("stay").is_not_null()
    during = (time > admitted - DAY) & (is_own | (time <= pl.col("coded")))
    at_admission = (time - admitted).abs() < timedelta(minutes=1)
    if not undated:
        at_admission |= time.dt.truncate("1d") == admitted  # an admission with only a date
    waits = (is_own | during) if always else ((pl.col("vague") & during) | at_admission)

    spans = _spans(stays, undated)
    rows = codes.with_row_index("code")
    pairs = [
        rows.filter(is_own).lazy().join(spans.drop("patient"), "stay"),
        rows.filter(~is_own).lazy().join(spans.drop("stay"), "patient"),
    ]
    waiting = pl.concat(pairs).filter(waits).group_by("code").agg(pl.col("coded").max()).collect(engine="streaming")
    known = pl.max_horizontal("known", "coded")
    rows = rows.join(waiting, "code", "left", maintain_order="left")
    return rows.select(pl.when(known < NEVER).then(known)).to_series()


def _spans(stays: pl.DataFrame, undated: bool) -> pl.LazyFrame:
    """`coded` is just after a stay's end: its discharge or, failing that, the patient's next admission."""
    discharged = pl.col("discharged")
    coded = discharged + timedelta(seconds=1)
    if not undated:
        admissions = stays.select("patient", "admitted").unique().sort("admitted")
        admissions = admissions.with_columns(readmitted=pl.col("admitted").shift(-1).over("patient"))
        stays = stays.join(admissions, ["patient", "admitted"])
        has_only_date = discharged == discharged.dt.truncate("1d")
        coded = pl.when(has_only_date).then(discharged + DAY).otherwise(coded).fill_null(pl.col("readmitted"))
    return stays.lazy().select("stay", "patient", "admitted", coded=coded.fill_null(NEVER))


class Histories:
    """Adds rows to the timelines. A row that has a `patient` goes to each of that patient's stays."""

    def __init__(self, stays: pl.DataFrame, timelines: Timelines, ledger: Ledger) -> None:
        # No prediction is made later than the day of discharge, so what follows that day need not be stored.
        self._stays = stays.select("stay", "patient", until=(pl.col("discharged") + DAY).fill_null(NEVER))
        self._patients = self._stays.group_by("patient").agg(pl.col("until").max(), stays=pl.len())
        self._timelines = timelines
        self._ledger = ledger

    def add(self, kind: str, rows: pl.DataFrame) -> None:
        if "patient" not in rows.columns:
            self._timelines.add(kind, rows)
            return
        in_time = pl.col("known") <= pl.col("until")
        rows = rows.join(self._patients, "patient")
        rows = self._ledger.keep(rows, in_time, f"{kind} of a history from after the patient's last stay")
        rows = rows.with_columns(part=np.cumsum(rows["stays"].to_numpy()) // COPIES_AT_ONCE)
        for part in rows.drop("until").partition_by("part"):
            self._timelines.add(kind, part.join(self._stays, "patient").filter(in_time))
