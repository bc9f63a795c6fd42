"""A stop outside the training steps loses no work either, and the end of a run needs no LM."""

import inspect
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError, StoppedError
from chartfuse.data.features.cache import Features
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.launch.distributed.signals import STOP_FILE
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.runs.checkpoints import Checkpoint
from chartfuse.launch.training.prediction import Prediction
from chartfuse.launch.training.train import conclude_run, run_recipe
from support.runs import probabilities, steps_logged, weight_gap

SMALL_BATCHES = {"train.token_budget": 256}


class Reads:
    """Counts the LM's calls on real notes, and sends this process USR1 at one of them."""

    def __init__(self, monkeypatch):
        self.count, self.signal_at, self.counted = 0, None, lambda: True
        forward = Backbone.forward

        def counting(lm, pack):
            self.count += self.counted()
            if self.count == self.signal_at:
                os.kill(os.getpid(), signal.SIGUSR1)
            return forward(lm, pack)

        monkeypatch.setattr(Backbone, "forward", counting)

    def during(self, work, folder, pattern, signal_at=None):
        """How many calls `work` makes while `folder` holds the pattern, and whether it was stopped."""
        self.count, self.signal_at = 0, signal_at
        self.counted = lambda: any(folder.glob(pattern)) and in_a_pass()
        try:
            work()
        except StoppedError:
            return self.count, True
        return self.count, False


def in_a_pass():
    return any(frame.function == "_write_share" for frame in inspect.stack(0))


def predicted(run):
    return probabilities(pl.read_parquet(run / "predictions.parquet"))


@pytest.mark.parametrize("command", ["train", "adapt"])
def test_usr1_during_the_final_scoring_loses_no_batch(stays, adapting, tmp_path, monkeypatch, command):
    def run(name):
        recipe, settings = ("mimic3-mortality", stays) if command == "train" else ("adapt-notes", adapting)
        return lambda: getattr(chartfuse, command)(recipe, settings, SMALL_BATCHES, out=tmp_path / name)

    # Only a run that has not been stopped can take its validation outputs from its last step.
    monkeypatch.setattr(Prediction, "_validated_with", lambda *_: None)
    reads = Reads(monkeypatch)
    whole, _ = reads.during(run("whole"), tmp_path / "whole", "scoring")
    before, stopped = reads.during(run("stopped"), tmp_path / "stopped", "scoring", signal_at=whole * 2 // 3)
    after, _ = reads.during(run("stopped"), tmp_path / "stopped", "scoring")
    assert (stopped, before + after) == (True, whole)
    assert 0 < after < whole / 2
    scores = [json.loads((tmp_path / name / "metrics.json").read_text())["test"] for name in ("whole", "stopped")]
    assert scores[1] == pytest.approx(scores[0], rel=1e-6)
    assert not (tmp_path / "stopped" / "scoring").exists()


def test_a_frozen_lms_read_resumes_after_a_stop_and_after_a_cut_file(stays, tmp_path, monkeypatch):
    def run(name):
        frozen = {"lora.rank": 0, "cache": tmp_path / f"{name}.cache", "train.token_budget": 1024}
        return lambda: chartfuse.train(
            "mimic3-mortality", stays, frozen, "split.test=0", "train.batch_size=64", out=tmp_path / name
        )

    reads = Reads(monkeypatch)
    run("whole")()
    _, stopped = reads.during(run("stopped"), tmp_path, "stopped.cache/*-vectors-*", signal_at=3)
    (first,) = tmp_path.glob("stopped.cache/*-vectors-*/part-*")
    assert (stopped, steps_logged(tmp_path / "stopped")) == (True, 0)
    reads.during(run("stopped"), tmp_path, "stopped.cache/*-vectors-*")
    (second,) = set(first.parent.iterdir()) - {first}
    early, late = (np.load(part / "rows.npy") for part in (first, second))
    assert len({*early, *late}) == len(early) + len(late)
    assert weight_gap(tmp_path / "stopped", tmp_path / "whole") < 1e-5

    os.truncate(first / "values.npy", 200)
    shutil.rmtree(tmp_path / "stopped")
    run("stopped")()
    assert weight_gap(tmp_path / "stopped", tmp_path / "whole") < 1e-5


def test_with_the_lm_frozen_no_chunk_is_read_twice_from_the_first_step_to_the_report(stays, tmp_path, monkeypatch):
    settings = stays | {"lora.rank": 0, "train.batch_size": 64, "report.enabled": True, "cache": tmp_path / "cache"}
    read = []
    forward = Backbone.forward

    def counting(lm, pack):
        if any((tmp_path / "cache").glob("*-vectors-*")):
            read.append(len(pack.path_starts))
        return forward(lm, pack)

    monkeypatch.setattr(Backbone, "forward", counting)
    chartfuse.train("mimic3-mortality", settings, out=tmp_path / "run")
    assert 0 < sum(read) <= len(Features(chartfuse.featurize("mimic3-mortality", settings)).arrays.chunks)


def test_a_stop_file_saves_and_stops(small, neiss_run, tmp_path, monkeypatch):
    monkeypatch.setenv(STOP_FILE, str(tmp_path / "stop"))
    (tmp_path / "stop").touch()
    with pytest.raises(StoppedError, match="at step 1"):
        chartfuse.train("neiss-hybrid", small, out=tmp_path / "run")
    (tmp_path / "stop").unlink()
    chartfuse.train("neiss-hybrid", small, out=tmp_path / "run")
    assert weight_gap(tmp_path / "run", neiss_run) == 0


def test_the_blend_and_the_report_wait_for_a_process_without_the_lm(stays, tmp_path, monkeypatch):
    settings = stays | {"model.blend": 0.5, "report.enabled": True, "train.max_steps": 2}
    whole = chartfuse.train("mimic3-mortality", settings, out=tmp_path / "whole")
    recipe = load_recipe("mimic3-mortality", [settings, {"out": (run := tmp_path / "run")}])
    with pytest.raises(InputError, match="has not been trained"):
        conclude_run(recipe)
    with monkeypatch.context() as patch:
        patch.setattr("chartfuse.fusion.classical.baseline.Baseline.fit", None)
        run_recipe(recipe, conclude=False)
    assert not any((run / name).exists() for name in ("model", "report.html", "metrics.json"))
    monkeypatch.setattr(Backbone, "__init__", None)
    assert conclude_run(recipe) == whole
    assert np.array_equal(predicted(run), predicted(tmp_path / "whole"))
    assert (run / "report" / "variables.csv").read_text() == (tmp_path / "whole/report/variables.csv").read_text()


def test_more_steps_replace_a_scoring_that_was_not_concluded(small, tmp_path):
    run_recipe(load_recipe("neiss-hybrid", [small, {"out": tmp_path, "train.max_steps": 2}]), conclude=False)
    assert chartfuse.train("neiss-hybrid", small, out=tmp_path)["training"]["steps"] == 8
    own = pl.read_parquet(tmp_path / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(tmp_path, small["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads Linux's list of mapped files")
def test_a_loaded_checkpoint_does_not_need_its_files(neiss_run, tmp_path):
    folder = shutil.copytree(next(neiss_run.glob("checkpoints/step-*")), tmp_path / "checkpoint")
    loaded = Checkpoint.load(folder)
    assert loaded.best
    assert str(folder) not in Path("/proc/self/maps").read_text()
