"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from chartfuse.data.base.errors import InputError

Corpus = Annotated[str, Argument(help="neiss, mimic3, mimic4, emr, table or (for prepare) eicu, meds or text.")]
RecipeName = Annotated[str, Argument(help="A YAML file, or a name from `chartfuse recipes`.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings that replace the recipe's.")]
Run = Annotated[Path, Argument(help="A run's folder, or its model/ folder.")]
Paths = Annotated[list[Path], Argument(help="Raw files, folders of them, or a store.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
OtherCorpus = Annotated[str | None, Option(help="The raw files' kind, if not the model's own.")]
Mapped = Annotated[
    list[str] | None,
    Option(
        "--map",
        metavar="NAME=HEADER",
        help="neiss, mimic3, mimic4, meds, table: the files' header for a column. May be repeated.",
    ),
]
Labels = Annotated[Path | None, Option(help="A table of labels or prediction times.")]
MovedLM = Annotated[str | None, Option("--lm", help="The base LM's folder or Hub name, if it has moved.")]
Trust = Annotated[bool, Option("--trust-remote-code", help="Let the base LM's own Python files run.")]
Nodes = Annotated[int | None, Option(help="Nodes for each job. [default: 1]")]
Gpus = Annotated[int | None, Option(help="One rank runs on each; 0 runs one CPU rank per node. [default: 1]")]
TimeLimit = Annotated[str | None, Option(help="The time limit, as SLURM writes it. [default: 4:00:00]")]
Partition = Annotated[str | None, Option(help="SLURM's partition.")]
Account = Annotated[str | None, Option(help="SLURM's account.")]
Setup = Annotated[list[str] | None, Option(help="A shell line to run first. May be repeated.")]
SiteFile = Annotated[Path | None, Option(help="A YAML file of these and more. [default: $CHARTFUSE_SITE]")]
Part = Annotated[str | None, Option(hidden=True, help="The part of the work that a queued job does.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the scripts, and queue nothing.")]


def mapped_columns(mapped: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in mapped or []:
        name, equals, header = pair.partition("=")
        if not equals or name in columns:
            raise InputError(f"--map {pair}: write NAME=HEADER, once for each name.")
        columns[name] = header
    return columns


def site_keys(*values: object) -> dict[str, Any]:
    names = ("nodes", "gpus_per_node", "time", "partition", "account", "setup")
    return {name: value for name, value in zip(names, values, strict=True) if value not in (None, [])}
