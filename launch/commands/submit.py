from typing import Annotated

from typer import Argument

import chartfuse
from chartfuse.launch.commands.display import show_submission
from chartfuse.launch.commands.options import (
    Account,
    DryRun,
    Gpus,
    Nodes,
    Overrides,
    Partition,
    RecipeName,
    Setup,
    SiteFile,
    TimeLimit,
    site_keys,
)
from chartfuse.launch.recipe import load_recipe

EXAMPLE = "chartfuse submit --nodes 2 --gpus-per-node 4 train emr-mortality store=emr out=runs/emr"


def command(
    command: Annotated[str, Argument(help="train, adapt or check.")],
    recipe: RecipeName,
    overrides: Overrides = None,
    nodes: Nodes = None,
    gpus_per_node: Gpus = None,
    time: TimeLimit = None,
    partition: Partition = None,
    account: Account = None,
    setup: Setup = None,
    site: SiteFile = None,
    dry_run: DryRun = False,
) -> None:
    """Queue a run on SLURM. Near its time limit it saves and requeues itself."""
    resolved = load_recipe(recipe, overrides or [])
    resources = site_keys(nodes, gpus_per_node, time, partition, account, setup)
    show_submission(chartfuse.submit(command, resolved, site=site, dry_run=dry_run, **resources))
