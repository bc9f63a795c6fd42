from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import chartfuse
from chartfuse.data.base.errors import InputError
from chartfuse.launch.commands.display import show, show_submission, show_table
from chartfuse.launch.commands.options import (
    Account,
    DryRun,
    Gpus,
    Nodes,
    Overrides,
    Part,
    Partition,
    Setup,
    SiteFile,
    TimeLimit,
    site_keys,
)
from chartfuse.launch.sweeps.plan import load_plan

if TYPE_CHECKING:
    from chartfuse.launch.sweeps.results import Results

EXAMPLE = "chartfuse sweep neiss-fusion store=stores/neiss out=sweeps/fusion --slurm --nodes 2"


def command(
    plan: Annotated[str, Argument(metavar="SWEEP", help="A YAML file, or a name from `chartfuse recipes`.")],
    overrides: Overrides = None,
    slurm: Annotated[bool, Option("--slurm", help="Queue the trials as a job array.")] = False,
    nodes: Nodes = None,
    gpus_per_node: Gpus = None,
    time: TimeLimit = None,
    partition: Partition = None,
    account: Account = None,
    setup: Setup = None,
    site: SiteFile = None,
    dry_run: DryRun = False,
    part: Part = None,
) -> None:
    """Run a grid or a search of trials. Run it again to continue."""
    resources = site_keys(nodes, gpus_per_node, time, partition, account, setup)
    overrides = overrides or []
    if part:
        from chartfuse.launch.sweeps.sweep import run_part

        run_part(plan, part)
    elif slurm:
        show_submission(chartfuse.submit_sweep(plan, *overrides, site=site, dry_run=dry_run, **resources))
    elif resources or site or dry_run:
        raise InputError("Those options describe SLURM jobs. Add --slurm, or leave them out.")
    else:
        folder = load_plan(plan, overrides).folder
        results = chartfuse.sweep(plan, *overrides)
        _show(results)
        show(f"The trials and results.csv are in {folder}")
        if "failed" in results.trials["state"]:
            raise InputError("Some trials failed. To try one again, delete its folder and run the sweep again.")


def _show(results: Results) -> None:
    if results.metric:
        columns = results.summary.columns
        candidate_columns = columns[: columns.index("trials") + 1]
        score_columns = f"^(validation|test)_{results.metric}_(mean|sd)$"
        summary = results.summary.select(*candidate_columns, score_columns)
        show_table([name.replace(f"_{results.metric}_", " ") for name in summary.columns], summary.rows())
    for trial, reason in results.trials.filter(state="failed").select("trial", "reason").rows():
        show(f"{trial} failed: {reason}")
    if results.best is not None:
        show(f"Candidate {results.best} has the best validation {results.metric}; its recipe is best.yaml.")
