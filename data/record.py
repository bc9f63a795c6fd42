"""The one record form. A row is a stay; a NEISS case is a stay with one note."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from chartfuse.data.tables.times import TIME

# Every `time` is when the item became available. A static value without one is known from the start.
STATIC = pl.Struct({"name": pl.String, "number": pl.Float64, "category": pl.String, "time": TIME})
EVENT = pl.Struct({"time": TIME, "name": pl.String, "value": pl.Float32})
NOTE = pl.Struct({"time": TIME, "kind": pl.String, "text": pl.String})

INPUTS: dict[str, pl.DataType] = {"static": pl.List(STATIC), "events": pl.List(EVENT), "notes": pl.List(NOTE)}
STAY = pl.Schema(
    {
        "id": pl.String,
        "patient_id": pl.String,
        "site": pl.String,
        "weight": pl.Float64,
        "admitted": TIME,
        "discharged": TIME,
        "died": pl.Boolean,
        "diagnoses": pl.List(pl.String),
        "unscorable": pl.String,  # why the stay may be predicted, but neither trained on nor scored
        **INPUTS,
    }
)

Wording = dict[str, dict[str, str]]
"""For each coded static field, the words for its codes."""


@dataclass
class Ledger:
    """What a reader has to tell besides the stays."""

    scratch: Path
    sources: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    wording: Wording = field(default_factory=dict)

    def keep(self, rows: pl.DataFrame, wanted: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
        """The `wanted` rows; the others are counted under `reason`."""
        kept = rows.filter(wanted)
        if kept.height < rows.height:
            self.dropped[reason] += rows.height - kept.height
        return kept


def as_stays(frame: pl.DataFrame) -> pl.DataFrame:
    """Complete a reader's columns to the record form."""
    columns = []
    for name, dtype in STAY.items():
        column = (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype)
        columns.append((column.fill_null([]) if isinstance(dtype, pl.List) else column).alias(name))
    return frame.select(columns)
