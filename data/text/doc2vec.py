"""Doc2Vec by gensim, as a distributed bag of words. Only its words' weights are kept, and no note's vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save

from chartfuse.data.base.errors import require
from chartfuse.data.base.ragged import Array
from chartfuse.data.base.sizes import DOCUMENT_WIDTH

FILE = "doc2vec.safetensors"
OPTIONS = {"vector_size": DOCUMENT_WIDTH, "dm": 0, "min_count": 1, "epochs": 20, "workers": 1, "seed": 0}


@dataclass(frozen=True)
class Doc2Vec:
    counts: Array
    """How often the training notes have each token."""
    weights: Array

    @classmethod
    def fit(cls, notes: Sequence[Sequence[int]], vocabulary: int) -> Self:
        counts = np.zeros(vocabulary, np.int64)
        weights = np.zeros((vocabulary, DOCUMENT_WIDTH), np.float32)
        texts = [words for words in map(_words, notes) if words]
        if texts:
            documents = [_gensim().TaggedDocument(words, [tag]) for tag, words in enumerate(texts)]
            model = _gensim().Doc2Vec(documents, **OPTIONS)
            tokens = list(map(int, model.wv.index_to_key))
            counts[tokens] = model.wv.expandos["count"]
            weights[tokens] = model.syn1neg
        return cls(counts, weights)

    def vector(self, note: Sequence[int]) -> Array:
        """gensim's own `infer_vector` depends on the process's hash seed, and on the notes that it read before."""
        vectors = np.zeros((1, DOCUMENT_WIDTH), np.float32)
        if self.counts.any():
            model = self._model
            model.random.seed(0)
            words = _words(note)
            frozen = {"learn_words": False, "learn_hidden": False}
            trained = {"doctag_vectors": vectors, "doctags_lockf": np.ones(1, np.float32)}
            work = np.zeros(DOCUMENT_WIDTH, np.float32)  # without it, gensim writes to memory that it has freed
            for rate in np.linspace(model.alpha, model.min_alpha, model.epochs):
                _gensim().train_document_dbow(model, words, [0], rate, work, **frozen, **trained)
        return np.asarray(vectors[0])

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(save({"counts": self.counts, "weights": self.weights}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_file(folder / FILE))

    @cached_property
    def _model(self) -> Any:
        model = _gensim().Doc2Vec(**OPTIONS)
        model.build_vocab_from_freq({str(token): int(self.counts[token]) for token in np.flatnonzero(self.counts)})
        model.syn1neg = self.weights[list(map(int, model.wv.index_to_key))]
        return model


def _words(note: Sequence[int]) -> list[str]:
    return [str(token) for token in note if token]


def require_gensim() -> None:
    remedy = (
        "pip has no build of it for Python 3.14 or later. In a conda environment with Python 3.14, run "
        "`conda install -c conda-forge gensim`; or leave static_notes out of model.modalities."
    )
    require("gensim", "With text.encoder=paper, Doc2Vec", remedy)


def _gensim() -> Any:
    require_gensim()
    from gensim.models import doc2vec

    return doc2vec
