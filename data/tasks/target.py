"""What a model's outputs stand for."""

from chartfuse.data.base.documents import Settings
from chartfuse.data.tasks.settings import Kind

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
