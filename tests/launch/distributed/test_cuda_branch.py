"""What a GPU job would meet, shown on a CPU. See `support.cuda_branch` for how."""

from typing import get_args

import numpy as np
import pytest
import torch
import transformers
from torch.nn.attention import varlen

import chartfuse
from chartfuse import InputError
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.batch import Batcher, map_tensors
from chartfuse.data.batching.next_token import collate_text
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.batching.packing import pack_chunks
from chartfuse.data.features.cache import Features
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.fusion.devices import ActivationBytes
from chartfuse.fusion.settings import LoraSettings, Network, OurFusion, TextSettings
from chartfuse.fusion.text import probe
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.loading import Placement, load_lm
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.distributed.memory import Budget
from chartfuse.launch.distributed.zero import gathering_limits
from chartfuse.launch.preparation.assembly import build_model, build_next_token_model
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.settings import TrainSettings
from support.cuda_branch import OneDevice, cuda_branch
from support.runs import log

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")

CPU = torch.device("cpu")
UNCOMPILED_BF16 = {"train.precision": "bf16", "train.compile": False, "train.max_steps": 2}
LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_70B = LLAMA_8B | {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}


def backbone(folder, **text):
    placement = Placement(torch.bfloat16)
    lm = Backbone(load_lm(folder, TextSettings(**text), placement, with_head=False), placement)
    lm.add_lora(LoraSettings(rank=4))
    return lm


def probed(lm):
    probe.choose_layout(lm.eval(), 64, CPU, lambda fits: fits)
    return lm


def pack_of(*chunks):
    return pack_chunks(Ragged.from_rows(chunks), "tree", 1)[0][0]


def empty_llama(sizes):
    with torch.device("meta"):
        return transformers.LlamaModel(transformers.LlamaConfig(**sizes))


def test_an_offline_job_trains_with_pinned_batches_the_fused_kernel_and_no_tf32(stays, tmp_path):
    with cuda_branch() as calls:
        chartfuse.train("mimic3-mortality", stays, UNCOMPILED_BF16, out=tmp_path)
        assert not torch.backends.cudnn.allow_tf32
    assert calls["pinned"]
    assert calls["fused"] > calls["fused backward"] > 0
    assert log(tmp_path)[-1]["peak_memory_gb"] == 1


@pytest.mark.parametrize(
    ("architecture", "quantize"), [("qwen3", None), ("gpt2", None), ("roberta", None), ("llama", "4bit")]
)
def test_the_lms_activations_are_kept_in_bf16(lm, architecture, quantize):
    kept = []
    with cuda_branch():
        model = probed(backbone(lm(architecture), quantize=quantize)).train()
        (pack,), _ = pack_chunks(Ragged.from_rows([range(3, 131)]), model.layout, 1)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda one: one):
            states = model(pack)
    assert states.dtype == torch.bfloat16
    # On a CPU, `rms_norm` is made of fp32 steps, where CUDA has one kernel. The linear layers' inputs are the test.
    inputs = [tensor for tensor in kept if tensor.shape in ((128, 32), (128, 48))]
    assert {tensor.dtype for tensor in inputs} == {torch.bfloat16}


@pytest.mark.parametrize(("other", "one_tensor"), [(range(50, 82), True), ([*range(3, 9), *range(50, 82)], False)])
def test_the_kernel_gets_unrepeated_keys_and_where_it_can_one_tensor_of_starts(lm, monkeypatch, other, one_tensor):
    calls = []
    kernel = varlen.varlen_attn

    def watched(*given, **named):
        calls.append(given)
        return kernel(*given, **named)

    with cuda_branch():
        model = probed(backbone(lm("llama")))
        monkeypatch.setattr(varlen, "varlen_attn", watched)
        model(pack_of(range(3, 35), other))
    query, key, _, query_starts, key_starts, *_ = calls[0]
    assert (query.shape[1], key.shape[1], query_starts is key_starts) == (4, 2, one_tensor)


def test_an_older_gpu_says_why_its_attention_is_not_fused(small, tmp_path, capsys):
    with cuda_branch(capability=(7, 5)) as calls:
        chartfuse.train("neiss-hybrid", small, UNCOMPILED_BF16, out=tmp_path)
    assert "the fused kernel needs compute capability 8.0" in capsys.readouterr().err
    assert not calls["fused"]


def test_a_gpu_that_torch_was_not_built_for_is_refused(small, tmp_path):
    with cuda_branch(capability=(7, 0)), pytest.raises(InputError, match=r"capability 7\.0.*built for 7\.5 and later"):
        chartfuse.train("neiss-hybrid", small, out=tmp_path)


@pytest.mark.parametrize(
    "fault",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("FlashAttention only supports Ampere GPUs or newer."),
        torch.OutOfMemoryError("CUDA out of memory. Try setting max_split_size_mb"),
    ],
    ids=["device", "kernel", "memory"],
)
def test_the_probe_hides_no_fault_of_the_device(lm, monkeypatch, fault):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(varlen, "varlen_attn", fail)
    with cuda_branch(), pytest.raises(type(fault), match=str(fault)):
        probed(backbone(lm("llama")))


def test_compiled_layers_are_probed_in_training_mode_and_backwards(lm, monkeypatch):
    model = probed(backbone(lm("llama")))
    modes = []

    def compile_layers(on):
        layer = model.model.layers[1]
        layer.register_full_backward_pre_hook(lambda layer, _: modes.append(layer.training))

    monkeypatch.setattr(model, "compile_layers", compile_layers)
    assert probe.try_compiling(model, 64, CPU)
    assert modes == [True]


@pytest.mark.parametrize("sizes", [LLAMA_8B, LLAMA_70B], ids=["8B", "70B"])
def test_zero_3_may_fetch_a_whole_layer_while_another_runs(sizes):
    model = empty_llama(sizes)
    layer = sum(weight.numel() for weight in model.layers[0].parameters())
    limits = gathering_limits(model)
    assert limits["stage3_prefetch_bucket_size"] >= layer
    assert 2 * layer <= limits["stage3_max_live_parameters"] < 5 * layer


def test_a_70b_lm_recomputes_its_layers_unasked_and_scores_in_larger_batches():
    lm = Backbone(empty_llama(LLAMA_70B), Placement(torch.bfloat16))
    lm.add_lora(LoraSettings())

    def budget(**settings):
        return Budget.fit(TrainSettings(**settings), lm.activation_bytes(), free_bytes=60e9, gpu=True)

    assert budget(gradient_checkpointing=False) == Budget(training=512, scoring=32768, recompute=False)
    assert budget() == Budget(training=8192, scoring=32768, recompute=True)
    assert budget(token_budget=256) == Budget(training=256, scoring=256, recompute=False)


def test_an_lm_that_leaves_room_is_not_recomputed():
    per_token = ActivationBytes(scoring=250_000, training=2_000_000, recomputed=300_000)
    assert Budget.fit(TrainSettings(), per_token, free_bytes=70e9, gpu=True) == Budget(16384, 32768, recompute=False)


def on_meta(model, batch):
    """One training pass, in which every tensor must be on the model's device."""
    model = model.to("meta").train()
    with cuda_branch(device_type="meta"), OneDevice():
        model(map_tensors(lambda tensor: tensor.to("meta"), batch)).backward()
    return [weight.grad for weight in model.parameters() if weight.grad is not None]


CASES = {name: {"model.fusion": name} for name in (*get_args(OurFusion), *get_args(Network))}
CASES |= {name: {"series.fill": name} for name in ("msda", "gain")}
CASES["fp32"] = {"train.precision": "fp32", "model.modality_dropout": 0.2, "text.pooling": "last"}
CASES["paper"] = {"text.encoder": "paper", "text.layers": 1, "model.modalities": ["temporal_notes", "static_table"]}


@pytest.mark.parametrize("case", CASES)
def test_no_model_mixes_devices(stays, case):
    inputs = Inputs(load_recipe("mimic3-mortality", [stays, UNCOMPILED_BF16, {"model.members": 1}, CASES[case]]))
    features = Features(inputs.features())
    model = build_model(inputs.recipe, features.spec, inputs.lm, Engine(inputs.recipe.train))
    if model.lm:
        model.lm.speed_up()
        model.lm.use("tree")
    batch = Batcher(features.arrays, features.spec, model.layout).collate(MicroBatch(np.arange(2), 2), step=0)
    assert on_meta(model, batch)


def test_the_tower_of_codes_mixes_no_devices(histories):
    inputs = Inputs(load_recipe("emr-history", [histories, UNCOMPILED_BF16, {"model.modality_dropout": 0.2}]))
    features = Features(inputs.features())
    model = build_model(inputs.recipe, features.spec, inputs.lm, Engine(inputs.recipe.train))
    assert on_meta(model, Batcher(features.arrays, features.spec, None).collate(MicroBatch(np.arange(2), 1), step=0))


def test_adaptation_mixes_no_devices(adapting):
    inputs = Inputs(load_recipe("adapt-notes", [adapting, UNCOMPILED_BF16]))
    corpus = NoteCorpus(inputs.features())
    model = build_next_token_model(inputs, corpus.spec.added, Engine(inputs.recipe.train))
    model.lm.speed_up()
    model.lm.use("tree")
    assert on_meta(model, collate_text(corpus.arrays, MicroBatch(np.arange(2), 1), "tree"))


def test_mixed_devices_would_be_caught():
    with OneDevice(), pytest.raises(AssertionError, match="mixes devices"):
        torch.zeros(2, 2, device="meta") @ torch.zeros(2, 2)
