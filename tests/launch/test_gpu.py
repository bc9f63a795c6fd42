"""The paths that only a GPU takes: fused attention, compiled layers and pinned batches. `make gpu` runs them."""

import numpy as np
import polars as pl
import pytest
import torch

import chartfuse
from chartfuse.data.batch import map_tensors
from chartfuse.data.ragged import Ragged
from chartfuse.data.text.packing import pack_chunks
from chartfuse.fusion.text import attention
from support.runs import log, probabilities

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("layout", ["tree", "packed"])
def test_fused_attention_and_its_gradients_equal_attention_path_by_path(layout, window):
    trunk = list(range(200))
    (pack,), _ = pack_chunks(Ragged.from_rows([trunk, [*trunk[:70], 1, 2], trunk[:9], trunk[5:90]]), layout, 1)
    sight, rules = (
        map_tensors(torch.Tensor.cuda, pack).visibility,
        attention.Rules(0.125, layout == "tree", window, None),
    )
    shapes = (pack.tokens_RL.shape[1], 4, 64), *[(len(sight.keys), 2, 64)] * 2
    inputs = [torch.randn(shape, device="cuda").bfloat16().float().requires_grad_() for shape in shapes]
    fused = attention._fused(*(tensor.bfloat16() for tensor in inputs), sight, rules).float()
    plain, direction = attention._by_paths(*inputs, sight, rules), torch.randn_like(fused)
    ours, theirs = ([output, *torch.autograd.grad(output, inputs, direction)] for output in (fused, plain))
    assert all((one - other).norm() < 0.02 * other.norm() for one, other in zip(ours, theirs, strict=True))


def test_a_run_takes_the_fast_path_follows_fp32_and_its_saved_model_agrees(stays, tmp_path, capsys):
    chartfuse.train("mimic3-mortality", stays, "train.precision=bf16", out=tmp_path / "fast")
    printed = capsys.readouterr().err
    assert all(words in printed for words in ("on cuda", "the prefix tree", "layers are compiled"))
    chartfuse.train("mimic3-mortality", stays, "train.compile=false", out=tmp_path / "exact")
    fast, exact = ([line["loss"] for line in log(tmp_path / run)] for run in ("fast", "exact"))
    assert fast == pytest.approx(exact, rel=0.05)
    own = pl.read_parquet(tmp_path / "fast" / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(tmp_path / "fast", stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 0.01


def test_adaptation_learns_in_bf16(adapting, tmp_path):
    scores = chartfuse.adapt("adapt-notes", adapting, "train.precision=bf16", out=tmp_path)["test"]
    assert scores["bits_per_byte"] < 0.98 * scores["base_bits_per_byte"]
