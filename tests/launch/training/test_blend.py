import numpy as np
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.outcomes import scoring_of
from chartfuse.launch.training.blend import blend_share

BINARY = scoring_of(Target(kind="binary", prior=[0], shift=[0]))


@pytest.mark.parametrize(("network_noise", "classical_noise"), [(0.3, 3), (3, 0.3), (1.5, 1.5)])
def test_a_blend_is_never_clearly_worse_than_its_better_half(network_noise, classical_noise):
    """Each half sees the true logit through its own noise, and is overconfident in proportion."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2.5, (8000, 1))
    labels = (rng.random(logits.shape) < special.expit(logits)).astype(np.float32)
    network, classical = (logits + rng.normal(0, noise, logits.shape) for noise in (network_noise, classical_noise))
    better = max(roc_auc_score(labels, half) for half in (network, classical))
    for rows in np.split(np.arange(1500), 5):
        share = blend_share(BINARY, network[rows], classical[rows], labels[rows], asked=0.5)
        assert roc_auc_score(labels, network + share * (classical - network)) > better - 0.01
