"""`submit`: one training as SLURM jobs. CPU jobs come before and after the one that holds the GPUs."""

import os
from pathlib import Path

from chartfuse.data.base.cached import is_cached
from chartfuse.data.base.console import say
from chartfuse.data.base.documents import fingerprint
from chartfuse.data.base.errors import InputError, nearest, require
from chartfuse.data.base.outputs import PRIVATE, write_text
from chartfuse.launch.cluster.queue import Submission, check_partitions, queue, require_slurm
from chartfuse.launch.cluster.scripts import Script, cpu_script, ranks_script
from chartfuse.launch.cluster.site import Site, load_site
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.training.trackers import check_trackers

COMMANDS = ("train", "adapt", "check")


def submit(
    command: str,
    recipe: RecipeName | Recipe,
    *overrides: Override,
    site: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    **resources: object,
) -> Submission:
    """Check a recipe, download its LM, and queue its jobs on SLURM.

    Args:
        command: `"train"`, `"adapt"` or `"check"`.
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings as for `train`. `store` and `out` go here too, as in `"store=stores/emr"`.
        site: The cluster's site file. By default, it is the file that `CHARTFUSE_SITE` names, if any.
        dry_run: Return the batch scripts without queueing them. It needs no SLURM.
        **resources: Keys of the site file, such as `nodes=2`, `gpus_per_node=4` or `time="8:00:00"`.

    Returns:
        The batch `scripts`, each with its `path` and `text`, and the ids of the queued `jobs`. Both are empty if the
        run is already finished.
    """
    if command not in COMMANDS:
        raise InputError(f"Cannot submit {command}. {nearest(command, COMMANDS)}")
    resolved = load_recipe(recipe, overrides)
    cluster = load_site(site, **resources)
    if not dry_run:
        require_slurm()
    if command == "check":
        inputs = checked_inputs(resolved)
        folder = RunFolder(resolved.run_folder).slurm if resolved.out else resolved.cache_folder / "slurm"
    else:
        inputs = checked_inputs(resolved.for_command(command))
        folder = RunFolder(resolved.run_folder).slurm
    if resolved.out:
        finished = RunFolder(resolved.run_folder).finished_metrics(inputs.recipe, inputs.fingerprints)
        if finished and command != "check":
            say(f"{resolved.run_folder} is already finished.")
            return Submission([], [])
    # The jobs read this copy, so that editing the recipe does not change one that is waiting.
    frozen = folder / f"recipe-{fingerprint(resolved)[:8]}.yaml"
    scripts = _scripts(command, inputs, frozen, cluster)
    if dry_run:
        return Submission(scripts, [])
    check_partitions(scripts)
    for path in (folder.parent, folder):
        path.mkdir(PRIVATE, parents=True, exist_ok=True)
    write_text(frozen, resolved.as_yaml())
    return queue(scripts)


def _scripts(command: str, inputs: Inputs, frozen: Path, site: Site) -> list[Script]:
    recipe, folder = inputs.recipe, frozen.parent
    scripts = []
    if not all(is_cached(fit.features_folder()) for fit in (inputs, *inputs.folds)):
        scripts.append(cpu_script(folder / "featurize.sbatch", site, ["featurize", frozen]))
    if inputs.folds and command != "check":
        return [*scripts, *_fold_scripts(command, inputs, frozen, site)]
    if command != "train" or not recipe.predicts:
        return [*scripts, ranks_script(folder / f"{command}.sbatch", site, [command, frozen])]
    if not RunFolder(recipe.run_folder).scores_so_far(recipe):
        scripts.append(ranks_script(folder / "train.sbatch", site, ["train", frozen, "--part", "network"]))
    return [*scripts, cpu_script(folder / "conclude.sbatch", site, ["train", frozen, "--part", "conclusion"])]


def _fold_scripts(command: str, inputs: Inputs, frozen: Path, site: Site) -> list[Script]:
    """As a sweep's trials do, the folds run side by side in job arrays. The fit on everyone follows them."""
    folder = frozen.parent
    words = [command, frozen, "--part"]
    waiting = []
    for number, fold in enumerate(inputs.folds, 1):
        if not RunFolder(fold.recipe.run_folder).finished_metrics(fold.recipe, fold.fingerprints):
            waiting.append(number)

    scripts = []
    if len(waiting) > 1 and _folds_share_a_frozen_lm(inputs):
        scripts.append(ranks_script(folder / "read.sbatch", site, [*words, "notes"]))
    if array := ",".join(map(str, waiting)):
        scripts.append(ranks_script(folder / f"{command}.sbatch", site, [*words, "fold-network"], array))
        scripts.append(cpu_script(folder / "conclude.sbatch", site, [*words, "fold-conclusion"], array))
    if not RunFolder(inputs.recipe.run_folder).scores_so_far(inputs.recipe):
        scripts.append(ranks_script(folder / "everyone.sbatch", site, [*words, "network"]))
    return [*scripts, cpu_script(folder / "pool.sbatch", site, [*words, "conclusion"])]


def _folds_share_a_frozen_lm(inputs: Inputs) -> bool:
    recipe = inputs.recipe
    is_ever_frozen = recipe.predicts and (not recipe.lora.rank or recipe.lora.share < 1)
    adapters = {fit.text.adapter for fit in (recipe, *(fold.recipe for fold in inputs.folds))}
    return bool(inputs.lm) and is_ever_frozen and len(adapters) == 1


def checked_inputs(recipe: Recipe) -> Inputs:
    """Raise what can be known before a job has waited in the queue."""
    check_trackers(recipe.train)
    inputs = Inputs(recipe)
    inputs.check_cohort()
    inputs.check_adapter()
    inputs.check_folds()
    if recipe.text.quantize:
        require("bitsandbytes", "text.quantize=4bit")
    return inputs
