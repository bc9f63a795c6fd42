"""Batch scripts, rendered from the templates."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

from chartfuse.data.base.errors import InputError
from chartfuse.launch.cluster.site import Site, limit_seconds

CPUS_PER_RANK = 4


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    options: dict[str, str]
    """What it asks sbatch for."""
    time_setting: str
    """Where its time limit is set."""
    follows: Literal["afterok", "aftercorr"] = "afterok"
    """It waits for all of the job before it or, in an array, for the task with its own number."""


def ranks_script(path: Path, site: Site, words: Sequence[object], array: str | None = None) -> Script:
    gpus = ":".join(filter(None, [site.gpu_type, str(site.gpus_per_node)])) if site.gpus_per_node else None
    asked = {
        "nodes": site.nodes,
        "gpus-per-node": gpus,
        "partition": site.partition,
        "time": site.time,
        "signal": f"B:USR1@{min(site.save_seconds, limit_seconds(site.time) // 4)}",
        "array": array,
        **site.sbatch,
    }
    options = _options(path, site, asked)
    setup = [*site.setup, f"CHARTFUSE_JOB_FOLDER={shlex.quote(str(path.parent))}"]
    return Script(path, _render("ranks", options, site, setup, words), options, "--time")


def cpu_script(path: Path, site: Site, words: Sequence[object], array: str | None = None) -> Script:
    """One process without a GPU, for the work that GPUs should not wait for."""
    asked = {
        "job-name": f"chartfuse-{path.stem}",
        "partition": site.feature_partition or site.partition,
        "time": site.feature_time or site.time,
        "array": array,
    }
    options = _options(path, site, asked)
    text = _render("features", options, site, site.setup, words)
    time_setting = "the site file's feature_time" if site.feature_time or site.feature_partition else "--time"
    return Script(path, text, options, time_setting, "aftercorr" if array else "afterok")


def _options(path: Path, site: Site, asked: Mapping[str, object]) -> dict[str, str]:
    log = str(path.with_suffix("")).replace("%", "%%") + ("-%A_%a.log" if asked["array"] else "-%j.log")
    if "\\" in log:
        raise InputError(f"SLURM cannot keep a job's log in {path.parent}: a backslash is in the path. Choose another.")
    options = {
        "account": site.account,
        "cpus-per-task": site.cpus_per_node or CPUS_PER_RANK * max(site.gpus_per_node, 1),
        "mem": site.memory,
        "chdir": Path.cwd(),
        "output": log,
        **asked,
    }
    return {name: str(value) for name, value in options.items() if value is not None}


def _render(template: str, options: dict[str, str], site: Site, setup: list[str], words: Sequence[object]) -> str:
    lines = (files("chartfuse") / "slurm" / f"{template}.sbatch").read_text(encoding="utf-8").splitlines()
    head = next(number for number, line in enumerate(lines) if not line.startswith(("#!", "#SBATCH")))
    rendered = [
        *(line for line in lines[:head] if line.removeprefix("#SBATCH --").partition("=")[0] not in options),
        *(_directive(name, value) for name, value in options.items()),
        "",
        *setup,
        f"CHARTFUSE_PYTHON={shlex.quote(site.python or sys.executable)}",
        "export HF_HUB_OFFLINE=1  # the LM was fetched before the job was queued",
        f"set -- {shlex.join(map(str, words))}",
        *lines[lines.index("") :],
    ]
    return "\n".join(rendered) + "\n"


def _directive(name: str, value: str) -> str:
    """sbatch, not a shell, reads these lines: only quotes and backslashes mean anything in a value."""
    if not re.fullmatch(r"[a-z-]+", name) or re.search(r"[\r\n]", value):
        raise InputError(f"{name!r}: {value!r} cannot be an sbatch option: write its long name, and one line.")
    plain = re.fullmatch(r"[\w@%:,./+-]*", value)
    quoted = value if plain else '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH --{name}={quoted}" if value else f"#SBATCH --{name}"
