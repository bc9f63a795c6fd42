"""Starting commands as users do, and reading what a run left."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
from safetensors.torch import load_file

BIN = Path(sys.executable).parent
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}
# Adam magnifies the rounding of gradients that are almost zero; a large epsilon keeps layouts comparable.
COMPARABLE = {"train.adam_epsilon": 1e-3, "train.precision": "fp32"}


def command(*words, environment=None, **options):
    words = [str(word) for word in words]
    return subprocess.run(
        words, env=ENVIRONMENT | (environment or {}), capture_output=True, text=True, timeout=900, **options
    )


def start(*words, **options):
    words = [str(word) for word in words]
    return subprocess.Popen(words, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, **options)


def launcher(processes=2):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "accelerate", "launch", "--num_processes", processes, "--main_process_port", probe.getsockname()[1]


def launch(*words):
    return command(*launcher(), *words)


def wait_until(condition, seconds=300, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)


def steps_logged(run):
    return (run / "log.jsonl").read_text().count("\n") if (run / "log.jsonl").exists() else 0


def train_on_ranks(cases, folder, ranks=2, environment=None):
    """Many trainings in one launch, because a launch takes far longer than a tiny training."""
    (folder / "cases.json").write_text(json.dumps(cases, default=str))
    words = "--use_deepspeed", Path(__file__).with_name("train_cases.py"), folder / "cases.json"
    done = command(*launcher(ranks), *words, environment=environment)
    assert done.returncode == 0, done.stderr[done.stderr.rfind("CASE") :]
    return done


def resume_from(run, step):
    """Make a finished run look as if it had been killed after saving `step`."""
    for path in (
        *run.glob("model"),
        *run.glob("adapter"),
        *(path for path in run.glob("checkpoints/step-*") if int(path.name[5:]) > step),
    ):
        shutil.rmtree(path)
    (run / "metrics.json").unlink()
    return run


def as_words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def weights(run):
    return load_file(next(run.glob("[ma]*/*.safetensors")))


def weight_gap(run, other):
    ours, theirs = weights(run), weights(other)
    assert ours.keys() == theirs.keys()
    return max(float((ours[name] - theirs[name]).abs().max()) for name in ours if ours[name].numel())


def probabilities(predictions):
    return predictions.select(pl.col("^(p_.*|probability)$")).to_numpy()


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def checksums(folder):
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*") if path.is_file()}
