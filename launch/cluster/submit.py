"""`submit`: one training as SLURM jobs."""

import os
from dataclasses import dataclass

from chartfuse.data.console import say
from chartfuse.data.documents import fingerprint
from chartfuse.data.errors import InputError, nearest, require
from chartfuse.data.outputs import PRIVATE, write_text
from chartfuse.launch.cluster.scripts import Script, features_script, ranks_script, require_slurm
from chartfuse.launch.cluster.site import load_site
from chartfuse.launch.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.training.run_folder import RunFolder
from chartfuse.launch.training.trackers import check_trackers

COMMANDS = ("train", "adapt")


@dataclass(frozen=True)
class Submission:
    scripts: list[Script]
    """In the order in which they run. There are none if all the work is done."""
    jobs: list[str]
    """Their ids. There are none after a dry run."""


def submit(
    command: str,
    recipe: RecipeName | Recipe,
    *overrides: Override,
    site: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    **resources: object,
) -> Submission:
    """Check a recipe, fetch its LM, and queue `train` or `adapt`. `resources` are keys of the site file."""
    if command not in COMMANDS:
        raise InputError(f"Cannot submit {command}. {nearest(command, COMMANDS)}")
    resolved, place = load_recipe(recipe, overrides).for_command(command), load_site(site, **resources)
    if not dry_run:
        require_slurm()
    inputs, run = checked_inputs(resolved), RunFolder(resolved.run_folder)
    if run.finished_metrics(inputs.recipe, inputs.fingerprints):
        say(f"{run.path} is already finished.")
        return Submission([], [])
    # The jobs read this copy, so that editing the recipe does not change one that is waiting.
    frozen = run.slurm / f"recipe-{fingerprint(resolved)[:8]}.yaml"
    scripts = [ranks_script(run.slurm / f"{command}.sbatch", place, [command, frozen])]
    if not inputs.features_folder().is_dir():
        scripts.insert(0, features_script(run.slurm / "featurize.sbatch", place, ["featurize", frozen]))
    if dry_run:
        return Submission(scripts, [])
    for folder in (run.path, run.slurm):
        folder.mkdir(PRIVATE, parents=True, exist_ok=True)
    write_text(frozen, resolved.as_yaml())
    return queue(scripts)


def checked_inputs(recipe: Recipe) -> Inputs:
    """Raise what can be known before a job has waited in the queue."""
    check_trackers(recipe.train)
    inputs = Inputs(recipe)
    inputs.check_cohort()
    inputs.check_adapter()
    if recipe.text.quantize:
        require("bitsandbytes", "text.quantize=4bit")
    return inputs


def queue(scripts: list[Script]) -> Submission:
    jobs: list[str] = []
    for script in scripts:
        jobs.append(script.submit(after=jobs[-1] if jobs else None))
    return Submission(scripts, jobs)
