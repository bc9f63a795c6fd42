"""The same result on a CPU, on a GPU, and under DeepSpeed on NCCL. These need a real GPU, and use up to two."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch

import chartfuse
from support.runs import log, probabilities, resume_from, train_on_ranks, weight_gap

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]

UNCOMPILED = {"train.compile": False, "train.checkpoint_steps": 4}


@pytest.fixture
def settings(small, stays, adapting):
    usual = {"neiss-hybrid": small, "mimic3-mortality": stays, "adapt-notes": adapting}
    return {recipe: own | UNCOMPILED for recipe, own in usual.items()}


def run(recipe, settings, out):
    (chartfuse.adapt if recipe == "adapt-notes" else chartfuse.train)(recipe, settings, out=out)
    return out


def losses(run):
    return [line["loss"] for line in log(run)]


@pytest.mark.parametrize("recipe", ["neiss-hybrid", "mimic3-mortality", "adapt-notes"])
def test_a_gpu_ends_with_the_weights_of_a_cpu(settings, recipe, tmp_path, monkeypatch, capsys):
    on_gpu = run(recipe, settings[recipe], tmp_path / "gpu")
    assert "1 rank on cuda" in capsys.readouterr().err
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    on_cpu = run(recipe, settings[recipe], tmp_path / "cpu")
    assert "1 rank on cpu" in capsys.readouterr().err
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), abs=1e-4)
    assert weight_gap(on_gpu, on_cpu) < 1e-4


def test_a_model_that_a_gpu_trained_gives_its_predictions_on_a_cpu(settings, tmp_path, monkeypatch):
    own = settings["mimic3-mortality"]
    trained = run("mimic3-mortality", own, tmp_path / "run")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    on_gpu = pl.read_parquet(trained / "predictions.parquet")
    on_cpu = on_gpu.select("id").join(chartfuse.predict(trained, own["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(on_cpu) - probabilities(on_gpu)).max() < 1e-4


@pytest.mark.parametrize(("stage", "offload"), [(1, False), (2, False), (3, False), (2, True), (3, True)])
def test_zero_ends_with_the_weights_of_one_process_and_resumes_its_run(settings, stage, offload, tmp_path):
    layout = {"train.zero_stage": stage, "train.cpu_offload": offload}
    cases = []
    for recipe, own in settings.items():
        run(recipe, own, tmp_path / recipe)
        cases.append((recipe, own | layout | {"out": tmp_path / f"{recipe}-zero"}))
    resumed = resume_from(shutil.copytree(tmp_path / "neiss-hybrid", tmp_path / "resumed"), 4)
    cases.append(("neiss-hybrid", settings["neiss-hybrid"] | layout | {"out": resumed}))
    in_bf16 = {"train.precision": "bf16", "out": tmp_path / "bf16"}
    cases.append(("neiss-hybrid", settings["neiss-hybrid"] | layout | in_bf16))

    printed = train_on_ranks(cases, tmp_path, ranks=min(torch.cuda.device_count(), 2)).stderr

    assert printed.count(f"on cuda, DeepSpeed ZeRO-{stage}") == len(cases)
    for recipe in settings:
        assert weight_gap(tmp_path / recipe, tmp_path / f"{recipe}-zero") < 1e-4
    assert "Resuming from step 4" in printed
    assert weight_gap(tmp_path / "neiss-hybrid", resumed) < 1e-4
    assert losses(tmp_path / "bf16") == pytest.approx(losses(tmp_path / "neiss-hybrid"), rel=0.05)
