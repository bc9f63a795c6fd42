"""A table's rows as they were read, before they take the record form."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Rows:
    stays: pl.DataFrame
    """All but the inputs."""
    static: pl.DataFrame
    notes: pl.DataFrame
    """Each static value or note names its `row`."""

    def as_stays(self, at_once: int) -> Iterator[pl.DataFrame]:
        """A note takes its row's time, so that it is known at the prediction time."""
        notes = self.notes
        if "admitted" in self.stays.columns:
            notes = notes.with_columns(time=self.stays["admitted"].gather(notes["row"]))
        stays = self.stays.with_row_index("row")
        for name, items in (("static", self.static), ("notes", notes)):
            lists = items.group_by("row").agg(pl.struct(pl.exclude("row")).alias(name))
            stays = stays.join(lists, "row", "left", maintain_order="left")
        return stays.drop("row").iter_slices(at_once)
