"""Settings for the note encoder and the fused model."""

from typing import Literal

from pydantic import Field

from chartfuse.data.documents import Settings, Several
from chartfuse.data.settings import ChunkSettings, Needs


class TextSettings(ChunkSettings):
    model: str = "Qwen/Qwen3-1.7B-Base"
    """Hub name or folder of the LM: a causal one, or an encoder of the BERT family."""
    layers: int | None = Field(default=None, ge=1)
    """Use only the LM's first N layers."""
    pooling: Literal["mean", "last"] = "mean"
    """A chunk's vector is the mean of its tokens' states, or its last token's state."""
    trust_remote_code: bool = False
    """Let the LM's own Python files run."""

    @property
    def chunking(self) -> ChunkSettings:
        return ChunkSettings(**self.model_dump(include=set(ChunkSettings.model_fields)))


class LoraSettings(Settings):
    rank: int = Field(default=16, ge=0)
    """As in PEFT. 0 leaves the LM frozen."""
    alpha: float = Field(default=32, gt=0)
    """The update is scaled by alpha / rank."""
    targets: Several[str] = ["all-linear"]  # noqa: RUF012
    """The names of the layers to adapt, as in PEFT, or `all-linear`."""


class ModelSettings(Settings):
    fusion: Literal["hybrid", "late", "text", "tables"] = "hybrid"
    """`hybrid` also writes the static fields before the text; `late` does not; `text` and `tables` read one side."""
    width: int = Field(default=256, ge=4)
    """The size of each tower's vector."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """In the towers and the head. The LM has none."""
    focal_gamma: float = Field(default=0, ge=0)
    """The focal loss's exponent. 0 is plain cross-entropy."""

    @property
    def needs(self) -> Needs:
        return Needs(static=self.fusion != "text", notes=self.fusion != "tables", words=self.fusion == "hybrid")
