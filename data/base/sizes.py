"""The sizes of a model's inputs."""

from dataclasses import dataclass

DOCUMENT_WIDTH = 300
"""Of a Doc2Vec vector."""


@dataclass(frozen=True)
class FirstInputs:
    """Where an earlier model's inputs lie among those of one that started from it. All but categories come first."""

    numbers: int
    categories: list[int]
    """Their ids."""
    variables: int
    codes: int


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
    first: FirstInputs | None = None
    """Those that the network was first trained on, if it has been given others since. They alone decide whether a
    modality is present and how many codes a bag has, or an input would have an effect before it has any weight."""

    @property
    def steps(self) -> int:
        return self.windows * self.window_steps
