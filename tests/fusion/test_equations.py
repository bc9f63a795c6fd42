import math

import pytest
import torch

from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.losses import sample_losses
from chartfuse.fusion.text.hierarchy import GroupAttention


def test_hierarchical_attention_matches_a_worked_example():
    attention = GroupAttention(2)
    attention.bilinear.weight.data = math.sqrt(2) * torch.tensor([[math.log(3), 0], [math.log(4), 0]])
    # For h = (1, 0) and (0, 1), the weights are (3/4, 1/4) and (4/5, 1/5).
    vectors, groups = torch.eye(2), torch.tensor([[0, 1, -1], [1, -1, -1], [-1, -1, -1]])
    assert torch.allclose(attention(vectors, groups), torch.tensor([[0.775, 0.225], [0, 1], [0, 0]]))


@pytest.mark.parametrize(("gamma", "expected"), [(0, -math.log(0.25)), (2, -(0.75**2) * math.log(0.25))])
def test_focal_loss_matches_its_formula(gamma, expected):
    assert sample_losses(
        "multiclass", torch.tensor([[0.25, 0.75]]).log(), torch.tensor([0]), gamma
    ).item() == pytest.approx(expected)


def test_dropout_follows_the_sample_and_not_its_place():
    dropout, ones = SampleDropout(0.25), torch.ones(3, 10, 2000)
    together = dropout(ones, torch.tensor([5, 6, 7]))
    assert torch.equal(together[2, :4], dropout(ones[:1, :4], torch.tensor([7]))[0])
    assert together.mean().item() == pytest.approx(1, abs=0.01)
    assert ((together[0] == 0) & (together[1] == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)
