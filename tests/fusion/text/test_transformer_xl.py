import pytest
import torch

from chartfuse.fusion.text.paper import TransformerXL


def states(tokens, layers=2, segment=4):
    torch.manual_seed(0)
    model = TransformerXL(40, 8, layers, segment)
    return model, model(torch.tensor([tokens]))[0]


@pytest.mark.parametrize(("layers", "reached"), [(1, 8), (2, 12)])
def test_each_layer_reaches_one_segment_further_back_and_none_forward(layers, reached):
    tokens = list(range(18))
    changed = (states(tokens, layers)[1] - states([0, 1, 30, *tokens[3:]], layers)[1]).abs()
    assert (changed.amax(dim=1) > 1e-6).tolist() == [2 <= place < reached for place in range(18)]


def test_positions_are_relative():
    assert states([5, 6, 7, 8, 1, 2, 3, 4, 9], 1)[1][-1].tolist() == pytest.approx(
        states([1, 2, 3, 4, 9], 1)[1][-1].tolist(), abs=1e-5
    )
    assert not torch.allclose(states([1, 2, 9], 1)[1][-1], states([2, 1, 9], 1)[1][-1], atol=1e-4)


def test_no_gradient_reaches_the_memory():
    model, found = states(list(range(8)))
    found[-1, 0].backward()
    assert model.embedding.weight.grad[:8].any(dim=1).tolist() == [False] * 4 + [True] * 4
