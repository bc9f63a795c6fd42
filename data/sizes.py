"""The sizes of a model's inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    numbers: int = 0
    categories: int = 0
    """Known values over all categorical fields."""
