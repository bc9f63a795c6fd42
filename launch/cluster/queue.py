"""SLURM's commands. `sbatch` takes a job that can never start, which then waits for ever, so those are found here."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import PRIVATE, write_text
from chartfuse.launch.cluster.scripts import Script
from chartfuse.launch.cluster.site import limit_seconds

MAY_LIFT_LIMITS = ("qos", "reservation")
NEVER_STARTS = re.compile(r"Partition(TimeLimit|NodeLimit|Config)|(QOS|Assoc)(Max\w+PerJob|Max\w+PerNode|Min)\w*")
"""The reasons for waiting that no wait ends."""


@dataclass(frozen=True)
class Submission:
    scripts: list[Script]
    """In the order in which they run. There are none if all the work is done."""
    jobs: list[str]
    """Their ids. There are none after a dry run."""


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on this machine. Run this on a SLURM login node, or pass --dry-run.")


def check_partitions(scripts: list[Script]) -> None:
    """Refuse a job that is past the limits of each partition that it names."""
    listed = _run("scontrol", "show", "partition", "--all", "--oneliner").stdout
    partitions = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in listed.splitlines()]
    for script in scripts:
        if any(option in script.options for option in MAY_LIFT_LIMITS):
            continue  # SLURM's own verdict follows, in `queue`
        if names := script.options.get("partition"):
            asked = [partition for partition in partitions if partition.get("PartitionName") in names.split(",")]
        else:
            asked = [partition for partition in partitions if partition.get("Default") == "YES"]
        reasons = [_past_limit(script, partition) for partition in asked]
        if reasons and all(reasons):
            raise InputError(f"The job {script.path.name} could never start: {reasons[0]}. Nothing was queued.")


def queue(scripts: list[Script]) -> Submission:
    """Save and queue the scripts, each to follow the one before. Either all are queued, or none."""
    jobs: list[str] = []
    try:
        for script in scripts:
            jobs.append(_sbatch(script, after=jobs[-1] if jobs else None))
            _check_reason(script, jobs[-1])
    except BaseException:
        if jobs:
            _run("scancel", *jobs)
        raise
    return Submission(scripts, jobs)


def queued_tasks(job: str) -> set[int]:
    """The tasks of a job array that are waiting or running."""
    done = _run("squeue", "--noheader", "--array", "--format=%K", f"--jobs={job}")
    if done.returncode and "Invalid job id" not in done.stderr:  # which it says of a job that ended a while ago
        raise InputError(f"squeue failed: {done.stderr.strip()}")
    return {int(task) for task in done.stdout.split() if task.isdigit()}


def _past_limit(script: Script, partition: dict[str, str]) -> str | None:
    name = partition["PartitionName"]
    time = script.options.get("time-min", script.options["time"])
    longest = partition["MaxTime"]
    if longest != "UNLIMITED" and limit_seconds(time) > limit_seconds(longest):
        setting = "time-min" if "time-min" in script.options else script.time_setting
        return (
            f"it asks for {time}, and the partition {name} allows {longest}. "
            f"Set {setting} to that or less, or choose another partition"
        )
    nodes = int(script.options.get("nodes", "1").partition("-")[0])
    fewest = int(partition["MinNodes"])
    most = min(int(partition[key]) for key in ("MaxNodes", "TotalNodes") if partition[key].isdigit())
    if not fewest <= nodes <= most:
        return (
            f"it asks for {nodes} nodes, and the partition {name} allows {max(fewest, 1)} to {most}. "
            "Change --nodes, or choose another partition"
        )
    return None


def _sbatch(script: Script, after: str | None) -> str:
    script.path.parent.mkdir(PRIVATE, exist_ok=True)  # SLURM writes the logs here, whatever their permissions
    write_text(script.path, script.text)
    dependency = [f"--dependency={script.follows}:{after}", "--kill-on-invalid-dep=yes"] if after else []
    done = _run("sbatch", "--parsable", *dependency, str(script.path))
    if done.returncode:
        complaint = "; ".join(done.stderr.strip().splitlines())
        raise InputError(f"sbatch refused {script.path}: {complaint}. Nothing was queued.")
    return done.stdout.strip().partition(";")[0]


def _check_reason(script: Script, job: str) -> None:
    if reason := NEVER_STARTS.search(_run("squeue", "--noheader", "--format=%r", f"--jobs={job}").stdout):
        raise InputError(
            f"The job {script.path.name} could never start: SLURM says {reason[0]}. "
            "Ask for less, or choose another partition or QOS. Nothing was queued."
        )


def _run(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, check=False)
