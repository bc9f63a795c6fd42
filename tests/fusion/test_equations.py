import math

import pytest
import torch

from chartfuse.fusion.dropout import SampleDropout
from chartfuse.fusion.networks.tmag import Backtracking, Gate
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.fusion.text.hierarchy import GroupAttention
from chartfuse.fusion.towers import Modality


def test_hierarchical_attention_matches_a_worked_example():
    attention = GroupAttention(2)
    attention.bilinear.weight.data = math.sqrt(2) * torch.tensor([[math.log(3), 0], [math.log(4), 0]])
    # For h = (1, 0) and (0, 1), the weights are (3/4, 1/4) and (4/5, 1/5).
    vectors, groups = torch.eye(2), torch.tensor([[0, 1, -1], [1, -1, -1], [-1, -1, -1]])
    assert torch.allclose(attention(vectors, groups), torch.tensor([[0.775, 0.225], [0, 1], [0, 0]]))


@pytest.mark.parametrize(("gamma", "expected"), [(0, -math.log(0.25)), (2, -(0.75**2) * math.log(0.25))])
def test_focal_loss_matches_its_formula(gamma, expected):
    losses = LEARNERS["multiclass"].losses(torch.tensor([[0.25, 0.75]]).log(), torch.tensor([0]), gamma)
    assert losses.item() == pytest.approx(expected)


def test_dropout_follows_the_sample_and_not_its_place():
    dropout, ones = SampleDropout(0.25), torch.ones(3, 10, 2000)
    together = dropout(ones, torch.tensor([5, 6, 7]))
    assert torch.equal(together[2, :4], dropout(ones[:1, :4], torch.tensor([7]))[0])
    assert together.mean().item() == pytest.approx(1, abs=0.01)
    assert ((together[0] == 0) & (together[1] == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)


def test_the_gate_matches_a_worked_example():
    gate = Gate(2)
    gate.gate.weight.data.zero_()
    gate.gate.bias.data = torch.tensor([0, math.log(3)])  # g = (1/2, 3/4)
    gate.shift.weight.data = torch.diag(torch.tensor([10.0, 4.0]))
    gate.shift_bias.data = torch.tensor([1.0, 2.0])  # so for aux = (1, 2), H = (6, 8)
    gate.log_beta.data.fill_(math.log(0.5))
    main = torch.tensor([[3.0, 4], [30, 40], [3, 4], [3, 4], [3, 4]])
    has_main, has_aux = torch.tensor([[1, 1, 0, 1, 0], [1, 1, 1, 0, 0]]).bool()
    fused = gate(Modality(main, has_main), Modality(torch.tensor([[1.0, 2]] * 5), has_aux))
    assert torch.allclose(fused, torch.tensor([[4.5, 6], [36, 48], [10, 8], [3, 4], [0, 0]]))


def test_the_gate_has_finite_gradients_at_zero():
    zeros = Modality(torch.zeros(1, 2, requires_grad=True), torch.tensor([True]))
    Gate(2)(zeros, zeros).sum().backward()
    assert zeros.vectors.grad.isfinite().all()


def test_backtracking_matches_a_worked_example():
    backtracking = Backtracking(1)
    backtracking.project.weight.data = torch.tensor([[math.log(3) / 2], [1]])
    backtracking.value.weight.data.fill_(10)
    # The second window scores the two at log 3 and log 9, so it takes 1/4 of 10 and 3/4 of 20.
    assert backtracking(torch.tensor([[[1.0], [2], [7]]]))[0, :2, 0].tolist() == pytest.approx([11, 19.5])
