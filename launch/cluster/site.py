"""What a job asks of the cluster: a site file's settings, then the command's flags."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from chartfuse.data.base.documents import Settings, Several, read_yaml
from chartfuse.data.base.errors import InputError

SITE_VARIABLE = "CHARTFUSE_SITE"


def limit_seconds(limit: str) -> int:
    """SLURM reads a bare number as minutes, and so `30:00`; after days, the first number is hours."""
    if not (match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", limit)):
        raise ValueError("write a time limit as SLURM does, such as 90, 4:00:00 or 2-00:00:00")
    numbers = [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(numbers) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(number * unit for number, unit in zip(numbers, units, strict=False))


def _limit(limit: str) -> str:
    if limit_seconds(limit) < 180:
        raise ValueError("a job needs at least 3 minutes to start, save and requeue")
    return limit


Limit = Annotated[str, AfterValidator(_limit)]


class Site(Settings):
    nodes: int = Field(default=1, ge=1)
    """Nodes for a job, or for each trial of a sweep."""
    gpus_per_node: int = Field(default=1, ge=0)
    """One rank runs on each. With 0, each node runs one CPU rank."""
    gpu_type: str | None = None
    """The GPUs' type, where the cluster names them."""
    cpus_per_node: int | None = Field(default=None, ge=1)
    """By default, 4 for each rank."""
    memory: str | None = None
    """Of each node, such as 200G."""
    time: Limit = "4:00:00"
    """The time limit. Near it, the job saves and requeues itself."""
    save_seconds: int = Field(default=300, ge=10)
    """How long before the limit it starts to save. At most a quarter of the limit is used."""
    partition: str | None = None
    """For the training job."""
    account: str | None = None
    """For all of the jobs."""
    feature_partition: str | None = None
    """For the CPU jobs, which build the features, and write the model and the report. By default, `partition`."""
    feature_time: Limit | None = None
    """Those jobs' time limit. By default, `time`."""
    setup: Several[str] = []  # noqa: RUF012
    """Shell lines that run first in all of the jobs, such as `module load cuda`."""
    sbatch: dict[str, str] = {}  # noqa: RUF012
    """More options for the training job, such as `{qos: high, constraint: a100}`."""
    python: str | None = None
    """The Python with chartfuse, on the compute nodes. By default, the one that submits."""


def load_site(file: str | os.PathLike[str] | None = None, **flags: object) -> Site:
    file = file or os.environ.get(SITE_VARIABLE)
    if file and not Path(file).is_file():
        raise InputError(f"The site file {file} does not exist.")
    content = read_yaml(Path(file)) if file else {}
    return Site.parse(content | {key: value for key, value in flags.items() if value is not None}, file or "the job")
