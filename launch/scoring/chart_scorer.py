"""Scores edited copies of one chart. Each goes the whole way of a prediction, and the LM reads a chunk only once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.batch import Batcher, ChunkValues
from chartfuse.data.features.arrays import Arrays
from chartfuse.data.features.charts import Chart, ChartStore
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.text.encoder import ChunkEncoder
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.scoring.scorer import Scorer, read_chunks

CHARTS_AT_ONCE = 48


class ChartScorer:
    def __init__(self, model: FusedModel, engine: Engine, featurizer: Featurizer, calibration: Calibration) -> None:
        self.model = model
        self.featurizer = featurizer.with_spec(featurizer.spec.model_copy(update={"note_cuts": ()}))  # a chart has them
        self._engine = engine
        self._calibration = calibration
        self._vectors: list[Array] = []
        self._places: dict[bytes, int] = {}
        """Of each chunk that has been read, by its tokens, among the vectors."""

    def values(self, charts: Sequence[Chart]) -> Array:
        """Each chart's probabilities or amount, as `predict` gives them."""
        outputs = self.scorer(charts).outputs(np.arange(len(charts)))
        return scoring_of(self.featurizer.spec.target).values(outputs, self._calibration)

    def falls(self, chart: Chart, copies: Iterable[Chart], column: int) -> list[float]:
        """How far each copy's value is below the chart's. The chart is in every batch, to be rounded as they are."""
        falls = []
        for some in batched(copies, CHARTS_AT_ONCE, strict=False):
            values = self.values([chart, *some])[:, column]
            falls += (values[0] - values[1:]).tolist()
        return falls

    def scorer(self, charts: Sequence[Chart]) -> Scorer:
        store = ChartStore(charts)
        arrays = Arrays.held(self.featurizer.encode(store, store.samples, Counter()))
        encoder = self.model.encoder
        vectors = None if encoder is None else self._chunk_vectors(encoder, arrays)
        return Scorer(self._engine, Batcher(arrays, self.featurizer.spec, self.model.layout, vectors))

    def _chunk_vectors(self, encoder: ChunkEncoder, arrays: Arrays) -> ChunkValues:
        keys = {row: arrays.chunks[row].tobytes() for row in np.unique(arrays["note_chunks"])}
        unread = {key: row for row, key in keys.items() if key not in self._places}
        if unread or not self._vectors:  # even without chunks, the vectors have a width
            rows = np.array(list(unread.values()), np.int64)
            self._vectors.append(read_chunks(encoder.pool, encoder, arrays.chunks, rows, self._engine, None)(rows))
            self._places |= {key: place for place, key in enumerate(unread, len(self._places))}

        vectors = np.concatenate(self._vectors)
        return lambda rows: vectors[[self._places[keys[row]] for row in rows]]
