"""Runs a sweep's trials, in this process or on the ranks that it is one of."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.distributed import DistError

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError, StoppedError, first_line
from chartfuse.launch.distributed.ranks import Ranks
from chartfuse.launch.runs.folds import is_trained
from chartfuse.launch.runs.lock import BusyError
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import Trial
from chartfuse.launch.sweeps.results import write_results
from chartfuse.launch.sweeps.search import draw, lags
from chartfuse.launch.training.train import conclude_run, run_recipe


class PrunedError(StoppedError):
    pass


def run_trial(sweep: SweepFolder, trial: Trial, ranks: Ranks, conclude: bool = True) -> None:
    """A trial that is stopped or killed stays unfinished, and resumes when it is run again.

    Without `conclude`, the work that needs no device is left to `conclude_trial`.
    """
    if ranks.from_first(lambda: sweep.result(trial).state) != "unfinished":
        return

    def watch() -> None:
        if sweep.plan.prune and lags(sweep, trial):
            raise PrunedError("its validation score was below the median")

    with _recording_failure(sweep, trial):
        candidate = ranks.from_first(lambda: _candidate(sweep, trial))
        if adaptation := sweep.adaptation_of(trial, candidate):
            run_recipe(adaptation)
        recipe = sweep.adapted_recipe(trial, candidate)
        try:
            _tell_cautions(trial, run_recipe(recipe, watch, conclude))
        except PrunedError as error:
            ranks.from_first(lambda: sweep.end_early(trial, "pruned", "below the median on validation"))
            say(f"Pruned: {error}.")
    gc.collect()  # a trial that ended in an error held its model until that was handled
    if conclude:
        ranks.from_first(lambda: write_results(sweep))


def conclude_trial(sweep: SweepFolder, trial: Trial) -> None:
    if sweep.result(trial).state == "unfinished" and (candidate := sweep.candidate(trial.candidate)) is not None:
        with _recording_failure(sweep, trial):
            recipe = sweep.adapted_recipe(trial, candidate)
            if is_trained(recipe):
                _tell_cautions(trial, conclude_run(recipe))
    write_results(sweep)


def _tell_cautions(trial: Trial, metrics: dict[str, Any]) -> None:
    tell(f"{trial.folder.name}: {caution}" for caution in metrics.get("cautions", ()))


@contextmanager
def _recording_failure(sweep: SweepFolder, trial: Trial) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        say(str(error))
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


def _candidate(sweep: SweepFolder, trial: Trial) -> dict[str, Any]:
    if sweep.candidate(trial.candidate) is None:
        sweep.keep_candidate(trial.candidate, draw(sweep, trial.candidate))
    settings = sweep.candidate(trial.candidate) or {}
    described = " ".join(f"{key}={value}" for key, value in (settings | trial.repeat).items())
    say(f"Trial {trial.number + 1} of {len(sweep.plan.trials)}: {described}")
    return settings
