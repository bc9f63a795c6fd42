"""Signals, kills, full disks and second jobs cost a run nothing but time."""

import json
import os
import random
import resource
import shutil
import signal
import time

import psutil
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.launch.runs import lock
from support import tiny
from support.runs import as_words, launcher, log, resume_from, start, steps_logged, wait_until, weight_gap

LONG = {"train.max_steps": 120, "train.batch_size": 4, "train.patience": 99, "model.members": 1}


@pytest.fixture(scope="module")
def uninterrupted(small, tmp_path_factory):
    chartfuse.train("neiss-hybrid", small, LONG, out=(out := tmp_path_factory.mktemp("whole")))
    return out


@pytest.fixture
def halfway(small, tmp_path):
    chartfuse.train("neiss-hybrid", small, "train.checkpoint_steps=4", out=tmp_path / "run")
    return resume_from(tmp_path / "run", 4)


def words(small, out, *others):
    return "train", "neiss-hybrid", *as_words(small | LONG), f"out={out}", *others


def checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


@pytest.mark.slow
def test_ctrl_c_and_term_save_and_stop(small, uninterrupted, tmp_path):
    for number in (signal.SIGINT, signal.SIGTERM):
        before, job = steps_logged(tmp_path), start("chartfuse", *words(small, tmp_path))
        wait_until(lambda before=before: steps_logged(tmp_path) > before + 2)
        job.send_signal(number)
        job.send_signal(number)
        printed = job.communicate()[1]
        assert (job.returncode, "Traceback" in printed) == (os.EX_TEMPFAIL, False)
        assert f"Saved and stopped at step {steps_logged(tmp_path)}." in printed
    chartfuse.train("neiss-hybrid", small, LONG, out=tmp_path)
    assert weight_gap(tmp_path, uninterrupted) < 1e-5


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_both_together(small, uninterrupted, tmp_path):
    job = start(*launcher(), "--use_deepspeed", "-m", "chartfuse", *words(small, tmp_path))
    wait_until(lambda: steps_logged(tmp_path) > 2)
    second = next(rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1")
    second.send_signal(signal.SIGUSR1)
    assert "Saved and stopped" in job.communicate()[1]
    stopped_at = steps_logged(tmp_path)
    assert checkpoints(tmp_path) == [f"step-{stopped_at:08}"]
    chartfuse.train("neiss-hybrid", small, LONG, out=tmp_path)
    # Two ranks round differently, which a hundred further steps magnify.
    ours, theirs = ([line["loss"] for line in log(run)] for run in (tmp_path, uninterrupted))
    assert ours[: stopped_at + 10] == pytest.approx(theirs[: stopped_at + 10], abs=1e-5)
    assert ours == pytest.approx(theirs, abs=0.05)


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_and_during_a_save_ends_with_the_same_weights(small, uninterrupted, tmp_path):
    chance = random.Random(0)
    for during_a_save in (False, True, False):
        before, job = steps_logged(tmp_path), start("chartfuse", *words(small, tmp_path, "train.checkpoint_steps=2"))
        wait_until(lambda before=before: steps_logged(tmp_path) > before + 3)
        time.sleep(chance.uniform(0, 0.3))
        while during_a_save:
            wait_until(lambda: any(tmp_path.glob("checkpoints/.*.partial")), pause=0)
            job.send_signal(signal.SIGSTOP)
            wait_until(lambda job=job: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED, pause=0)
            if during_a_save := not any(tmp_path.glob("checkpoints/.*.partial/new")):
                job.send_signal(signal.SIGCONT)
        job.kill()
        job.communicate()
        assert job.returncode == -signal.SIGKILL
    chartfuse.train("neiss-hybrid", small, LONG, out=tmp_path)
    assert weight_gap(tmp_path, uninterrupted) < 1e-5
    assert [line["step"] for line in log(tmp_path)] == list(range(1, 121))


def test_two_jobs_cannot_write_one_folder(small, halfway):
    other = lock.Claim(halfway)
    other.take()
    with pytest.raises(InputError, match=rf"Another job \(process {os.getpid()} on .*\) is writing"):
        chartfuse.train("neiss-hybrid", small, out=halfway)
    other.release()
    assert chartfuse.train("neiss-hybrid", small, out=halfway)["training"]["steps"] == 8


def test_the_claim_of_a_job_that_died_on_another_node_is_taken_over(small, halfway, monkeypatch):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.1)
    (halfway / ".claim-000001").write_text(json.dumps({"host": "elsewhere", "processes": 1, "pid": 1, "job": None}))
    chartfuse.train("neiss-hybrid", small, out=halfway)
    assert not list(halfway.glob(".claim*"))


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(small, neiss_run, tmp_path, capsys):
    chartfuse.train("neiss-hybrid", small, "train.checkpoint_steps=2", out=tmp_path)
    assert checkpoints(tmp_path) == ["step-00000006", "step-00000008"]
    damaged = resume_from(tmp_path, 8) / "checkpoints" / "step-00000008" / "moments.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"x")
    chartfuse.train("neiss-hybrid", small, out=tmp_path)
    assert "step-00000008 is damaged; falling back" in capsys.readouterr().err
    assert weight_gap(tmp_path, neiss_run) == 0


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint(small, neiss_run, halfway, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            chartfuse.train("neiss-hybrid", small, out=halfway)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints(halfway) == ["step-00000004"]
    chartfuse.train("neiss-hybrid", small, out=halfway)
    assert weight_gap(halfway, neiss_run) == 0


def test_a_loss_that_is_not_finite_stops_the_run_before_it_saves(small, tmp_path):
    wild = {"lr": 1e30, "checkpoint_steps": 1, "clip": 0, "warmup": 0.5}
    with pytest.raises(InputError, match=r"Lower train\.lr"):
        chartfuse.train("neiss-hybrid", small, train=wild, out=tmp_path)
    assert checkpoints(tmp_path) == ["step-00000001"]


def test_the_clock_saves_too(small, tmp_path):
    chartfuse.train("neiss-hybrid", small, "train.checkpoint_minutes=1e-9", out=tmp_path)
    assert checkpoints(tmp_path) == ["step-00000007", "step-00000008"]


def test_more_steps_are_allowed_and_fewer_or_another_store_or_lm_are_not(
    small, stays, neiss_run, neiss_cases, tmp_path
):
    run = shutil.copytree(neiss_run, tmp_path / "run")
    neiss_cases[1:].write_csv(tmp_path / "cases.csv")
    chartfuse.prepare("neiss", tmp_path / "cases.csv", tmp_path / "store")
    for change, message in [
        ({"train.max_steps": 5}, "may grow, but not shrink"),
        ({"store": tmp_path / "store"}, "the contents of store have changed"),
        ({"text.model": tiny.save_lm(tmp_path / "lm", "llama", seed=1)}, "the contents of text.model have changed"),
    ]:
        with pytest.raises(InputError, match=message):
            chartfuse.train("neiss-hybrid", small, change, out=run)
    assert chartfuse.train("neiss-hybrid", small, "train.max_steps=10", out=run)["training"]["steps"] == 10
    assert log(run)[:8] == log(neiss_run)
