"""Batch scripts, rendered from the templates, and the two SLURM commands that take and list them."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from chartfuse.data.errors import InputError
from chartfuse.data.outputs import PRIVATE, write_text
from chartfuse.launch.cluster.site import Site, limit_seconds

CPUS_PER_RANK = 4


@dataclass(frozen=True)
class Script:
    path: Path
    text: str

    def submit(self, after: str | None = None) -> str:
        """Save and queue the script, to start once the job `after` has ended well. Returns its job's id."""
        require_slurm()
        self.path.parent.mkdir(PRIVATE, exist_ok=True)  # SLURM writes the logs here, whatever their permissions
        write_text(self.path, self.text)
        dependency = [f"--dependency=afterok:{after}", "--kill-on-invalid-dep=yes"] if after else []
        done = _run("sbatch", "--parsable", *dependency, str(self.path))
        if done.returncode:
            raise InputError(f"sbatch refused {self.path}: {'; '.join(done.stderr.strip().splitlines())}")
        return done.stdout.strip().partition(";")[0]


def ranks_script(path: Path, site: Site, words: Sequence[object], array: str | None = None) -> Script:
    gpus = ":".join(filter(None, [site.gpu_type, str(site.gpus_per_node)])) if site.gpus_per_node else None
    options: dict[str, object] = {
        "nodes": site.nodes,
        "gpus-per-node": gpus,
        "partition": site.partition,
        "time": site.time,
        "signal": f"B:USR1@{min(site.save_seconds, limit_seconds(site.time) // 4)}",
        "array": array,
    }
    return _render("ranks", path, site, {**options, **site.sbatch}, words)


def features_script(path: Path, site: Site, words: Sequence[object]) -> Script:
    options = {"partition": site.feature_partition or site.partition, "time": site.feature_time or site.time}
    return _render("features", path, site, dict(options), words)


def queued_tasks(job: str) -> set[int]:
    """The tasks of a job array that are waiting or running."""
    done = _run("squeue", "--noheader", "--array", "--format=%K", f"--jobs={job}")
    if done.returncode and "Invalid job id" not in done.stderr:  # which it says of a job that ended a while ago
        raise InputError(f"squeue failed: {done.stderr.strip()}")
    return {int(task) for task in done.stdout.split() if task.isdigit()}


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on this machine. Run this on a SLURM login node, or pass --dry-run.")


def _render(template: str, path: Path, site: Site, own: dict[str, object], words: Sequence[object]) -> Script:
    lines = (files("chartfuse") / "slurm" / f"{template}.sbatch").read_text(encoding="utf-8").splitlines()
    head = next(number for number, line in enumerate(lines) if not line.startswith(("#!", "#SBATCH")))
    log = str(path.with_suffix("")).replace("%", "%%") + ("-%A_%a.log" if own.get("array") else "-%j.log")
    if "\\" in log:
        raise InputError(f"SLURM cannot keep a job's log in {path.parent}: a backslash is in the path. Choose another.")
    options = {
        "account": site.account,
        "cpus-per-task": site.cpus_per_node or CPUS_PER_RANK * max(site.gpus_per_node, 1),
        "mem": site.memory,
        "chdir": Path.cwd(),
        "output": log,
        **own,
    }
    rendered = [
        *(line for line in lines[:head] if line.removeprefix("#SBATCH --").partition("=")[0] not in options),
        *(_directive(name, str(value)) for name, value in options.items() if value is not None),
        "",
        *site.setup,
        f"CHARTFUSE_PYTHON={shlex.quote(site.python or sys.executable)}",
        "export HF_HUB_OFFLINE=1  # the LM was fetched before the job was queued",
        f"set -- {shlex.join(map(str, words))}",
        *lines[lines.index("") :],
    ]
    return Script(path, "\n".join(rendered) + "\n")


def _directive(name: str, value: str) -> str:
    """sbatch, not a shell, reads these lines: only quotes and backslashes mean anything in a value."""
    if not re.fullmatch(r"[a-z-]+", name) or re.search(r"[\r\n]", value):
        raise InputError(f"{name!r}: {value!r} cannot be an sbatch option: write its long name, and one line.")
    plain = re.fullmatch(r"[\w@%:,./+-]*", value)
    quoted = value if plain else '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH --{name}={quoted}" if value else f"#SBATCH --{name}"


def _run(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, check=False)
