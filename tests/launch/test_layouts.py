"""The same result on any layout, with two real processes and real DeepSpeed."""

import numpy as np
import polars as pl
import pytest

import chartfuse
from support.runs import as_words, launch, log, probabilities, train_on_two_ranks, weight_gap

pytestmark = pytest.mark.slow

STAGES = (0, 1, 2)
CASES = {
    "plain": {},
    "accumulated": {"train.token_budget": 100, "train.gradient_checkpointing": True},
    "one-idle-rank": {"train.batch_size": 1, "train.token_budget": 16},
}


@pytest.fixture(scope="module")
def runs(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    cases = [
        ("neiss-hybrid", {**small, **case, "train.zero_stage": stage, "out": folder / f"{name}-{stage}"})
        for name, case in {**CASES, "bf16": {"train.precision": "bf16"}}.items()
        for stage in STAGES
    ]
    printed = train_on_two_ranks(cases, folder).stderr
    assert all(
        f"2 ranks on cpu, {engine}, fp32" in printed for engine in ("DDP", "DeepSpeed ZeRO-1", "DeepSpeed ZeRO-2")
    )
    for name, case in CASES.items():
        chartfuse.train("neiss-hybrid", small, case, out=folder / name)
    return folder


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_end_with_the_weights_of_one_process(runs, case, stage):
    one, two = runs / case, runs / f"{case}-{stage}"
    assert weight_gap(one, two) < 1e-5
    assert [line["loss"] for line in log(two)] == pytest.approx([line["loss"] for line in log(one)], abs=1e-5)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", ["plain", "bf16"])
def test_a_plain_process_gives_the_predictions_of_two_ranks(runs, neiss_raw, case, stage):
    own = pl.read_parquet(runs / f"{case}-{stage}" / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(runs / f"{case}-{stage}", neiss_raw), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_ddp_trains_and_predicts_from_the_command_line(small, neiss_run, neiss_raw, tmp_path):
    trained = launch("--multi_gpu", "-m", "chartfuse", "train", "neiss-hybrid", *as_words(small), f"out={tmp_path}/run")
    assert "2 ranks on cpu, DDP" in trained.stderr, trained.stderr
    assert weight_gap(tmp_path / "run", neiss_run) < 1e-5
    launch("--multi_gpu", "-m", "chartfuse", "predict", neiss_run, neiss_raw, "--out", tmp_path / "p.parquet")
    shared, alone = pl.read_parquet(tmp_path / "p.parquet"), chartfuse.predict(neiss_run, neiss_raw)
    assert shared["id"].equals(alone["id"])
    assert np.abs(probabilities(shared) - probabilities(alone)).max() < 1e-6


@pytest.mark.parametrize(
    ("flags", "setting", "message"),
    [
        (["--cpu"], "seed=0", "asked for 2 processes and started one"),
        (["--use_deepspeed", "--zero_stage", "1"], "train.zero_stage=2", "ZeRO stage 1, but train.zero_stage=2"),
    ],
)
def test_getting_something_else_than_was_asked_for_is_an_error(small, tmp_path, flags, setting, message):
    done = launch(*flags, "-m", "chartfuse", "train", "neiss-hybrid", *as_words(small), setting, f"out={tmp_path}/run")
    assert done.returncode != 0
    assert message in done.stderr
    assert not (tmp_path / "run").exists()
