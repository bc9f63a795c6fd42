"""A network's outputs, mixed with those of a linear model and trees. Either side may be all that there is."""

from functools import cache

import numpy as np

from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.features.cache import Features
from chartfuse.fusion.classical.model import SAVED_AS, ClassicalModel
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.fusion.settings import ModelSettings
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.scoring.importance import Importance, classical_importance
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.training.initialisation import table_batches, training_patients
from chartfuse.launch.training.scored_network import ScoredNetwork

HALVINGS = 4


class Blend:
    """It is fitted after the last step, so the network alone chooses its checkpoint."""

    def __init__(self, settings: ModelSettings, features: Features, network: ScoredNetwork) -> None:
        self._features = features
        self._network = network
        self.share = settings.classical_share(features.spec.needs)
        self._classical = ClassicalModel(settings.fusion, features.spec.needs, features.spec.sizes)
        self._classical_outputs = cache(self._score_classical)
        if self.share:
            self._fit_classical()
        if settings.blends:
            self._settle_share()

    def outputs(self, split: str) -> Array:
        if not self.share:
            return self._network.outputs[split]
        if self.share == 1:
            return self._classical_outputs(split)
        return self._mixed(self._network.outputs[split], self._classical_outputs(split))

    def importance(self, split: str, size: int) -> Importance:
        network = self._network.importance
        features = self._features
        if network and not self.share:
            return network
        classical = classical_importance(self._classical, features.arrays, features.spec, features.rows(split), size)
        return network.combined(classical, self._mixed) if network else classical

    def weights(self) -> Weights:
        """Under the names that they have in the whole model."""
        classical = dict(self._classical.named_buffers(SAVED_AS)) if self.share else {}
        return self._network.weights | classical

    def _mixed(self, network: Array, classical: Array) -> Array:
        return network + np.float32(self.share) * (classical - network)

    def _fit_classical(self) -> None:
        say("Fitting the linear model or the trees.")
        features = self._features
        rows = np.concatenate([features.rows("train"), features.rows("validation")])
        labels = features.arrays["labels"][rows]
        learner = LEARNERS[features.spec.target.kind]
        self._classical.fit(table_batches(features, rows), labels, learner, training_patients(features))

    def _score_classical(self, split: str) -> Array:
        batches = table_batches(self._features, self._features.rows(split))
        return np.vstack([self._classical.outputs(batch) for batch in batches], dtype=np.float32)

    def _settle_share(self) -> None:
        """Halve the share for as long as that lowers the validation loss beyond its noise.

        Counted words cannot stand in for an LM, so a fixed share would dilute what it finds in the notes.
        """
        asked = self.share
        before = self._validation_losses()
        for _ in range(HALVINGS):
            self.share /= 2
            after = self._validation_losses()
            gains = before - after
            if gains.mean() <= gains.std() / len(gains) ** 0.5:
                self.share *= 2
                break
            before = after
        if self.share < asked:
            say(f"Validation prefers the network, so the blend's share is lowered to {self.share:.3g}.")

    def _validation_losses(self) -> Array:
        target = self._features.spec.target
        labels = self._features.arrays["labels"][self._features.rows("validation")]
        return scoring_of(target).calibrated_losses(self.outputs("validation"), labels)
