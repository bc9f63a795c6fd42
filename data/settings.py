"""Settings for what is predicted, for whom, and how notes become tokens."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from chartfuse.data.documents import Settings, Several

SPLITS = ("train", "validation", "test")
MIN_PATIENTS = 11
"""A saved model names no class, category or variable that fewer patients share."""


class TaskSettings(Settings):
    name: Literal["diagnosis"] = "diagnosis"
    """What to predict. `diagnosis` is a stay's first diagnosis code."""
    cap: int | None = Field(default=None, ge=1)
    """Keep at most this many cases per class and year."""
    cap_splits: Literal["train", "all"] = "train"
    """Where the cap applies. With `train`, the logits are shifted back to the true class shares."""


class SplitSettings(Settings):
    seed: int = 0
    """Decides the split, apart from `seed`."""
    validation: float = Field(default=0.1, gt=0, lt=1)
    """The share of patients that chooses the checkpoint."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """The share of patients that is scored once, at the end."""

    @model_validator(mode="after")
    def _leaves_training_patients(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no patients to train on")
        return self


class ChunkSettings(Settings):
    chunk_tokens: int = Field(default=256, ge=16)
    """The longest chunk that the LM reads at once. A smaller context of the LM lowers it."""
    lowercase: bool = False
    """Lower the notes' case. Text in capitals then takes far fewer tokens."""
    fields: Several[str] | None = None
    """The static fields that hybrid fusion writes before the text, in order. By default, all."""


@dataclass(frozen=True)
class Needs:
    """The inputs that a model reads."""

    static: bool = False
    notes: bool = False
    words: bool = False
