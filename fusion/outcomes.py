"""Each sample's loss."""

from torch import Tensor
from torch.nn import functional

from chartfuse.data.tasks.settings import Kind


def sample_losses(kind: Kind, outputs_SK: Tensor, labels: Tensor, gamma: float) -> Tensor:
    if kind == "regression":
        return (outputs_SK - labels).square()[:, 0]
    if kind == "multiclass":
        return _focal(functional.cross_entropy(outputs_SK, labels, reduction="none"), gamma)
    return _focal(functional.binary_cross_entropy_with_logits(outputs_SK, labels, reduction="none"), gamma).mean(dim=1)


def _focal(surprise: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p, from -log p, where p is the probability given to the truth."""
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    return (-(-surprise).expm1()).clamp_min(1e-12) ** gamma * surprise
