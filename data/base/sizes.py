"""The sizes of a model's inputs."""

from dataclasses import dataclass

DOCUMENT_WIDTH = 300
"""Of a Doc2Vec vector."""


@dataclass(frozen=True)
class Sizes:
    numbers: int
    categories: int
    """Known values over all categorical fields."""
    vocabulary: int
    variables: int
    window_steps: int
    windows: int
    window_summaries: int
    stay_summaries: int
    codes: int = 0

    @property
    def steps(self) -> int:
        return self.windows * self.window_steps
