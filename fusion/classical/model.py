"""A linear model or trees as a part of the saved model. They read a batch, and are fitted outside the loop."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import FirstInputs, Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.data.batching.columns import Columns
from chartfuse.data.batching.word_counts import PAIR_BITS
from chartfuse.data.features.settings import Needs
from chartfuse.fusion.classical.baseline import Baseline, Family, Labelled
from chartfuse.fusion.classical.trees import Trees
from chartfuse.fusion.classical.widening import shifted, widened
from chartfuse.fusion.outcomes import Learner

SAVED_AS = "plain"
"""Its name within the whole model, and so in saved weights."""
FAMILIES: dict[str, Family] = {"logistic": "linear", "forest": "forest", "trees": "trees", "glaucoma": "trees"}
BUFFERS = {"words": torch.int64, "rarity": torch.float64, "weights": torch.float64, "trees": torch.uint8}


class ClassicalModel(nn.Module):
    def __init__(self, fusion: str, needs: Needs, sizes: Sizes) -> None:
        super().__init__()
        self._family = FAMILIES.get(fusion, "both")
        self._counts_tokens = fusion != "glaucoma"  # there, a network reads the notes
        self._reads_static = needs.static_table
        self._sizes = sizes
        for name, dtype in BUFFERS.items():  # empty until fitted or loaded
            self.register_buffer(name, torch.zeros(0, dtype=dtype))

    @property
    def is_fitted(self) -> bool:
        return bool(len(self.get_buffer("trees")))

    def forward(self, batch: Batch) -> Tensor:
        return batch.weights_S.new_tensor(self.outputs(batch))

    def outputs(self, batch: Batch, word_counts: Any = None) -> Array:
        """With the `word_counts` of the batch's notes, they are not counted again."""
        if word_counts is None:
            return self._fitted.outputs(self._columns(batch))
        tables = Columns.from_batch(batch, self._sizes, self._reads_static, count_tokens=False)
        return self._fitted.outputs(replace(tables, word_counts=word_counts))

    def word_counts(self, batch: Batch) -> Any:
        return self._columns(batch).word_counts

    def fit(self, batches: Iterable[Batch], labels: Array, learner: Learner, patients: Array) -> None:
        """The batches hold the training samples, of these `patients` by number, and then the validation samples."""
        samples = self._labelled(batches, labels, patients)
        training, validation = np.split(np.arange(len(labels)), [len(patients)])
        self._keep(Baseline.fit(samples[training], samples[validation], learner, self._family))

    def fit_on_all(
        self, batches: Iterable[Batch], labels: Array, learner: Learner, patients: Array, tunes: Array
    ) -> None:
        """The batches hold only training samples, as `Baseline.fit_on_all` takes them."""
        self._keep(Baseline.fit_on_all(self._labelled(batches, labels, patients), tunes, learner, self._family))

    def inherit(self, weights: dict[str, Tensor], first: FirstInputs, offsets: list[float]) -> None:
        """Take the fitted one among another model's `weights`, which reads the `first` of this one's inputs."""
        for name in BUFFERS:
            setattr(self, name, weights[f"{SAVED_AS}.{name}"])
        reads_words = self._counts_tokens and self._sizes.vocabulary > 0
        word_columns = self._sizes.vocabulary + (1 << PAIR_BITS) if reads_words else 0
        self._keep(shifted(widened(self._fitted, first, self._sizes, self._reads_static, word_columns), offsets))

    def _labelled(self, batches: Iterable[Batch], labels: Array, patients: Array) -> Labelled:
        columns = Columns.join([self._columns(batch) for batch in batches])
        if columns.word_counts is not None:
            _forget_rare_words(columns.word_counts, patients)
        return Labelled(columns, labels)

    def _keep(self, fitted: Baseline) -> None:
        vars(self).pop("_fitted", None)
        state = vars(fitted) | {"trees": np.frombuffer(json.dumps(asdict(fitted.trees)).encode(), np.uint8)}
        for name, dtype in BUFFERS.items():
            setattr(self, name, torch.tensor(state[name], dtype=dtype).contiguous())

    @cached_property
    def _fitted(self) -> Baseline:
        state = {name: self.get_buffer(name).cpu().numpy() for name in BUFFERS}
        trees = Trees.of(json.loads(state["trees"].tobytes()))
        return Baseline(state["words"], state["rarity"], state["weights"], trees)

    def _columns(self, batch: Batch) -> Columns:
        return Columns.from_batch(batch, self._sizes, self._reads_static, self._counts_tokens)


def _forget_rare_words(word_counts: Any, patients: Array) -> None:
    """The saved model must hold no word or pair that only a few training patients have."""
    training = np.arange(len(patients))
    samples_of_patients = sparse.csr_matrix((np.ones(len(patients)), (patients, training)))
    is_common = (samples_of_patients @ word_counts[training]).getnnz(axis=0) >= MIN_PATIENTS
    word_counts.data *= is_common[word_counts.indices]
    word_counts.eliminate_zeros()
