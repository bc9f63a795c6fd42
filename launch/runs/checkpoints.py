"""Checkpoints hold the trained weights and Adam's state whole, so that any layout of ranks can resume from them."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from chartfuse.data.base.console import say
from chartfuse.data.base.documents import NewerFormatError, Versioned
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import new_folder
from chartfuse.launch.runs.tensor_files import read_tensors, write_tensors

KEPT = 2
PARTS = ("weights", "moments", "best", "buffers")


class Progress(Versioned):
    """Batches and dropout follow from the seed and the step, so there is no random state or data position to save."""

    FILE: ClassVar[str] = "progress.json"
    KIND: ClassVar[str] = "checkpoint"
    VERSION: ClassVar[int] = 1

    step: int = 0
    frozen_steps: int = 0
    """How many of the steps were taken with the LM frozen."""
    seconds: float = 0
    best_step: int = 0
    best_score: float | None = None
    validations_since_best: int = 0


@dataclass
class Checkpoint:
    progress: Progress = field(default_factory=Progress)
    weights: dict[str, Tensor] = field(default_factory=dict)
    moments: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        """Older checkpoints are pruned only once this one is whole."""
        if not all(tensor.isfinite().all() for tensor in (*self.weights.values(), *self.moments.values())):
            raise InputError(
                f"The weights are not finite at step {self.progress.step}. Lower train.lr and train.adapter_lr."
            )
        path = folder / f"step-{self.progress.step:08}"
        with new_folder(path) as scratch:
            for part in PARTS:
                write_tensors(scratch / f"{part}.safetensors", getattr(self, part))
            self.progress.save(scratch, scratch.iterdir())
        _prune(folder, path)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        return cls(Progress.load(path), *(read_tensors(path / f"{part}.safetensors") for part in PARTS))


def newest_whole(folder: Path) -> Path | None:
    """The checkpoint to resume from. A damaged one is skipped, with a message."""
    saved = _saved(folder)
    for path in saved:
        try:
            Progress.load(path).verify(path)
            return path
        except NewerFormatError:
            raise
        except InputError, OSError:
            say(f"The checkpoint {path} is damaged; falling back to the one before.")
    if saved:
        raise InputError(f"Every checkpoint in {folder} is damaged. Delete that folder to train from the start.")
    return None


def _prune(folder: Path, newest: Path) -> None:
    """Keep `KEPT` checkpoints, up to `newest`. Any at a later step is left from before the run fell back."""
    saved = _saved(folder)
    up_to_newest = [path for path in saved if path.name <= newest.name]
    later = [path for path in saved if path.name > newest.name]
    for stale in (*up_to_newest[KEPT:], *later, *folder.glob(".*.partial")):
        shutil.rmtree(stale, ignore_errors=True)


def _saved(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*"), reverse=True)
