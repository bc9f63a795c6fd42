import json
import os
import re
import shlex
import time

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.launch.cluster.site import limit_seconds
from support.cluster import can_start, running_cluster
from support.cuda_branch import NAME, ON_RANKS
from support.manual import ROOT
from support.runs import as_words, log, steps_logged, wait_until, weight_gap

AWKWARD = 'a "b" it\'s $HOME 5%j #1'
AS_GPUS = f"export PYTHONPATH={shlex.quote(ON_RANKS['PYTHONPATH'])}"
LONG = {"train.max_steps": 60, "train.batch_size": 4, "model.members": 1, "train.patience": 99}


@pytest.fixture(scope="module")
def cluster():
    if not can_start():
        (pytest.fail if os.environ.get("CHARTFUSE_TEST_SYSTEM") else pytest.skip)("it needs root, slurm-wlm and munge")
    with running_cluster() as running:
        yield running


def job_logs(folder):
    return "".join(path.read_text() for path in sorted((folder / "slurm").glob("*.log")))


@pytest.mark.slow
def test_a_two_node_job_that_is_signalled_and_requeued_ends_with_the_same_weights(cluster, stays, tmp_path):
    """The cluster has no network, and its ranks take the CUDA branch. No signal can reach them, as under cgroups."""
    blended = LONG | {"model.blend": 0.5, "report.enabled": True, "train.compile": False}
    chartfuse.train("mimic3-mortality", stays, blended, out=tmp_path / "whole")
    run = tmp_path / AWKWARD
    settings = as_words(stays | blended | {"out": run, "cache": tmp_path / "cache", "train.zero_stage": 3})
    flags = "--nodes", 2, "--gpus-per-node", 0, "--setup", "srun echo set up on $SLURMD_NODENAME"
    flags += "--setup", AS_GPUS, "--setup", "scancel() { :; }"
    _, job, last = re.findall(
        r"job (\d+)", cluster.run("chartfuse", "submit", *flags, "train", "mimic3-mortality", *settings)
    )
    wait_until(lambda: steps_logged(run) > 2 or job not in cluster.queue())
    cluster.run("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: cluster.queue().get(job) in ("PENDING", None), pause=0.5)
    assert f"Saved and stopped at step {(stopped := steps_logged(run))}." in job_logs(run)
    time.sleep(3)  # SLURM would wait minutes: a node refuses a job that restarts in the second in which it ended
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")
    cluster.drain()
    assert all(line in job_logs(run) for line in ("set up on alpha", "ZeRO-3", f"Resuming from step {stopped}."))
    assert weight_gap(run, tmp_path / "whole") < 1e-5
    assert NAME in (run / "report.html").read_text()
    on_devices, on_cpu = ((run / "slurm" / name).read_text() for name in (f"train-{job}.log", f"conclude-{last}.log"))
    assert ("Fitting the linear model" in on_devices, "Fitting the linear model" in on_cpu) == (False, True)


@pytest.mark.slow
def test_a_submitted_check_rehearses_on_the_nodes_and_leaves_only_its_logs(cluster, small, tmp_path):
    settings = as_words(small | {"out": tmp_path, "train.precision": "bf16", "train.compile": False})
    flags = "--nodes", 2, "--gpus-per-node", 0, "--setup", AS_GPUS
    cluster.run("chartfuse", "submit", *flags, "check", "neiss-hybrid", *settings)
    cluster.drain()
    assert all(words in job_logs(tmp_path) for words in (f"2 x {NAME}", "with fused", "The check passed."))
    assert list(tmp_path.iterdir()) == [tmp_path / "slurm"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "message"),
    [
        ("partition: short", "asks for 4:00:00, and the partition short allows 01:00:00"),
        ("{partition: short, time: 30, nodes: 2}", "asks for 2 nodes, and the partition short allows 1 to 1"),
        ("feature_partition: short", "Set the site file's feature_time"),
        ("{partition: short, feature_partition: all, sbatch: {time-min: 90}}", "Set time-min to that or less"),
        ("sbatch: {constraint: h100}", "sbatch refused"),
    ],
)
def test_a_job_that_could_never_start_is_refused_and_nothing_is_queued(cluster, small, tmp_path, site, message):
    (tmp_path / "site.yaml").write_text(site)
    settings = as_words(small | {"out": tmp_path / "run", "cache": tmp_path / "cache"})
    flags = "--site", tmp_path / "site.yaml", "--gpus-per-node", 0
    status, _, err = cluster.attempt("chartfuse", "submit", *flags, "train", "neiss-hybrid", *settings)
    assert (status, message in err) == (1, True), err
    assert set(cluster.queue().values()) <= {"COMPLETING"}


@pytest.mark.slow
def test_under_a_qos_slurm_itself_says_that_a_job_could_never_start(cluster, small, tmp_path):
    chartfuse.featurize("neiss-hybrid", small)
    (tmp_path / "site.yaml").write_text("{partition: short, feature_partition: all, sbatch: {qos: normal}}")
    flags = "--site", tmp_path / "site.yaml", "--gpus-per-node", 0
    settings = as_words(small | {"out": tmp_path / "run"})
    status, _, err = cluster.attempt("chartfuse", "submit", *flags, "train", "neiss-hybrid", *settings)
    assert (status, "SLURM says Partition" in err) == (1, True), err
    assert set(cluster.queue().values()) <= {"COMPLETING"}


@pytest.mark.slow
def test_a_sweep_over_two_nodes_finishes_though_a_task_is_killed(cluster, small, tmp_path):
    (plan := tmp_path / "plan.yaml").write_text(
        "recipe: neiss-hybrid\ngrid: {model.fusion: [hybrid, late], seed: [0, 1]}"
    )
    settings = as_words(small | LONG | {"out": (out := tmp_path / "sweep"), "train.checkpoint_steps": 2})
    sweep = "chartfuse", "sweep", plan, *settings, "--slurm", "--gpus-per-node", 0
    array = re.findall(r"job (\d+)", cluster.run(*sweep))[-2]
    assert "Queued" not in cluster.run(*sweep)
    wait_until(lambda: steps_logged(out / "trial-001") > 4)
    cluster.run("scancel", "--full", "--signal=KILL", f"{array}_1")
    cluster.drain()
    assert pl.read_csv(out / "results.csv")["state"].to_list() == ["finished", "unfinished", "finished", "finished"]
    others = log(out / "trial-000")

    cluster.run(*sweep, "--nodes", 2)
    cluster.drain()
    assert pl.read_csv(out / "results.csv")["state"].to_list() == ["finished"] * 4, job_logs(out)
    assert (job_logs(out).count("Resuming from step"), job_logs(out).count("2 ranks on cpu")) == (1, 1)
    assert log(out / "trial-000") == others
    chartfuse.train("neiss-hybrid", small, LONG, seed=1, out=tmp_path / "whole")
    assert weight_gap(out / "trial-001", tmp_path / "whole") < 1e-5


@pytest.mark.slow
@pytest.mark.long
def test_folds_run_side_by_side_and_end_as_in_one_process(cluster, small, tmp_path):
    folded = small | {"split.folds": 2, "lora.rank": 0, "model.blend": 0.5, "train.max_steps": 12}
    run = tmp_path / "run"
    settings = as_words(folded | {"out": run, "cache": tmp_path / "cache"})
    cluster.run("chartfuse", "submit", "--gpus-per-node", 0, "train", "neiss-hybrid", *settings)
    cluster.drain()
    assert (run / "metrics.json").is_file(), job_logs(run)
    alone = chartfuse.train("neiss-hybrid", folded, out=tmp_path / "whole")
    assert json.loads((run / "metrics.json").read_text())["test"] == pytest.approx(alone["test"], abs=1e-4)
    assert weight_gap(run, tmp_path / "whole") < 1e-4


@pytest.mark.slow
@pytest.mark.long
def test_the_template_works_by_hand_for_adapt(cluster, adapting, adapter_run, tmp_path):
    words = "adapt", "adapt-notes", *as_words(adapting), f"out={tmp_path}/run"
    cluster.run("sbatch", "--wait", "--nodes=2", f"--output={tmp_path}/log", ROOT / "slurm" / "ranks.sbatch", *words)
    assert weight_gap(tmp_path / "run", adapter_run) < 1e-5


def test_a_dry_run_shows_the_site_file_under_the_flags_and_writes_nothing(small, tmp_path):
    (site := tmp_path / "site.yaml").write_text(
        "partition: gpu\nnodes: 8\ntime: 10\nfeature_partition: cpu\nsbatch: {qos: x}"
    )
    settings = small | {"out": tmp_path / AWKWARD, "cache": tmp_path / "cache"}
    dry = chartfuse.submit("train", "neiss-hybrid", settings, site=site, nodes=2, gpus_per_node=4, dry_run=True)
    features, ranks, conclusion = (script.text.splitlines() for script in dry.scripts)
    wanted = {"partition=gpu", "nodes=2", "gpus-per-node=4", "cpus-per-task=16", "signal=B:USR1@150", "qos=x"}
    assert {f"#SBATCH --{option}" for option in wanted} < set(ranks)
    for cpu_job in (features, conclusion):
        assert "#SBATCH --partition=cpu" in cpu_job
        assert not any("gpus" in line for line in cpu_job)
    assert shlex.split(next(line for line in ranks if line.startswith("set --")))[3].startswith(str(tmp_path / AWKWARD))
    assert list(tmp_path.iterdir()) == [site]


@pytest.mark.parametrize(
    ("change", "resources", "message"),
    [
        ({"text.model": "./absent"}, {}, "is not a folder"),
        ({"task.name": "mortality"}, {}, "no samples to train on"),
        ({}, {"time": "4h"}, "write a time limit as SLURM does"),
        ({}, {"partition": "a\nrm x"}, "cannot be an sbatch option"),
    ],
)
def test_mistakes_are_found_before_queueing(small, tmp_path, change, resources, message):
    with pytest.raises(InputError, match=message):
        chartfuse.submit("train", "neiss-hybrid", small, change, {"out": tmp_path}, dry_run=True, **resources)


def test_time_limits_are_read_as_slurm_reads_them():
    assert list(map(limit_seconds, ["90", "30:15", "2:00:00", "1-2", "1-0:30"])) == [5400, 1815, 7200, 93600, 88200]
