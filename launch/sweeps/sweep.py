"""`sweep`: check a plan, then run its trials here or queue them as a SLURM job array."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import write_text
from chartfuse.launch.cluster.queue import Submission, check_partitions, queue, queued_tasks, require_slurm
from chartfuse.launch.cluster.scripts import Script, cpu_script, ranks_script
from chartfuse.launch.cluster.site import Site, load_site
from chartfuse.launch.cluster.submit import checked_inputs
from chartfuse.launch.preparation.inputs import featurize
from chartfuse.launch.recipe import Override, Recipe, RecipeName
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import Range, load_plan
from chartfuse.launch.sweeps.results import Results, write_results

if TYPE_CHECKING:
    from chartfuse.launch.distributed.ranks import Ranks

PARALLEL_SEARCHES = 4


def sweep(plan: RecipeName, *overrides: Override, **settings: object) -> Results:
    """Run a sweep's trials one after another. Call it again to continue.

    Args:
        plan: A shipped sweep's name, or the path of a sweep file.
        *overrides: Keys of the sweep file, such as `"candidates=40"`, or settings for every trial, as for `train`.
        **settings: More of those. `store` names the prepared data, and `out` the sweep's folder.

    Returns:
        The Polars frames `trials`, with a row for each trial, and `summary`, with a row for each candidate. `best` is
        the number of the candidate with the best mean validation score, and `metric` names that score.
    """
    folder = SweepFolder(load_plan(plan, [*overrides, settings]))
    _check(folder)
    ranks = _ranks(folder)
    ranks.from_first(folder.begin)
    from chartfuse.launch.sweeps.trials import run_trial  # with Transformers, seconds that queueing does not need

    for trial in folder.plan.trials:
        run_trial(folder, trial, ranks)
    return ranks.from_first(lambda: write_results(folder))


def submit_sweep(
    plan: RecipeName,
    *overrides: Override,
    site: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    **resources: object,
) -> Submission:
    """Queue a sweep on SLURM as a job array. Trials that have ended or are already queued are left out.

    Args:
        plan: A shipped sweep's name, or the path of a sweep file.
        *overrides: Settings as for `sweep`. `store` and `out` go here too, as in `"store=stores/emr"`.
        site: The cluster's site file. By default, it is the file that `CHARTFUSE_SITE` names, if any.
        dry_run: Return the batch scripts without queueing them. It needs no SLURM.
        **resources: Keys of the site file, such as `nodes=2`, `gpus_per_node=4` or `time="8:00:00"`.

    Returns:
        The batch `scripts` and the ids of the queued `jobs`, as for `submit`.
    """
    folder = SweepFolder(load_plan(plan, overrides))
    cluster = load_site(site, **resources)
    if not dry_run:
        require_slurm()
    _check(folder)

    jobs = folder.path / "slurm" / "arrays.txt"
    earlier_jobs = jobs.read_text().split() if jobs.exists() else []
    queued = set[int]().union(*map(queued_tasks, earlier_jobs))
    unfinished = [result.trial.number for result in folder.trial_results() if result.state == "unfinished"]
    waiting = [number for number in unfinished if number not in queued]
    say(f"{len(unfinished)} of {len(folder.plan.trials)} trials are unfinished; {len(waiting)} of them are not queued.")
    if not waiting:
        if not dry_run:
            write_results(folder)
        return Submission([], [])

    scripts = _scripts(folder, cluster, jobs.parent, waiting)
    if dry_run:
        return Submission(scripts, [])
    check_partitions(scripts)
    folder.begin()
    submission = queue(scripts)
    write_text(jobs, "\n".join([*earlier_jobs, *submission.jobs[-2:]]))
    return submission


def _scripts(folder: SweepFolder, site: Site, directory: Path, waiting: list[int]) -> list[Script]:
    """The jobs' scripts, in the order that they run. `waiting` are the numbers of the trials to queue."""
    parallel = folder.plan.parallel
    if parallel is None:
        parallel = PARALLEL_SEARCHES if folder.plan.search else len(waiting)
    command = ["sweep", folder.file, "--part"]
    array = ",".join(map(str, waiting))

    scripts = []
    if adaptations := _adaptations(folder):
        tasks = f"0-{len(adaptations) - 1}"
        scripts.append(cpu_script(directory / "tokenise.sbatch", site, [*command, "notes"]))
        scripts.append(ranks_script(directory / "adapt.sbatch", site, [*command, "adapter"], tasks))
    scripts.append(cpu_script(directory / "featurize.sbatch", site, [*command, "features"]))
    scripts.append(ranks_script(directory / "trials.sbatch", site, [*command, "trial"], f"{array}%{parallel}"))
    scripts.append(cpu_script(directory / "conclude.sbatch", site, [*command, "conclusion"], array))
    return scripts


def run_part(plan: RecipeName, part: str) -> None:
    """What the queued jobs run: all the notes or features, or the array task's adapter, trial or conclusion."""
    folder = SweepFolder(load_plan(plan, []))
    if part in ("notes", "features"):
        recipes = _adaptations(folder) if part == "notes" else _foreseen(folder, sure=True, adapted=True)
        for recipe in recipes:
            with suppress(InputError):  # the trial will record it
                featurize(recipe)
        return
    from chartfuse.launch.sweeps.trials import conclude_trial, run_trial
    from chartfuse.launch.training.train import adapt

    task = int(os.environ["SLURM_ARRAY_TASK_ID"])
    if part == "adapter":
        adapt(_adaptations(folder)[task])
    elif part == "trial":
        run_trial(folder, folder.plan.trials[task], _ranks(folder), conclude=False)
    else:
        conclude_trial(folder, folder.plan.trials[task])


def _ranks(folder: SweepFolder) -> Ranks:
    from chartfuse.launch.distributed.engine import Engine

    return Engine(folder.base.train, trains=False).ranks


def _check(folder: SweepFolder) -> None:
    """Every value must make a valid recipe, and every LM is fetched. A trial may still fail by itself."""
    folder.check()
    recipes = {(recipe.store, recipe.text.model): recipe for recipe in _foreseen(folder, sure=False)}
    complaints = []
    for recipe in recipes.values():
        try:
            checked_inputs(recipe)
        except InputError as error:
            complaints.append(error)
            say(f"Some trials will fail: {error}")
    if len(complaints) == len(recipes):
        raise complaints[0]
    _adaptations(folder)


def _foreseen(folder: SweepFolder, sure: bool, adapted: bool = False) -> list[Recipe]:
    """The recipes of a grid. Of a search, those of its seeds and, unless `sure`, each range's ends and each choice.

    If `adapted`, they start from the sweep's adapters, which must have been trained.
    """
    plan = folder.plan
    recipe = folder.adapted_recipe if adapted else folder.recipe
    if not plan.search:
        return [recipe(trial, plan.cells[trial.candidate]) for trial in plan.trials]

    candidates: list[dict[str, Any]] = []
    if sure:
        candidates.append({})
    else:
        for key, space in plan.search.items():
            values = [space.low, space.high] if isinstance(space, Range) else space
            candidates += [{key: value} for value in values]
    first_trials = [trial for trial in plan.trials if trial.candidate == 0]
    return [recipe(trial, candidate) for trial, candidate in product(first_trials, candidates)]


def _adaptations(folder: SweepFolder) -> list[Recipe]:
    recipes: dict[object, Recipe] = {}
    for recipe in filter(None, map(folder.adapter_recipe, _foreseen(folder, sure=False))):
        if recipes.setdefault(recipe.out, recipe) != recipe:
            raise InputError("With `adapt`, a sweep may vary split.seed, but not the store, the LM or other splits.")
    return list(recipes.values())
