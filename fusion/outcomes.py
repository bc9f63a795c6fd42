"""How each kind of outcome is learned: a network's loss, and the linear model and trees that suit it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.ragged import Array
from chartfuse.data.tasks.settings import Kind

MOST_CLASSES_FOR_TREES = 50


class Learner(ABC):
    """Labels are as `data/tasks/outcomes.py` encodes them."""

    tree_objective: ClassVar[str]
    """LightGBM's."""
    linear_name: ClassVar[str] = "a linear model"

    def head(self, width: int, prior: list[float]) -> nn.Linear:
        """From a patient's vector to the outputs."""
        head = nn.Linear(width, len(prior))
        head.bias.data = torch.tensor(prior)  # or the first steps would saturate the LSTM to learn it
        return head

    @abstractmethod
    def losses(self, outputs_SK: Tensor, labels: Tensor, gamma: float = 0) -> Tensor:
        """Each sample's. `gamma` is the focal loss's exponent."""

    def mean_loss(self, outputs: Array, labels: Array) -> float:
        return float(self.losses(torch.tensor(outputs, dtype=torch.float32), torch.tensor(labels)).mean())

    def deviance(self, mean_loss: float, labels: Array) -> float:
        """Twice the negative log-likelihood of the labels, up to a constant."""
        return 2 * labels.size * mean_loss

    def indicators(self, labels: Array) -> Array:
        """The labels with a column for each of the outputs."""
        return labels

    def columns(self, labels: Array) -> list[Array]:
        """The labels of each linear model or set of trees that it takes."""
        return list(labels.T)

    def linear_model(self) -> Any:
        """scikit-learn's, whose penalty is `alpha`."""
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(solver="newton-cg", tol=2e-4, warm_start=True)

    def linear_outputs(self, weights: Array) -> Array:
        """Its linear models' weights, with a column for each of the outputs."""
        return weights

    def tree_settings(self, labels: Array) -> dict[str, Any]:
        return {"objective": self.tree_objective, "num_class": 1}

    def tree_labels(self, column: Array) -> dict[str, Any]:
        """One of the `columns`, as keywords of LightGBM's `Dataset`."""
        return {"label": np.ascontiguousarray(column)}

    def tree_repeats(self, labels: Array) -> int:
        """How many of the outputs each output of the trees stands for."""
        return 1

    def suits_trees(self, labels: Array) -> bool:
        """Whether the baseline and the blend have trees beside their linear model."""
        return True


class YesOrNo(Learner):
    """One label, or several."""

    tree_objective = "binary"

    def losses(self, outputs_SK: Tensor, labels: Tensor, gamma: float = 0) -> Tensor:
        cross_entropy = functional.binary_cross_entropy_with_logits(outputs_SK, labels, reduction="none")
        return _focal(cross_entropy, gamma).mean(dim=1)


class Multiclass(Learner):
    tree_objective = "multiclass"

    def losses(self, outputs_SK: Tensor, labels: Tensor, gamma: float = 0) -> Tensor:
        return _focal(functional.cross_entropy(outputs_SK, labels, reduction="none"), gamma)

    def indicators(self, labels: Array) -> Array:
        return np.asarray(labels[:, None] == np.unique(labels))

    def columns(self, labels: Array) -> list[Array]:
        return [labels]

    def linear_outputs(self, weights: Array) -> Array:
        """For two classes, scikit-learn gives only the second's logit."""
        return np.pad(weights, ((0, 0), (1, 0))) if weights.shape[1] == 1 else weights

    def tree_settings(self, labels: Array) -> dict[str, Any]:
        return {"objective": self.tree_objective, "num_class": int(labels.max()) + 1}

    def suits_trees(self, labels: Array) -> bool:
        return bool(labels.max() < MOST_CLASSES_FOR_TREES)


class Regression(Learner):
    tree_objective = "regression"

    def losses(self, outputs_SK: Tensor, labels: Tensor, gamma: float = 0) -> Tensor:
        return (outputs_SK - labels).square()[:, 0]

    def deviance(self, mean_loss: float, labels: Array) -> float:
        return len(labels) * float(np.log(mean_loss + 1e-12))

    def linear_model(self) -> Any:
        from sklearn.linear_model import Ridge

        return Ridge()


class ProportionalHazards(nn.Linear):
    """One score for the patient, added to each interval's log hazard."""

    def __init__(self, width: int, prior: list[float]) -> None:
        super().__init__(width, 1)
        self.bias = nn.Parameter(torch.tensor(prior))

    def forward(self, vectors_SD: Tensor) -> Tensor:
        return functional.linear(vectors_SD, self.weight) + self.bias


class Survival(Learner):
    """The outputs are log hazards, each constant within its interval.

    Unlike Cox's partial likelihood, this one is a sum over the samples, whichever of them share a batch.
    """

    tree_objective = "poisson"
    linear_name = "a penalised Cox model"

    def head(self, width: int, prior: list[float]) -> nn.Linear:
        return ProportionalHazards(width, prior)

    def losses(self, outputs_SK: Tensor, labels: Tensor, gamma: float = 0) -> Tensor:
        exposures_SK, events_SK = labels.chunk(2, dim=1)
        return (exposures_SK * outputs_SK.float().exp() - events_SK * outputs_SK).sum(dim=1)

    def deviance(self, mean_loss: float, labels: Array) -> float:
        return 2 * len(labels) * mean_loss

    def indicators(self, labels: Array) -> Array:
        """The martingale residuals of a model without inputs."""
        exposures, events = self._totals(labels)
        return np.asarray(events - exposures)[:, None]

    def columns(self, labels: Array) -> list[Array]:
        return [labels]

    def linear_model(self) -> Any:
        from chartfuse.fusion.cox import CoxRegression

        return CoxRegression()

    def tree_labels(self, column: Array) -> dict[str, Any]:
        """The same likelihood, as Poisson's for a rate."""
        exposures, events = self._totals(column)
        return {"label": events / exposures, "weight": exposures}

    def tree_repeats(self, labels: Array) -> int:
        return int(labels.shape[1] // 2)

    def suits_trees(self, labels: Array) -> bool:
        return False

    def _totals(self, labels: Array) -> list[Array]:
        return [half.sum(axis=1) for half in np.hsplit(labels, 2)]


LEARNERS: dict[Kind, Learner] = {
    "binary": YesOrNo(),
    "multiclass": Multiclass(),
    "multilabel": YesOrNo(),
    "regression": Regression(),
    "survival": Survival(),
}


def _focal(cross_entropy: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p, from -log p, where p is the probability given to the truth."""
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    return (-(-cross_entropy).expm1()).clamp_min(1e-12) ** gamma * cross_entropy
