"""A network's outputs, mixed with those of a linear model and trees. Either side may be all that there is."""

from functools import cache

import numpy as np

from chartfuse.data.base.console import say
from chartfuse.data.base.ragged import Array
from chartfuse.data.batching.cohort_columns import fitted_rows
from chartfuse.data.features.cache import Features
from chartfuse.fusion.classical.model import SAVED_AS, ClassicalModel
from chartfuse.fusion.classical.shares import likely_share
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.fusion.settings import ModelSettings
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.preparation.first_run import FirstRun
from chartfuse.launch.scoring.importance import Importance, classical_importance
from chartfuse.launch.scoring.outcomes import ScoredOutcome, scoring_of
from chartfuse.launch.training.initialisation import patient_numbers, table_batches
from chartfuse.launch.training.scored_network import BEFORE, ScoredNetwork
from chartfuse.launch.training.tuning import Tuning

MOST_SHARE = 0.99
"""At 1, a saved model would have no network."""


class Blend:
    """It is fitted after the last step, so the network alone chooses its checkpoint."""

    def __init__(
        self,
        settings: ModelSettings,
        features: Features,
        network: ScoredNetwork,
        first: FirstRun | None = None,
        out_of_fold: Tuning | None = None,
    ) -> None:
        self._features = features
        self._network = network
        self.share = settings.classical_share(features.spec.needs)
        self._classical = ClassicalModel(settings.fusion, features.spec.needs, features.spec.sizes)
        self._outputs_of = cache(self._score_classical)
        self._first_share = self.share
        self._first_classical = first.classical(features.spec) if first and self.share else None
        if self.share:
            self._fit_classical(on_everyone=out_of_fold is not None)
        if self._first_classical is not None:
            self._choose_classical(self._first_classical, out_of_fold)
        self.tuning = out_of_fold or self.halves("validation")
        if settings.blends:
            self.share = self._settled_share()

    def halves(self, split: str) -> Tuning:
        network = self._network.outputs.get(split)
        classical = self._classical_outputs(split) if self._first_share else self._network.outputs[split]
        rows = self._features.rows(split)
        return Tuning(
            self._features.samples[rows],
            self._features.arrays["labels"][rows],
            network=classical if network is None else network,
            classical=classical,
            keeps_first=self._classical is self._first_classical,
        )

    def outputs(self, halves: Tuning) -> Array:
        return self._mixed(halves.network, halves.classical)

    def first_outputs(self, split: str) -> Array:
        """Those of the whole model that the run started from, for the reported split."""
        network = self._network.outputs[BEFORE]
        if self._first_classical is None:
            return network
        return network + np.float32(self._first_share) * (self._outputs_of(self._first_classical, split) - network)

    def importance(self, split: str, size: int) -> Importance:
        network = self._network.importance
        features = self._features
        if network and not self.share:
            return network
        classical = classical_importance(
            self._classical, features.arrays, features.spec, features.rows(split), size, network
        )
        return network.combined(classical, self._mixed) if network else classical

    def weights(self) -> Weights:
        """Under the names that they have in the whole model."""
        classical = dict(self._classical.named_buffers(SAVED_AS)) if self.share else {}
        return self._network.weights | classical

    def _mixed(self, network: Array, classical: Array) -> Array:
        return network + np.float32(self.share) * (classical - network)

    def _fit_classical(self, on_everyone: bool) -> None:
        say("Fitting the linear model or the trees.")
        features = self._features
        labels = features.arrays["labels"]
        learner = LEARNERS[features.spec.target.kind]
        training = fitted_rows(features, "train")
        patients = patient_numbers(features, training)
        if on_everyone:
            tunes = features.samples["tunes"].to_numpy()[training]
            self._classical.fit_on_all(table_batches(features, training), labels[training], learner, patients, tunes)
        else:
            rows = np.concatenate([training, fitted_rows(features, "validation")])
            self._classical.fit(table_batches(features, rows), labels[rows], learner, patients)

    def _choose_classical(self, first: ClassicalModel, out_of_fold: Tuning | None) -> None:
        keeps_first = out_of_fold.keeps_first if out_of_fold else not self._is_clearly_better_than(first)
        if keeps_first:
            say("The first run's linear model and trees stay: this site's own are not clearly better in validation.")
            self._classical = first
        else:
            say("The linear model and the trees of this site beat the first run's in validation, and replace them.")

    def _is_clearly_better_than(self, first: ClassicalModel) -> bool:
        """The local one has been tuned on validation, and so must be clearly the better there."""
        scoring = scoring_of(self._features.spec.target)
        labels = self._features.arrays["labels"][self._features.rows("validation")]
        first_losses = scoring.calibrated_losses(self._outputs_of(first, "validation"), labels)
        gains = first_losses - scoring.calibrated_losses(self._classical_outputs("validation"), labels)
        return bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)

    def _classical_outputs(self, split: str) -> Array:
        return self._outputs_of(self._classical, split)

    def _score_classical(self, classical: ClassicalModel, split: str) -> Array:
        batches = table_batches(self._features, self._features.rows(split))
        return np.vstack([classical.outputs(batch) for batch in batches], dtype=np.float32)

    def _settled_share(self) -> float:
        """Either half may be much the stronger, and a fixed share would dilute it."""
        scoring = scoring_of(self._features.spec.target)
        tuning = self.tuning
        share = blend_share(scoring, tuning.network, tuning.classical, tuning.labels, asked=self.share)
        say(f"The linear model and the trees get {share:.0%} of the output, and the network the rest.")
        return share


def blend_share(scoring: ScoredOutcome, network: Array, classical: Array, labels: Array, asked: float) -> float:
    """The classical half's, from held-out outputs. Each mix is judged after its own calibration."""

    def deviance(share: float) -> float:
        losses = scoring.calibrated_losses(network + share * (classical - network), labels)
        return scoring.learner.deviance(float(losses.mean()), labels)

    return min(likely_share(deviance, asked), MOST_SHARE)
