"""The sizes of a model's inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    numbers: int
    categories: int
    """Known values over all categorical fields."""
    variables: int
    window_steps: int
    windows: int
    window_summaries: int
    stay_summaries: int
