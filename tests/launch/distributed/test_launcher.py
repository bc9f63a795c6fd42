import json

import pytest
from accelerate.commands.config.config_args import load_config_from_file

import chartfuse
from chartfuse import InputError
from chartfuse.launch.distributed.deepspeed_config import DeepSpeedRequest
from chartfuse.launch.recipe import SHIPPED
from chartfuse.launch.settings import TrainSettings


@pytest.mark.parametrize(
    ("asked", "setting"),
    [
        ({"zero_optimization": {"stage": 3}}, "train.zero_stage=2"),
        ({"gradient_clipping": 5}, "train.clip=1"),
        ({"gradient_clipping": "high"}, "must be a number"),
        ({"train_batch_size": 128}, "train.batch_size=32"),
        ({"train_micro_batch_size_per_gpu": 4}, "train.batch_size=32"),
        ({"gradient_accumulation_steps": 4}, "train.batch_size=32"),
        ({"fp16": {"enabled": True}}, "train.precision"),
        ({"bf16": {"enabled": True}}, "train.precision=fp32"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 1e-5}}}, "train.lr"),
        ({"zero_optimization": {"offload_param": {"device": "nvme"}}}, "train.cpu_offload"),
    ],
)
def test_a_deepspeed_file_at_odds_with_the_recipe_is_an_error_that_names_both(tmp_path, monkeypatch, asked, setting):
    (file := tmp_path / "ds.json").write_text(json.dumps(asked))
    monkeypatch.setenv("ACCELERATE_DEEPSPEED_CONFIG_FILE", str(file))
    with pytest.raises(InputError, match=f"{file} sets {next(iter(asked))}.*{setting}"):
        DeepSpeedRequest(TrainSettings(zero_stage=2, precision="fp32"), ranks=2).config(trains=True)


def test_the_launchers_own_flags_count_too(monkeypatch):
    monkeypatch.setenv("ACCELERATE_DEEPSPEED_ZERO_STAGE", "1")
    assert DeepSpeedRequest(TrainSettings(), 2).config(trains=True)["zero_optimization"]["stage"] == 1
    with pytest.raises(
        InputError, match=r"`accelerate launch` sets zero_optimization.stage to 1, but train.zero_stage=2"
    ):
        DeepSpeedRequest(TrainSettings(zero_stage=2), 2).config(trains=True)


def test_accelerate_reads_the_shipped_files():
    kinds = {path.stem: load_config_from_file(str(path)).distributed_type for path in SHIPPED["accelerate"].iterdir()}
    assert kinds == {"one-gpu": "NO", "gpus": "DEEPSPEED", "nodes": "DEEPSPEED", "cpu": "DEEPSPEED"}


@pytest.mark.slow
def test_trackers_get_the_losses(small, tmp_path, monkeypatch):
    import mlflow
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (offline | {"MLFLOW_ALLOW_FILE_STORE": "true"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlflow").as_uri())
    chartfuse.train("neiss-hybrid", small, "train.trackers=[tensorboard, mlflow, wandb]", out=(run := tmp_path / "run"))
    losses = pytest.approx([json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()])
    assert [event.value for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")] == losses
    (tracked,) = mlflow.search_runs(experiment_names=["chartfuse"], output_format="list")
    assert [one.value for one in mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "loss")] == losses
    assert b"validation.top1" in next(run.glob("wandb/offline-run-*/*.wandb")).read_bytes()
