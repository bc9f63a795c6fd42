"""What a model's outputs stand for."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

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

    def shared_with(self, others: Sequence[Self]) -> Self:
        """Without the classes that any of the others lacks."""
        is_shared = [all(name in other.classes for other in others) for name in self.classes]
        if all(is_shared):
            return self
        by_class = {name: list(compress(getattr(self, name), is_shared)) for name in ("classes", "prior", "shift")}
        return self.model_copy(update=by_class)
