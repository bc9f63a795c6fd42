"""What a model's outputs stand for."""

from collections.abc import Callable

import polars as pl

from chartfuse.data.documents import Settings
from chartfuse.data.settings import Kind

LABEL_SEPARATOR = ";"


class Target(Settings):
    kind: Kind
    classes: list[str] = []  # noqa: RUF012
    """A multiclass task's classes, or a multilabel task's labels."""
    prior: list[float]
    """The outputs that fit the training split without any input."""
    shift: list[float]
    """Added to each output when predicting. It undoes a cap on classes, or is a regression's mean."""
    scale: float = 1
    """Each output is first multiplied by this: a regression's standard deviation."""

    @property
    def width(self) -> int:
        return len(self.shift)


def per_label(labels: pl.Series, kind: Kind, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `change` to the names in `labels`: the classes, or each label that holds. Other kinds have none."""
    if kind == "multiclass":
        return change(labels)
    if kind != "multilabel":
        return labels
    names = labels.str.split(LABEL_SEPARATOR).to_frame("name").with_row_index("row").explode("name")
    names = names.with_columns(name=change(names["name"]))
    joined = names.group_by("row", maintain_order=True).agg(pl.col("name").unique().sort().str.join(LABEL_SEPARATOR))
    return joined["name"].set(labels.is_null(), None).alias(labels.name)
