"""The whole model: note encoder, fusion and head."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.batching.packing import Layout
from chartfuse.data.features.settings import Needs
from chartfuse.data.tasks.target import Target
from chartfuse.fusion.classical.model import SAVED_AS, ClassicalModel
from chartfuse.fusion.comparators import crossmodal, patches, sequences, views
from chartfuse.fusion.dropout import SampleDropout, name_sites
from chartfuse.fusion.networks.hybrid import HybridFusion
from chartfuse.fusion.networks.imputers import Imputer
from chartfuse.fusion.networks.modalities import drop_modalities
from chartfuse.fusion.networks.tmag import TMag
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.fusion.settings import ModelSettings
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.encoder import ChunkEncoder, NoteEncoder
from chartfuse.fusion.towers import CodeTower

FUSIONS: dict[str, Callable[[ModelSettings, Needs, Sizes], Any]] = {
    "tmag": TMag,
    **dict.fromkeys(("hybrid", "late", "text", "tables"), HybridFusion),
    "dnn": sequences.Dnn,
    "lstm": sequences.Lstm,
    "fusion-cnn": partial(sequences.Concatenation, sequences.Convolutions),
    "fusion-lstm": partial(sequences.Concatenation, sequences.Bidirectional),
    "mag-dnn": partial(sequences.Mag, sequences.Dense),
    "mag-lstm": partial(sequences.Mag, sequences.Recurrent),
    "glaucoma": sequences.glaucoma_notes,
    "mult": crossmodal.MulT,
    "mists": crossmodal.Mists,
    "crossformer": patches.Crossformer,
    "patchtst": patches.PatchTst,
    "mogonet": views.Mogonet,
    "adnn": views.Adnn,
}


class Member(nn.Module):
    """Coded events have a tower beside the fusion, so that every kind of fusion can read them."""

    def __init__(self, settings: ModelSettings, needs: Needs, sizes: Sizes, target: Target) -> None:
        super().__init__()
        has_other_inputs = needs.static_table or needs.temporal_table or needs.notes
        reads_codes = needs.codes and settings.fusion != "glaucoma"  # there, trees read the tables
        self.fusion = FUSIONS[settings.fusion](settings, needs, sizes) if has_other_inputs else None
        self.code_tower = CodeTower(sizes, settings.width, settings.dropout) if reads_codes else None
        width = sum(part.width for part in (self.fusion, self.code_tower) if part is not None)
        self.dropout = SampleDropout(settings.dropout)
        self.head = LEARNERS[target.kind].head(width, target.prior)

    def forward(self, batch: Batch, notes_ND: Tensor | None) -> tuple[Tensor, Tensor]:
        """The outputs, and the patient's vector that they come from."""
        parts = []
        if self.fusion is not None:
            parts.append(self.fusion(batch, notes_ND))
        if self.code_tower is not None:
            parts.append(self.code_tower(batch))
        vectors = torch.cat(parts, dim=1)
        return self.head(self.dropout(vectors, batch.noise_S)), vectors


class FusedModel(nn.Module):
    """Every part runs for every batch, on masks where an input is absent: ranks that skip a part fall out of step."""

    def __init__(
        self,
        settings: ModelSettings,
        needs: Needs,
        sizes: Sizes,
        target: Target,
        encoder: ChunkEncoder | None,
        imputer: Imputer | None,
    ) -> None:
        super().__init__()
        self.classical_share = settings.classical_share(needs)
        self._learner = LEARNERS[target.kind]
        self._focal_gamma = settings.focal_gamma
        self._needs = needs
        self._modality_dropout = settings.modality_dropout
        member_count = settings.members if self.classical_share < 1 else 0
        self.encoder = encoder
        self.imputer = imputer if member_count else None
        self.members = nn.ModuleList(Member(settings, needs, sizes, target) for _ in range(member_count))
        if self.classical_share:
            self.add_module(SAVED_AS, ClassicalModel(settings.fusion, needs, sizes))
        name_sites(self)

    @property
    def classical(self) -> ClassicalModel | None:
        return getattr(self, SAVED_AS, None)

    @property
    def lm(self) -> Backbone | None:
        return self.encoder.lm if isinstance(self.encoder, NoteEncoder) else None

    @property
    def layout(self) -> Layout | None:
        return self.encoder.layout if self.encoder is not None else None

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        """In training, the batch's summed loss, of which each member has its own.

        Otherwise its outputs, followed if asked by the members' vectors.
        """
        if self.classical is not None and not self.members:
            return self.classical(batch)  # type: ignore[no-any-return]
        notes_ND = self.encoder(batch.notes) if self.encoder is not None else None
        if self.training and self._modality_dropout:
            batch = drop_modalities(batch, self._needs, self._modality_dropout)
        filling_losses = 0
        if self.imputer is not None:
            batch, filling_losses = self.imputer(batch)
        outputs, vectors = zip(*(member(batch, notes_ND) for member in self.members), strict=True)
        if self.training:
            losses = [self._learner.losses(logits, batch.labels, self._focal_gamma) for logits in outputs]
            return ((torch.stack(losses).mean(dim=0) + filling_losses) * batch.weights_S).sum()

        mean = torch.stack(outputs).mean(dim=0)
        if self.classical is not None and self.classical.is_fitted:
            mean = mean.lerp(self.classical(batch), self.classical_share)
        return torch.cat([mean, *vectors], dim=1) if embed else mean
