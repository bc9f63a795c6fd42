"""`sweep`: check a plan, then run its trials here or queue them as a SLURM job array."""

import os
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import write_text
from chartfuse.launch.cluster.queue import Submission, check_partitions, queue, queued_tasks, require_slurm
from chartfuse.launch.cluster.scripts import cpu_script, ranks_script
from chartfuse.launch.cluster.site import load_site
from chartfuse.launch.cluster.submit import checked_inputs
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import Override, Recipe, RecipeName
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import Range, load_plan
from chartfuse.launch.sweeps.results import Results, write_results

if TYPE_CHECKING:
    from chartfuse.launch.distributed.ranks import Ranks

PARALLEL_SEARCHES = 4


def sweep(plan: RecipeName, *overrides: Override, **settings: object) -> Results:
    """Run or continue a sweep, one trial after another."""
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
    """Queue the trials that are neither over nor already queued. `resources` are keys of the site file."""
    folder, place = SweepFolder(load_plan(plan, overrides)), load_site(site, **resources)
    if not dry_run:
        require_slurm()
    _check(folder)
    jobs = folder.path / "slurm" / "arrays.txt"
    known = jobs.read_text().split() if jobs.exists() else []
    queued = set[int]().union(*map(queued_tasks, known))
    unfinished = [result.trial.number for result in folder.trial_results() if result.state == "unfinished"]
    waiting = [number for number in unfinished if number not in queued]
    say(f"{len(unfinished)} of {len(folder.plan.trials)} trials are unfinished; {len(waiting)} of them are not queued.")
    if not waiting:
        if not dry_run:
            write_results(folder)
        return Submission([], [])
    parallel = folder.plan.parallel or (PARALLEL_SEARCHES if folder.plan.search else len(waiting))
    words = ["sweep", folder.file, "--part"]
    array = ",".join(map(str, waiting))
    scripts = []
    if adaptations := _adaptations(folder):
        tasks = f"0-{len(adaptations) - 1}"
        scripts.append(cpu_script(jobs.with_name("tokenise.sbatch"), place, [*words, "notes"]))
        scripts.append(ranks_script(jobs.with_name("adapt.sbatch"), place, [*words, "adapter"], tasks))
    scripts.append(cpu_script(jobs.with_name("featurize.sbatch"), place, [*words, "features"]))
    scripts.append(ranks_script(jobs.with_name("trials.sbatch"), place, [*words, "trial"], f"{array}%{parallel}"))
    scripts.append(cpu_script(jobs.with_name("conclude.sbatch"), place, [*words, "conclusion"], array))
    if dry_run:
        return Submission(scripts, [])
    check_partitions(scripts)
    folder.begin()
    submission = queue(scripts)
    write_text(jobs, "\n".join([*known, *submission.jobs[-2:]]))
    return submission


def run_part(plan: RecipeName, part: str) -> None:
    """What the queued jobs run: all the notes or features, or the array task's adapter, trial or conclusion."""
    folder = SweepFolder(load_plan(plan, []))
    if part in ("notes", "features"):
        for recipe in _adaptations(folder) if part == "notes" else _foreseen(folder, sure=True, adapted=True):
            with suppress(InputError):  # the trial will record it
                Inputs(recipe).features()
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
    recipes = {(one.store, one.text.model): one for one in _foreseen(folder, sure=False)}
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
    ends = {key: [v.low, v.high] if isinstance(v, Range) else v for key, v in plan.search.items()}
    candidates = [{}] if sure else [{key: value} for key, values in ends.items() for value in values]
    return [recipe(*pair) for pair in product([t for t in plan.trials if not t.candidate], candidates)]


def _adaptations(folder: SweepFolder) -> list[Recipe]:
    recipes: dict[object, Recipe] = {}
    for recipe in filter(None, map(folder.adapter_recipe, _foreseen(folder, sure=False))):
        if recipes.setdefault(recipe.out, recipe) != recipe:
            raise InputError("With `adapt`, a sweep may vary split.seed, but not the store, the LM or other splits.")
    return list(recipes.values())
