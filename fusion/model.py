"""The whole model: note encoder, fusion and head."""

import torch
from torch import Tensor, nn

from chartfuse.data.batch import Batch
from chartfuse.data.settings import Needs
from chartfuse.data.sizes import Sizes
from chartfuse.data.tasks.target import Target
from chartfuse.data.text.packing import Layout
from chartfuse.fusion.dropout import SampleDropout, name_sites
from chartfuse.fusion.hybrid import HybridFusion
from chartfuse.fusion.losses import sample_losses
from chartfuse.fusion.modalities import drop_modalities
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.encoder import NoteEncoder
from chartfuse.fusion.tmag import TMag

FUSIONS: dict[str, type[TMag | HybridFusion]] = {
    "tmag": TMag,
    "hybrid": HybridFusion,
    "late": HybridFusion,
    "text": HybridFusion,
    "tables": HybridFusion,
}


class Member(nn.Module):
    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes, target: Target) -> None:
        super().__init__()
        self.fusion = FUSIONS[settings.fusion](settings, needs, sizes)
        self.dropout = SampleDropout(settings.dropout)
        self.head = nn.Linear(self.fusion.width, target.width)
        self.head.bias.data = torch.tensor(target.prior)  # or the first steps would saturate the LSTM to learn it

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> tuple[Tensor, Tensor]:
        """The outputs, and the patient's vector that they come from."""
        vectors = self.fusion(batch, notes_ND)
        return self.head(self.dropout(vectors, batch.noise_S)), vectors


class FusedModel(nn.Module):
    """Every part runs for every batch, on masks where an input is absent: ranks that skip a part fall out of step."""

    def __init__(
        self, settings: ModelSettings, needs: Needs, sizes: Sizes, target: Target, encoder: NoteEncoder | None
    ) -> None:
        super().__init__()
        self._gamma, self._kind = settings.focal_gamma, target.kind
        self._needs, self._modality_dropout = needs, settings.modality_dropout
        self.encoder = encoder
        self.members = nn.ModuleList(Member(settings, needs, sizes, target) for _ in range(settings.members))
        name_sites(self)

    @property
    def lm(self) -> Backbone | None:
        return self.encoder.lm if self.encoder is not None else None

    @property
    def layout(self) -> Layout:
        return self.lm.layout if self.lm is not None else "padded"

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        """In training, the batch's summed loss, of which each member has its own.

        Otherwise its outputs, followed if asked by the members' vectors.
        """
        notes_ND = self.encoder(batch.notes) if self.encoder is not None else None
        if self.training and self._modality_dropout:
            batch = drop_modalities(batch, self._needs, self._modality_dropout)
        outputs, vectors = zip(*(member(batch, notes_ND) for member in self.members), strict=True)
        if not self.training:
            return torch.cat([torch.stack(outputs).mean(dim=0), *vectors * embed], dim=1)
        losses = torch.stack([sample_losses(self._kind, one, batch.labels, self._gamma) for one in outputs])
        return (losses.mean(dim=0) * batch.weights_S).sum()
