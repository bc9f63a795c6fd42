"""The whole model: note encoder, fusion and head."""

from torch import Tensor, nn

from chartfuse.data.batch import Batch
from chartfuse.data.sizes import Sizes
from chartfuse.data.target import Target
from chartfuse.data.text.packing import Layout
from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.hybrid import HybridFusion
from chartfuse.fusion.losses import focal_loss
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.encoder import NoteEncoder

FUSIONS = {"hybrid": HybridFusion, "late": HybridFusion, "text": HybridFusion, "tables": HybridFusion}


class FusedModel(nn.Module):
    """Every part runs for every batch, on masks where an input is absent: ranks that skip a part fall out of step."""

    def __init__(self, settings: ModelSettings, sizes: Sizes, target: Target, encoder: NoteEncoder | None) -> None:
        super().__init__()
        self._gamma = settings.focal_gamma
        self.encoder = encoder
        self.fusion = FUSIONS[settings.fusion](settings, sizes)
        self.dropout = SampleDropout(settings.dropout, "head")
        self.head = nn.Linear(settings.width, target.width)

    @property
    def layout(self) -> Layout:
        return self.encoder.lm.layout if self.encoder is not None else "padded"

    def forward(self, batch: Batch) -> Tensor:
        """The batch's summed loss in training, and its logits otherwise."""
        notes_ND = self.encoder(batch.notes) if self.encoder is not None else None
        logits: Tensor = self.head(self.dropout(self.fusion(batch, notes_ND), batch.noise_S))
        if not self.training:
            return logits
        return (focal_loss(logits, batch.labels, self._gamma) * batch.weights_S).sum()
