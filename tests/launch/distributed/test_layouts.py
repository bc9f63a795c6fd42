"""The same result on any layout, with two real processes and real DeepSpeed."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.batching.order import TrainingOrder, deal
from chartfuse.data.features.cache import Features
from chartfuse.launch.recipe import SHIPPED
from support import tiny
from support.runs import as_words, launch, log, probabilities, resume_from, train_on_ranks, weight_gap

pytestmark = pytest.mark.slow

STAGES = (0, 1, 2, 3)
SLICED = {"train.token_budget": 100, "train.gradient_checkpointing": True, "train.max_steps": 3}
# Each case's recipe and settings, and the stages at which two ranks must match one process.
CASES = {
    "hybrid": ("neiss-hybrid", {"train.checkpoint_steps": 4}, STAGES),
    "accumulated": ("neiss-hybrid", SLICED, (0, 2, 3)),
    "one-idle-rank": ("neiss-hybrid", {"train.batch_size": 1, "train.token_budget": 200}, STAGES),
    "bidirectional": ("neiss-hybrid", {"text.model": "bert"}, (3,)),
    "padded": ("neiss-hybrid", {"text.model": "lfm2"}, (3,)),
    "offloaded": ("neiss-hybrid", {}, (2, 3)),
    "tmag": ("mimic3-mortality", {"train.batch_size": 2, "train.max_steps": 28, "train.token_budget": 160}, STAGES),
    "kept-states": ("mimic3-mortality", {"train.batch_size": 70, "lora.share": 0.25}, (0, 2, 3)),
    "frozen": ("mimic3-mortality", {"train.batch_size": 70, "lora.rank": 0, "text.pooling": "mean"}, (3,)),
    "reported": ("mimic3-mortality", {"report.enabled": True, "train.max_steps": 2}, (3,)),
    "folds": ("mimic3-mortality", {"split.folds": 2, "model.fusion": "tables", "train.max_steps": 2}, (2,)),
    "tables": ("mimic3-mortality", {"model.fusion": "tables"}, (3,)),
    "codes": ("emr-history", {}, (2, 3)),
    "fine-tuned": ("neiss-hybrid", {"train.max_steps": 3, "train.init_rate": 1}, (0, 3)),
    "adapt": ("adapt-notes", {"train.token_budget": 256}, (2, 3)),
    "4-bit": ("neiss-hybrid", {"text.quantize": "4bit"}, (0, 2)),
    "adapt-tied": ("adapt-notes", {"text.model": "gpt2"}, (3,)),
}
PAIRS = [(name, stage) for name, (_, _, stages) in CASES.items() for stage in stages]
# Adam's own epsilon magnifies the rounding of gradients that are almost zero, so here only the results can be compared.
DEFAULTS = {
    "default-fp32": ("neiss-hybrid", {"train.adam_epsilon": 1e-8, "train.checkpoint_steps": 4}, (0, 2, 3)),
    "default-tmag": ("mimic3-mortality", {"train.adam_epsilon": 1e-8}, (2,)),
    "bf16": ("neiss-hybrid", {"train.adam_epsilon": 1e-8, "train.precision": "bf16"}, (0, 2, 3)),
}
DEFAULT_PAIRS = [(name, stage) for name, (_, _, stages) in DEFAULTS.items() for stage in stages]
CASES |= DEFAULTS


@pytest.fixture(scope="module")
def new_site(neiss_run, tmp_path_factory):
    raw = chartfuse.synth("neiss", 300, tmp_path_factory.mktemp("site") / "raw", seed=1)
    chartfuse.prepare("neiss", raw, raw.parent / "store")
    return {"store": raw.parent / "store", "train.init": neiss_run}


@pytest.fixture(scope="module")
def settings(small, stays, adapting, histories, lm, new_site):
    def of(name):
        recipe, own, _ = CASES[name]
        if name == "fine-tuned":
            own = own | new_site
        usual = {"neiss-hybrid": small, "mimic3-mortality": stays, "adapt-notes": adapting, "emr-history": histories}[
            recipe
        ]
        return usual | own | ({"text.model": lm(own["text.model"])} if "text.model" in own else {})

    return of


@pytest.fixture(scope="module")
def runs(settings, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    for name, (recipe, _, _) in CASES.items():
        (chartfuse.adapt if recipe == "adapt-notes" else chartfuse.train)(recipe, settings(name), out=folder / name)

    def case(recipe, own, name, stage):
        return recipe, own | {"train.zero_stage": stage, "out": folder / f"{name}-{stage}"}

    cases = [
        case(CASES[name][0], settings(name) | {"train.cpu_offload": name == "offloaded"}, name, stage)
        for name, stage in PAIRS + DEFAULT_PAIRS
    ]
    for stage in (0, 2, 3):
        resume_from(shutil.copytree(folder / "hybrid", folder / f"resumed-{stage}"), 4)
        cases += [case("neiss-hybrid", small, "resumed", stage)]
    printed = train_on_ranks(cases, folder).stderr
    assert all(
        f"2 ranks on cpu, {engine}, fp32" in printed for engine in ("DDP", *(f"DeepSpeed ZeRO-{n}" for n in "123"))
    )
    assert printed.count("Resuming from step 4") == 3
    return folder


@pytest.mark.parametrize(("case", "stage"), PAIRS)
def test_two_ranks_end_with_the_weights_and_scores_of_one_process(runs, case, stage):
    one, two = runs / case, runs / f"{case}-{stage}"
    assert weight_gap(one, two) < 1e-5
    assert [line["loss"] for line in log(two)] == pytest.approx([line["loss"] for line in log(one)], abs=1e-5)
    norms = [[line["gradient_norm"] for line in log(run)] for run in (one, two)]
    assert norms[1] == pytest.approx(norms[0], rel=1e-3, abs=1e-6)
    scores = [json.loads((run / "metrics.json").read_text())["test"] for run in (one, two)]
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)


@pytest.mark.parametrize(("case", "stage"), DEFAULT_PAIRS)
def test_at_the_default_epsilon_two_ranks_give_the_probabilities_of_one_process(runs, case, stage):
    one, two = (pl.read_parquet(runs / run / "predictions.parquet") for run in (case, f"{case}-{stage}"))
    gap = np.abs(probabilities(one) - probabilities(two)).max()
    assert gap < (0.01 if case == "bf16" else 1e-5)


def test_at_the_default_epsilon_a_resumed_run_ends_with_the_very_same_weights(runs, settings, tmp_path):
    stopped = resume_from(shutil.copytree(runs / "default-fp32", tmp_path / "run"), 4)
    chartfuse.train("neiss-hybrid", settings("default-fp32"), out=stopped)
    assert weight_gap(stopped, runs / "default-fp32") == 0


def test_two_ranks_report_what_one_does(runs):
    one, two = (
        pl.read_csv(runs / run / "report" / "variables.csv").sort("variable") for run in ("reported", "reported-3")
    )
    assert two["rise in loss"].to_list() == pytest.approx(one["rise in loss"].to_list(), abs=2e-5)


def test_those_stays_leave_a_rank_without_notes_and_others_over_the_budget(settings):
    features = Features(chartfuse.featurize("mimic3-mortality", settings("tmag")))
    tokens, order = features.arrays.tokens, TrainingOrder(features.rows("train"), 2, seed=0)
    micros = [micro for step in range(28) for hand in deal(order.batch(step), tokens, 2, 160) for micro in hand]
    assert any(len(micro.samples) and not tokens[micro.samples].any() for micro in micros)
    assert any(micro.slices > 1 for micro in micros)


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_a_run_resumes_on_another_number_of_ranks_and_stage(runs, small, tmp_path, stage):
    assert weight_gap(runs / f"resumed-{stage}", runs / "hybrid") < 1e-5
    chartfuse.train(
        "neiss-hybrid", small, out=resume_from(shutil.copytree(runs / f"hybrid-{stage}", tmp_path / "run"), 4)
    )
    assert weight_gap(tmp_path / "run", runs / "hybrid") < 1e-5


@pytest.mark.parametrize("run", ["hybrid-0", "hybrid-2", "hybrid-3", "bf16-0", "bf16-2", "bf16-3", "tmag-3"])
def test_a_plain_process_gives_the_predictions_of_two_ranks(runs, neiss_raw, stays_raw, run):
    own = pl.read_parquet(runs / run / "predictions.parquet")
    again = chartfuse.predict(runs / run, stays_raw if run == "tmag-3" else neiss_raw)
    assert own["id"].is_unique().all()
    assert (
        np.abs(probabilities(own.select("id").join(again, "id", maintain_order="left")) - probabilities(own)).max()
        < 1e-5
    )


def test_a_checkpoint_does_not_grow_with_the_frozen_lm(runs, small, tmp_path):
    larger = tiny.save_lm(tmp_path / "lm", "llama", vocab_size=50_000)
    chartfuse.train("neiss-hybrid", small, {"text.model": larger}, out=tmp_path / "run")
    sizes = [
        sum(path.stat().st_size for path in run.glob("checkpoints/step-00000008/*.safetensors"))
        for run in (runs / "hybrid", runs / "hybrid-3", tmp_path / "run")
    ]
    trained = (runs / "hybrid" / "model" / "weights.safetensors").stat().st_size
    assert max(sizes) == min(sizes) < 4.1 * trained  # the weights, the best so far, and Adam's two moments


def test_ddp_trains_from_the_command_line(small, neiss_run, tmp_path):
    trained = launch("--multi_gpu", "-m", "chartfuse", "train", "neiss-hybrid", *as_words(small), f"out={tmp_path}/run")
    assert "2 ranks on cpu, DDP" in trained.stderr, trained.stderr
    assert weight_gap(tmp_path / "run", neiss_run) < 1e-5


def test_zero_3_predicts_every_stay_once_under_the_shipped_launch_file(stays_run, stays_raw, tmp_path):
    flags = "--config_file", SHIPPED["accelerate"] / "cpu.yaml", "--zero_stage", 3
    done = launch(*flags, "-m", "chartfuse", "predict", stays_run, stays_raw, "--out", tmp_path / "p.parquet")
    assert "2 ranks on cpu, DeepSpeed ZeRO-3" in done.stderr, done.stderr
    shared, alone = pl.read_parquet(tmp_path / "p.parquet"), chartfuse.predict(stays_run, stays_raw)
    assert shared["id"].equals(alone["id"])
    assert np.abs(probabilities(shared) - probabilities(alone)).max() < 1e-6


def test_zero_3_evaluates_as_one_process_does(stays_run, tmp_path):
    raw = chartfuse.synth("mimic3", 60, tmp_path / "raw", seed=1, note_words=10)
    words = "-m", "chartfuse", "evaluate", stays_run, raw, "--out", tmp_path / "out"
    done = launch("--use_deepspeed", "--zero_stage", 3, *words)
    assert "2 ranks on cpu, DeepSpeed ZeRO-3" in done.stderr, done.stderr
    shared, alone = json.loads((tmp_path / "out" / "metrics.json").read_text()), chartfuse.evaluate(stays_run, raw)
    assert alone["external"]["auroc"] is not None
    assert shared["external"] == pytest.approx(alone["external"], abs=1e-5)
    assert (tmp_path / "out" / "report.html").is_file()


def test_a_users_own_accelerate_and_deepspeed_files_work(small, neiss_run, tmp_path):
    own = {
        "bf16": {"enabled": "auto"},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": "auto"},
        **dict.fromkeys(("train_batch_size", "gradient_accumulation_steps", "gradient_clipping"), "auto"),
    }
    (tmp_path / "ds.json").write_text(json.dumps(own))
    section = {"deepspeed_config_file": str(tmp_path / "ds.json"), "zero3_init_flag": True}
    (tmp_path / "launch.yaml").write_text(json.dumps({"distributed_type": "DEEPSPEED", "deepspeed_config": section}))
    words = "-m", "chartfuse", "train", "neiss-hybrid", *as_words(small), f"out={tmp_path}/run"
    done = launch("--config_file", tmp_path / "launch.yaml", *words)
    assert "DeepSpeed ZeRO-3" in done.stderr, done.stderr
    assert weight_gap(tmp_path / "run", neiss_run) < 1e-5


def test_getting_one_process_for_two_is_an_error(small, tmp_path):
    done = launch("--cpu", "-m", "chartfuse", "train", "neiss-hybrid", *as_words(small), f"out={tmp_path}/run")
    assert done.returncode != 0
    assert "asked for 2 processes and started one" in done.stderr
    assert not (tmp_path / "run").exists()
