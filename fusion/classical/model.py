"""A linear model or trees as a part of the saved model. They read a batch, and are fitted outside the loop."""

import json
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.features.settings import Needs
from chartfuse.data.tasks.settings import Kind
from chartfuse.fusion.classical.baseline import Baseline, Family, Rows

FAMILIES: dict[str, Family] = {"logistic": "linear", "forest": "forest", "trees": "trees", "glaucoma": "trees"}
STATE = {"words": torch.int64, "rarity": torch.float64, "weights": torch.float64, "trees": torch.uint8}


class PlainModel(nn.Module):
    def __init__(self, fusion: str, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._family, self._counts_words = FAMILIES.get(fusion, "both"), fusion != "glaucoma"
        self._static, self._sizes = slice(None if needs.static_table else 0), sizes
        for name, dtype in STATE.items():  # empty until fitted or loaded
            self.register_buffer(name, torch.zeros(0, dtype=dtype))

    @property
    def is_fitted(self) -> bool:
        return bool(len(self.get_buffer("trees")))

    def forward(self, batch: Batch) -> Tensor:
        return batch.weights_S.new_tensor(self.outputs(batch))

    def outputs(self, batch: Batch) -> Array:
        return self._fitted.outputs(self._rows(batch))

    def fit(self, batches: Iterable[Batch], labels: Array, kind: Kind, patients: Array) -> None:
        """The batches hold the training samples, of these `patients` by number, and then the validation samples."""
        rows, training = Rows.join([*map(self._rows, batches)]), np.arange(len(patients))
        if rows.words is not None:
            by_patient = sparse.csr_matrix((np.ones(len(patients)), (patients, training))) @ rows.words[training]
            rows.words.data *= (by_patient.getnnz(axis=0) >= MIN_PATIENTS)[rows.words.indices]
            rows.words.eliminate_zeros()
        fitted = Baseline.fit(rows, labels, kind, training, np.arange(len(patients), len(labels)), self._family)
        state = vars(fitted) | {"trees": np.frombuffer(json.dumps(fitted.trees).encode(), np.uint8)}
        for name, dtype in STATE.items():
            setattr(self, name, torch.tensor(state[name], dtype=dtype).contiguous())

    @cached_property
    def _fitted(self) -> Baseline:
        words, rarity, weights, trees = (self.get_buffer(name).cpu().numpy() for name in STATE)
        return Baseline(words, rarity, weights, json.loads(trees.tobytes()))

    def _rows(self, batch: Batch) -> Rows:
        numbers = [batch.numbers_SF[:, self._static], *([batch.series.summaries_SF] if batch.series else [])]
        categories, counts = batch.categories_SF[:, self._static].cpu().numpy(), None
        if self._counts_words and (notes := batch.notes) is not None:
            assert notes.words is not None
            members, count = notes.notes_SM.cpu().numpy(), len(notes.chunks_NM)
            owned = _counted(np.stack([np.nonzero(members >= 0)[0], members[members >= 0]]), (len(members), count))
            counts = owned @ _counted(notes.words.cpu().numpy(), (count, self._sizes.vocabulary))
        return Rows(torch.cat(numbers, dim=1).cpu().numpy(), categories, self._sizes.categories, counts)


def _counted(pairs: Array, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(pairs.shape[1], np.float32), tuple(pairs)), shape)
