import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from sklearn import metrics as reference

import chartfuse
from chartfuse import InputError
from chartfuse.launch.runs.checkpoints import Progress
from chartfuse.launch.settings import TrainSettings
from chartfuse.launch.training.schedule import Schedule
from support.runs import log, probabilities, resume_from, weight_gap, weights


def train(small, out, **settings):
    return chartfuse.train("neiss-hybrid", small, settings, out=out)


@pytest.mark.long
def test_fusion_beats_either_side_alone_on_generated_cases(tmp_path, small):
    chartfuse.prepare("neiss", chartfuse.synth("neiss", 2000, tmp_path / "raw"), tmp_path / "store")
    longer = {
        **small,
        "store": tmp_path / "store",
        "train.max_steps": 400,
        "train.lr": 0.003,
        "train.adapter_lr": 0.003,
        "train.patience": None,
        "train.adam_epsilon": 1e-8,
        "model.width": 32,
    }
    top1 = {
        fusion: train(longer, tmp_path / fusion, model={"fusion": fusion})["test"]["top1"]
        for fusion in ("hybrid", "late", "text", "tables")
    }
    assert min(top1["hybrid"], top1["late"]) > 0.8 > top1["text"] > top1["tables"]


@pytest.mark.parametrize("architecture", ["gpt2", "qwen3", "roberta", "longformer"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_saved_model_gives_the_runs_predictions(tmp_path, small, lm, neiss_raw, architecture, precision):
    train(small, tmp_path / "run", text={"model": lm(architecture)}, train={"precision": precision, "max_steps": 3})
    assert all(tensor.any() for name, tensor in weights(tmp_path / "run").items() if "lora_B" in name)
    own = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    shutil.move(tmp_path / "run" / "model", tmp_path / "sent")
    again = own.select("id").join(chartfuse.load(tmp_path / "sent").predict(neiss_raw), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_the_best_checkpoint_on_validation_is_kept_and_patience_ends_the_run(tmp_path, small):
    scores = train(small, tmp_path, train={"lr": 0.3, "max_steps": 60, "validate_steps": 2, "patience": 2})
    seen = [line["validation"]["top1"] for line in log(tmp_path) if "validation" in line]
    assert len(seen) < 30
    assert scores["validation"]["top1"] == max(seen) == seen[-3]


def test_scores_equal_scikit_learns(neiss_run):
    test = pl.read_parquet(neiss_run / "predictions.parquet").filter(split="test")
    classes = [name[2:] for name in test.columns if name.startswith("p_")]
    labels, chosen = test["label"].to_list(), test["prediction"].to_list()
    expected = {
        f"top{k}": reference.top_k_accuracy_score(labels, probabilities(test), k=k, labels=classes) for k in (1, 2, 3)
    }
    expected |= {f"{mean}_f1": reference.f1_score(labels, chosen, average=mean) for mean in ("macro", "weighted")}
    scores = json.loads((neiss_run / "metrics.json").read_text())["test"]
    assert scores == pytest.approx({"n": len(labels), **expected})


@pytest.mark.parametrize("setting", [{"token_budget": 200}, {"token_budget": 16}, {"gradient_checkpointing": True}])
def test_accumulation_and_recomputation_do_not_change_the_weights(tmp_path, small, neiss_run, setting):
    train(small, tmp_path, train=setting)
    assert weight_gap(tmp_path, neiss_run) < 1e-5


def test_seed_and_dropout_do_change_the_weights(tmp_path, small, neiss_run):
    for name, setting in {"seed": {"seed": 1}, "dropout": {"model": {"dropout": 0}}}.items():
        train(small, tmp_path / name, **setting)
        assert weight_gap(tmp_path / name, neiss_run) > 1e-3


def test_an_interrupted_run_ends_like_an_uninterrupted_one(tmp_path, small, neiss_run, capsys):
    train(small, tmp_path, train={"checkpoint_steps": 5})
    train(small, resume_from(tmp_path, 5))
    assert "Resuming from step 5" in capsys.readouterr().err
    assert weight_gap(tmp_path, neiss_run) == 0
    assert [(line["step"], line["loss"]) for line in log(tmp_path)] == [
        (one["step"], one["loss"]) for one in log(neiss_run)
    ]


def test_a_finished_run_is_left_alone_and_another_is_refused(small, neiss_run):
    before = {path: path.stat().st_mtime_ns for path in neiss_run.rglob("*")}
    assert train(small, neiss_run) == json.loads((neiss_run / "metrics.json").read_text())
    with pytest.raises(InputError, match=r"lora\.rank was 4 and is now 8"):
        train(small, neiss_run, lora={"rank": 8})
    with pytest.raises(InputError, match="holds other files"):
        train(small, neiss_run.parent)
    assert {path: path.stat().st_mtime_ns for path in neiss_run.rglob("*")} == before


def test_the_rate_warms_up_and_decays_in_each_stage():
    schedule = Schedule.of(TrainSettings(max_steps=10, warmup=0.4), 4, lora_share=0.5, done=Progress())
    assert [schedule.rate(step) for step in range(1, 11)] == 2 * [0.5, 1, 0.75, 0.5, 0.25]
    assert [step for step in range(1, 11) if schedule.validates(step)] == [4, 5, 9, 10]


@pytest.mark.parametrize(
    ("share", "step", "frozen_so_far", "frozen_in_all"),
    [(0.1, 0, 0, 90), (0.1, 50, 50, 90), (0.1, 95, 95, 95), (0.1, 50, 45, 45), (1, 50, 0, 0), (0, 50, 0, 100)],
)
def test_a_resumed_run_keeps_the_step_at_which_lora_started(share, step, frozen_so_far, frozen_in_all):
    done = Progress(step=step, frozen_steps=frozen_so_far)
    assert Schedule.of(TrainSettings(max_steps=100), 10, share, done).frozen_steps == frozen_in_all


def test_lora_waits_for_its_share_and_then_takes_a_whole_first_step(tmp_path, small):
    steps = {"max_steps": 4, "checkpoint_steps": 3, "adapter_lr": 1e-4, "adam_epsilon": 1e-12}
    train(small, tmp_path, train=steps, lora={"share": 0.25})
    moved = []
    for checkpoint in sorted((tmp_path / "checkpoints").iterdir()):
        saved = load_file(checkpoint / "weights.safetensors")
        moved.append(max(float(tensor.abs().max()) for name, tensor in saved.items() if "lora_B" in name))
    assert moved == [0, pytest.approx(1e-4, rel=1e-3)]


def test_adapter_and_towers_have_their_own_rates(tmp_path, small):
    train(small, tmp_path, train={"max_steps": 1, "adapter_lr": 1e-4, "adam_epsilon": 1e-12})
    moved = max(float(tensor.abs().max()) for name, tensor in weights(tmp_path).items() if "lora_B" in name)
    assert moved == pytest.approx(1e-4, rel=1e-3)  # Adam's first step moves a weight by the rate


def test_the_log_has_the_gradients_norm_and_the_learning_rates(small, tmp_path):
    train(small, tmp_path, train={"max_steps": 1, "clip": 0, "adapter_lr": 0.002})
    moments = load_file(tmp_path / "checkpoints" / "step-00000001" / "moments.safetensors")
    gradients = [10 * moment.flatten() for name, moment in moments.items() if name.startswith("exp_avg/")]
    (line,) = log(tmp_path)
    assert line["gradient_norm"] == pytest.approx(float(torch.cat(gradients).norm()), rel=1e-4)
    assert (line["lr"], line["adapter_lr"]) == (0.01, 0.002)


@pytest.mark.slow
def test_compiled_layers_give_the_same_weights_without_a_graph_for_each_length(tmp_path, small, neiss_run, capsys):
    torch.compiler.reset()  # other tests' graphs would count against the limit
    with torch._dynamo.config.patch(recompile_limit=6, fail_on_recompile_limit_hit=True):
        train(small, tmp_path, train={"compile": True})
    assert "layers are compiled" in capsys.readouterr().err
    assert weight_gap(tmp_path, neiss_run) < 1e-5
