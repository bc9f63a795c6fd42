"""Settings for the note encoder and the fused model."""

import math
from typing import Literal, get_args

from pydantic import Field, PositiveInt

from chartfuse.data.base.documents import Place, Settings, Several
from chartfuse.data.features.settings import Needs
from chartfuse.data.text.settings import ChunkSettings

Modality = Literal["static_table", "static_notes", "temporal_table", "temporal_notes"]
MODALITIES = get_args(Modality)
OurFusion = Literal["tmag", "hybrid", "late", "text", "tables"]
Network = Literal[
    "dnn", "lstm", "fusion-cnn", "fusion-lstm", "mult", "crossformer", "patchtst", "mists", "glaucoma", "mag-dnn",
    "mag-lstm", "mogonet", "adnn",
]  # fmt: skip
Classical = Literal["logistic", "forest", "trees"]


class TextSettings(ChunkSettings):
    encoder: Literal["lm", "paper"] = "lm"
    """`paper` is the T-MAG paper's: Doc2Vec, which needs gensim, for static notes, and a Transformer-XL for others."""
    model: str = "Qwen/Qwen3-1.7B-Base"
    """Hub name or folder of the LM: a causal one, or an encoder of the BERT family."""
    layers: Literal["auto"] | PositiveInt | None = "auto"
    """Use only the LM's first N layers, or with `null` all. With `text.pooling=max`, `auto` is a fifth of them and at
    least 4, and otherwise all. The Transformer-XL has N layers, or 12."""
    adapter: Place | None = None
    """An `adapt` run or a PEFT adapter to start from. Its rank, alpha, targets and tokenizer replace the recipe's."""
    quantize: Literal["4bit"] | None = None
    """Keep the frozen LM in 4 bits (QLoRA). It needs bitsandbytes."""
    pooling: Literal["max", "mean", "last"] = "max"
    """A chunk's vector is the maximum of learned features over its tokens, their mean state, or the last one's."""
    combine: Literal["content", "attention", "mean"] = "content"
    """How a note's chunks make its vector: by attention to each one's content, by the paper's attention between pairs
    of them, or by their mean."""
    trust_remote_code: bool = False
    """Let the LM's own Python files run."""

    def depth(self, total: int) -> int | None:
        """How many of an LM's layers to use, or None for all. Only a learned pooling can make do with the first few."""
        if self.layers != "auto":
            return self.layers
        layers = max(math.ceil(total / 5), 4)
        return layers if self.pooling == "max" and layers < total else None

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
    share: float = Field(default=1, gt=0, le=1)
    """LoRA trains in this last share of `train`'s steps. Until then the LM is frozen, and reads each chunk once."""


class ModelSettings(Settings):
    fusion: Literal[OurFusion, Network, Classical] = "tmag"
    """`tmag` gates and follows time. `late` joins one vector per modality, and `hybrid` also writes the static fields
    before the text. `text` and `tables` are `late` with one side only. The others are comparators."""
    modalities: Several[Modality] = Field(default=list(MODALITIES), min_length=1)
    """The inputs to read. Those that the corpus lacks are left out."""
    static_main: Literal["notes", "table"] = "notes"
    """T-MAG: the main modality of the static gate."""
    temporal_main: Literal["notes", "table"] = "notes"
    """T-MAG: the main modality of the temporal gate."""
    backtracking: bool = True
    """T-MAG: let each window attend to the earlier ones."""
    summaries: bool = True
    """T-MAG: also read summaries of each variable and of the notes, by window and by stay. The paper does not."""
    members: int = Field(default=1, ge=1)
    """Train this many fusions and heads over one note encoder, and average their outputs."""
    blend: float = Field(default=0, ge=0, lt=1)
    """The share of the output that comes from a linear model and boosted trees, on the same inputs. Validation moves it
    up or down from here. It does not apply to comparators."""
    width: int = Field(default=256, ge=4)
    """The size of each tower's vector."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """In the towers and the head. The LM has none."""
    modality_dropout: float = Field(default=0, ge=0, lt=1)
    """In training, the chance that a sample is read without each of its modalities."""
    focal_gamma: float = Field(default=0, ge=0)
    """The focal loss's exponent. 0 is plain cross-entropy."""

    @property
    def needs(self) -> Needs:
        side = {"text": "notes", "tables": "table"}.get(self.fusion, "")
        wanted = {name: name in self.modalities and name.endswith(side) for name in MODALITIES}
        encoder: Literal["counts", "lm"] = "counts" if self.classical else "lm"
        return Needs(**wanted, codes=wanted["temporal_table"], words=self.fusion == "hybrid", encoder=encoder)

    @property
    def classical(self) -> bool:
        return self.fusion in get_args(Classical)

    @property
    def blends(self) -> bool:
        return self.blend > 0 and self.fusion in get_args(OurFusion)

    def classical_share(self, needs: Needs) -> float:
        """The share of the output that comes from no network."""
        if self.fusion == "glaucoma":
            if not (needs.static_table or needs.reads("temporal_table")):
                return 0.0
            return 0.5 if needs.notes else 1.0
        return self.blend if self.blends else float(self.classical)
