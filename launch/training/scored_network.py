"""What the devices hand on to the CPU: a trained network's weights, and its outputs before any blend or calibration."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import torch

from chartfuse.data.base.documents import Versioned
from chartfuse.data.base.outputs import new_folder
from chartfuse.data.base.ragged import Array
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.runs.tensor_files import read_tensors, write_tensors
from chartfuse.launch.scoring.importance import Importance

WEIGHTS = "weights.safetensors"
OUTPUTS = "outputs.safetensors"
BEFORE = "before"
"""Under `train.init`, the key of the first run's outputs for the reported split."""


class NetworkInfo(Versioned):
    FILE: ClassVar[str] = "network.json"
    KIND: ClassVar[str] = "scored network"
    VERSION: ClassVar[int] = 1

    hardware: str
    precision: str
    adapted: list[str]
    """The LM's layers that have LoRA."""
    layers: int | None = None
    """How many of the LM's layers run, if not all."""
    modalities: list[str] = []  # noqa: RUF012
    variables: list[str] = []  # noqa: RUF012
    """Those of the importance, in its order."""


@dataclass(frozen=True)
class ScoredNetwork:
    info: NetworkInfo
    weights: Weights
    outputs: dict[str, Array]
    """By split. A model without a network has none."""
    importance: Importance | None

    def save(self, folder: Path) -> None:
        info = self.info
        arrays = {f"split/{split}": outputs for split, outputs in self.outputs.items()}
        if importance := self.importance:
            info = info.model_copy(
                update={"modalities": list(importance.without), "variables": list(importance.exchanged)}
            )
            arrays |= {"rows": importance.rows, "whole": importance.whole}
            arrays |= {f"without/{name}": outputs for name, outputs in importance.without.items()}
            arrays |= {f"exchanged/{name}": outputs for name, outputs in importance.exchanged.items()}
        with new_folder(folder) as scratch:
            write_tensors(scratch / WEIGHTS, self.weights)
            write_tensors(scratch / OUTPUTS, {name: torch.tensor(array) for name, array in arrays.items()})
            info.save(scratch, scratch.iterdir())

    @classmethod
    def load(cls, folder: Path) -> Self:
        info = NetworkInfo.load(folder)
        info.verify(folder)
        arrays = {name: tensor.numpy() for name, tensor in read_tensors(folder / OUTPUTS).items()}
        outputs = {name.removeprefix("split/"): array for name, array in arrays.items() if name.startswith("split/")}
        importance = None
        if "rows" in arrays:
            without = {name: arrays[f"without/{name}"] for name in info.modalities}
            exchanged = {name: arrays[f"exchanged/{name}"] for name in info.variables}
            importance = Importance(arrays["rows"], arrays["whole"], without, exchanged)
        return cls(info, read_tensors(folder / WEIGHTS), outputs, importance)
