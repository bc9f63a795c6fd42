"""What is trained. The trainer is the same for every objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.order import MicroBatch, TrainingOrder, deal
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.launch.distributed.engine import Engine, Weights
from chartfuse.launch.distributed.signals import StopWish
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.run_folder import RunFolder


class Counted(Protocol):
    @property
    def tokens(self) -> tuple[int, int]:
        """How many tokens a batch's text has, and how many the LM computes for them."""


@dataclass(frozen=True)
class Job:
    """What the loop needs to know of the thing that it trains."""

    order: TrainingOrder
    costs: Array
    """Each sample's distinct tokens."""
    rows: Callable[[str], Array]
    """A split's samples."""
    collate: Callable[[MicroBatch, int], Counted]
    validate: Callable[[], tuple[str, float]]
    """The name and value of the score that chooses the checkpoint. Higher is better."""
    count: Callable[[Array], int] = len
    """What a global batch's summed loss is divided by."""

    def micro_batches(self, samples: Array, steps_done: int, engine: Engine) -> list[Counted]:
        """This rank's share of a global batch."""
        share = deal(samples, self.costs, engine.ranks.count, engine.budget.training)[engine.ranks.index]
        return engine.pinned([self.collate(micro, steps_done) for micro in share])


class Objective(ABC):
    model: nn.Module
    lm: Backbone | None
    chunk_tokens: int
    """The longest chunk that the LM will read."""

    @abstractmethod
    def __init__(self, inputs: Inputs, features: Path, engine: Engine) -> None:
        """Open the features, and build the model."""

    @abstractmethod
    def job(self) -> Job:
        """Its batches take the layout that the LM has now, which the probe may change."""

    @property
    def lora_share(self) -> float:
        """The last share of the steps, in which the LM's trained weights learn."""
        return 1 if self.lm else 0

    def initialise(self, resumed: bool) -> None:  # noqa: B027
        """Whatever short work comes between the probe and the first step."""

    def frozen_job(self, epochs: float, stop: StopWish) -> Job:
        """The job for so many epochs with the LM frozen. Long work that makes them cheaper comes first."""
        return self.job()

    def as_if_frozen(self, epochs: float) -> tuple[Job, int]:
        """For `check`: a job whose steps cost what `frozen_job`'s do, and the tokens that it would read first."""
        return self.job(), 0

    @abstractmethod
    def finish(self, best: Weights, lm_changed: bool, run: RunFolder, stop: StopWish) -> dict[str, Any]:
        """Do all that needs the devices once training is over, and return the scores so far.

        `lm_changed` tells whether the best weights are from after LoRA's start.
        """

    @staticmethod
    def conclude(inputs: Inputs, run: RunFolder) -> dict[str, Any]:
        """Do the rest, in one process and on its CPU, and return the further scores."""
        return {}
