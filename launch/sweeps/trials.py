"""Runs a sweep's trials, in this process or on the ranks that it is one of."""

import os
import re
from typing import Any

from torch.distributed import DistError

from chartfuse.data.console import say
from chartfuse.data.errors import InputError, StoppedError, first_line
from chartfuse.launch.adapt import Adaptation
from chartfuse.launch.courses import course_of
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import Trial
from chartfuse.launch.sweeps.results import write_results
from chartfuse.launch.sweeps.search import draw, lags
from chartfuse.launch.training.engine import Engine
from chartfuse.launch.training.lock import BusyError


class PrunedError(StoppedError):
    pass


def run_trial(sweep: SweepFolder, trial: Trial, engine: Engine) -> None:
    """A trial that is stopped or killed stays unfinished, and resumes when it is run again."""
    if engine.from_first_rank(lambda: sweep.outcome(trial).state) != "unfinished":
        return

    def watch() -> None:
        if sweep.plan.prune and lags(sweep, trial):
            raise PrunedError("its validation score was below the median")

    try:
        candidate = engine.from_first_rank(lambda: _candidate(sweep, trial))
        recipe = sweep.recipe(trial, candidate)
        if "text.adapter" not in sweep.plan.settings_of(candidate) and (adaptation := sweep.adapter_recipe(recipe)):
            Adaptation.follow(adaptation)
            recipe = load_recipe(recipe, [{"text.adapter": adaptation.out}])
        course_of(recipe).follow(recipe, watch)
    except BusyError as error:
        say(str(error))
    except PrunedError as error:
        engine.from_first_rank(lambda: sweep.end_early(trial, "pruned", "below the median on validation"))
        say(f"Pruned: {error}.")
    except StoppedError, OSError, DistError:
        raise
    except Exception as error:
        if re.search(r"gloo|NCCL", str(error)):  # another rank has died, which is no fault of these settings
            raise
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}"
        sweep.end_early(trial, "failed", reason)
        say(f"Failed: {reason}")
        if os.environ.get("WORLD_SIZE", "1") != "1" and not isinstance(error, InputError):
            write_results(sweep)
            raise  # the other ranks may be waiting for this one in the middle of a step
    engine.from_first_rank(lambda: write_results(sweep))


def _candidate(sweep: SweepFolder, trial: Trial) -> dict[str, Any]:
    if sweep.candidate(trial.candidate) is None:
        sweep.keep_candidate(trial.candidate, draw(sweep, trial.candidate))
    settings = sweep.candidate(trial.candidate) or {}
    say(
        f"Trial {trial.number + 1} of {len(sweep.plan.trials)}: "
        + " ".join(f"{k}={v}" for k, v in (settings | trial.repeat).items())
    )
    return settings
