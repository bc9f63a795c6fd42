"""One sample's chart, as it was known at the cut-off, and edited copies of it for a model to score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from chartfuse.data.features.cutoff import known
from chartfuse.data.features.notes import chosen_notes
from chartfuse.data.features.scales import Scale
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.record import INPUTS
from chartfuse.data.store import ITEM_BYTES, Manifest, Store


def indicators(spec: FeatureSpec) -> list[str]:
    """The variables that were always 1 in training, as a drug given or `culture=positive` is."""
    variables = spec.series.variables if spec.series else {}
    return [name for name, scale in variables.items() if scale == Scale(center=1, spread=1)]


@dataclass(frozen=True)
class Chart:
    sample: pl.DataFrame
    manifest: Manifest
    static: pl.DataFrame
    """In the model's spelling, and with the age at the cut-off."""
    events: pl.DataFrame
    """An event `is_code` if all it says is that something was recorded."""
    notes: pl.DataFrame
    """Each has its `place`. A note that the model does not read has no text, and `FeatureSpec.note_cuts` are made."""

    @classmethod
    def of(cls, store: Store, sample: pl.DataFrame, spec: FeatureSpec) -> Self:
        static, events, notes = (
            known(store, sample, column, spec.grid).drop("sample", "patient_id") for column in INPUTS
        )
        is_indicator = pl.col("name").str.to_lowercase().is_in([name.lower() for name in indicators(spec)])
        events = events.with_columns(is_code=pl.col("value").is_null() | (is_indicator & (pl.col("value") == 1)))
        ageless = sample.with_columns(born=pl.lit(None, sample["born"].dtype))
        whole = cls(ageless, store.manifest, spec.static.spelled(static), events, notes.with_row_index("place"))

        charts = ChartStore([whole])
        read = chosen_notes(charts, charts.samples, spec).select("place", "text")
        return replace(whole, notes=whole.notes.drop("text").join(read, "place", "left", maintain_order="left"))

    def with_number(self, field: str, number: float) -> Self:
        numbers = pl.when(name=field).then(number).otherwise("number")
        return replace(self, static=self.static.with_columns(number=numbers))

    def without_field(self, field: str) -> Self:
        return replace(self, static=self.static.remove(name=field))

    def with_measurements(self, names: Collection[str], value: float) -> Self:
        """Every measurement under these names has this value, and keeps its time."""
        is_changed = pl.col("name").is_in(names) & ~pl.col("is_code")
        values = pl.when(is_changed).then(pl.lit(value, pl.Float32)).otherwise("value")
        return replace(self, events=self.events.with_columns(value=values))

    def without_codes(self, codes: Collection[str]) -> Self:
        return replace(self, events=self.events.remove(pl.col("name").is_in(codes) & pl.col("is_code")))

    def with_texts(self, texts: Mapping[int, str]) -> Self:
        """By the notes' places. An emptied note keeps its place, so that no other note becomes the first."""
        edited = self.notes["text"].clone().scatter(list(texts), pl.Series(list(texts.values()), dtype=pl.String))
        return replace(self, notes=self.notes.with_columns(edited))


class ChartStore(Store):
    """Copies of one chart as a store in memory, each with one sample."""

    is_on_disk = False

    def __init__(self, charts: Sequence[Chart]) -> None:
        self._charts = charts
        first = charts[0]
        self.manifest = first.manifest.model_copy(update={"stated_format": None})  # its items are in the present one
        copies = first.sample[np.zeros(len(charts), np.int64)]
        self.samples = copies.drop("row").with_row_index("row")
        self.counts = {column: np.array([getattr(chart, column).height for chart in charts]) for column in INPUTS}
        self.sizes = np.asarray(ITEM_BYTES * sum(self.counts.values()))

    def items(self, column: str, rows: pl.Series) -> pl.DataFrame:
        items: list[pl.DataFrame] = [getattr(self._charts[row], column) for row in rows]
        samples = np.repeat(np.arange(len(rows), dtype=np.uint32), self.counts[column][rows.to_numpy()])
        return pl.DataFrame({"sample": samples}).hstack(pl.concat(items))
