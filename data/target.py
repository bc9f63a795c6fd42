"""What a model's outputs stand for."""

from typing import Literal

from chartfuse.data.documents import Settings


class Target(Settings):
    kind: Literal["multiclass"]
    classes: list[str]
    shift: list[float]
    """Added to each output when predicting, to undo a cap on the training split's classes."""

    @property
    def width(self) -> int:
        return len(self.shift)
