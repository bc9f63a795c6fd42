"""The paths that only a GPU takes. Each test runs on a GPU under `make gpu`, and as a rehearsal on any CPU."""

import numpy as np
import polars as pl
import pytest
import torch

import chartfuse
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.batch import map_tensors
from chartfuse.data.batching.packing import pack_chunks
from chartfuse.fusion.text import attention
from support.cuda_branch import cuda_branch
from support.runs import log, probabilities

HAS_GPU = torch.cuda.is_available()
REAL = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")])
REHEARSED = pytest.param("cpu", id="rehearsed", marks=pytest.mark.skipif(HAS_GPU, reason="there is a real GPU"))


@pytest.fixture(params=[REAL, REHEARSED])
def gpu(request):
    if request.param == "cuda":
        yield "cuda"
    else:
        with cuda_branch():
            yield "cpu"


@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("layout", ["tree", "packed"])
@pytest.mark.parametrize("shared", [70, 0])
def test_fused_attention_and_its_gradients_equal_attention_path_by_path(gpu, layout, window, shared):
    trunk = list(range(200))
    chunks = [trunk, [*trunk[:shared], 1, 2], trunk[5:90], *([trunk[:9]] if shared else [])]
    (pack,), _ = pack_chunks(Ragged.from_rows(chunks), layout, 1)
    sight = map_tensors(lambda tensor: tensor.to(gpu), pack).visibility
    rules = attention.Rules(0.125, layout == "tree", window, None)
    shapes = (pack.tokens_RL.shape[1], 4, 64), *[(len(sight.keys), 2, 64)] * 2
    inputs = [torch.randn(shape, device=gpu).bfloat16().float().requires_grad_() for shape in shapes]
    fused = attention._fused(*(tensor.bfloat16() for tensor in inputs), sight, rules).float()
    plain, direction = attention._by_paths(*inputs, sight, rules), torch.randn_like(fused)
    ours, theirs = ([output, *torch.autograd.grad(output, inputs, direction)] for output in (fused, plain))
    assert all((one - other).norm() < 0.02 * other.norm() for one, other in zip(ours, theirs, strict=True))


@pytest.mark.slow
def test_a_run_takes_the_fast_path_follows_fp32_and_its_saved_model_agrees(gpu, stays, tmp_path, capsys):
    chartfuse.train("mimic3-mortality", stays, "train.precision=auto", out=tmp_path / "fast")
    printed = capsys.readouterr().err
    assert all(words in printed for words in ("bf16", "prefix tree, with fused", "layers are compiled"))
    chartfuse.train("mimic3-mortality", stays, "train.compile=false", out=tmp_path / "exact")
    fast, exact = ([line["loss"] for line in log(tmp_path / run)] for run in ("fast", "exact"))
    assert fast == pytest.approx(exact, rel=0.05)
    own = pl.read_parquet(tmp_path / "fast" / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(tmp_path / "fast", stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 0.01


def test_adaptation_learns_in_bf16(gpu, adapting, tmp_path):
    scores = chartfuse.adapt("adapt-notes", adapting, "train.precision=bf16", "train.compile=false", out=tmp_path)
    assert scores["test"]["bits_per_byte"] < 0.98 * scores["test"]["base_bits_per_byte"]


@pytest.mark.parametrize(
    ("architecture", "quantize"), [("qwen3", None), ("gpt2", None), ("bert", None), ("llama", "4bit")]
)
def test_the_check_passes_with_fused_attention(gpu, small, lm, architecture, quantize):
    text = {"model": lm(architecture), "quantize": quantize}
    found = chartfuse.check("neiss-hybrid", small, text=text, train={"precision": "bf16", "compile": False})
    assert "fused variable-length attention" in found.notes_path
    assert 0 < found.gradient_error < 0.1
