"""Each sample's loss."""

from torch import Tensor
from torch.nn import functional


def focal_loss(logits_SK: Tensor, labels_S: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p, where p is the probability given to the true class."""
    surprise = functional.cross_entropy(logits_SK, labels_S, reduction="none")
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    return (-(-surprise).expm1()).clamp_min(1e-12) ** gamma * surprise
