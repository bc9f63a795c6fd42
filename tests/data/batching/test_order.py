import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import chartfuse
from chartfuse.data.batching.order import TrainingOrder, deal, deal_in_order
from chartfuse.data.features.cache import Features


def test_each_epoch_takes_every_sample_once_in_a_new_order():
    order = TrainingOrder(np.arange(100, 150), batch_size=16, seed=0)
    first, second = (np.concatenate([order.batch(step) for step in steps]) for steps in (range(4), range(4, 8)))
    assert sorted(first) == sorted(second) == list(range(100, 150))
    assert list(first) != list(second)


@given(
    st.sampled_from([deal, deal_in_order]),
    st.lists(st.integers(0, 300), min_size=1, max_size=40).map(np.array),
    st.integers(1, 8),
    st.integers(16, 400),
)
def test_ranks_share_each_sample_once_and_make_the_same_calls(dealer, tokens, ranks, budget):
    hands = dealer(np.arange(len(tokens)), tokens, ranks, budget)
    micros = [micro for hand in hands for micro in hand]
    assert sorted(sample for micro in micros for sample in micro.samples) == list(range(len(tokens)))
    assert len({tuple(micro.slices for micro in hand) for hand in hands}) == 1
    assert all(tokens[micro.samples].sum() <= budget * micro.slices for micro in micros)


def test_the_busiest_of_eight_ranks_is_within_a_twentieth_of_the_mean(tmp_path, lm):
    chartfuse.prepare("mimic3", chartfuse.synth("mimic3", 500, tmp_path / "raw"), tmp_path / "store")
    features = Features(chartfuse.featurize("mimic3-mortality", {"text.model": lm("llama")}, store=tmp_path / "store"))
    tokens, order = features.arrays.tokens, TrainingOrder(features.rows("train"), batch_size=64, seed=0)
    for step in range(order.steps_per_epoch - 1):
        hands = deal(order.batch(step), tokens, ranks=8, budget=4096)
        loads = [sum(tokens[micro.samples].sum() for micro in hand) for hand in hands]
        assert max(loads) <= 1.05 * np.mean(loads)
