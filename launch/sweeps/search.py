"""Optuna draws and prunes. Each question is put to a study rebuilt from the trials' folders."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.sweeps.folder import SweepFolder
from chartfuse.launch.sweeps.plan import Range, Trial

RANDOM_CANDIDATES = 5
TRIALS_BEFORE_PRUNING = 2


def draw(sweep: SweepFolder, number: int) -> dict[str, Any]:
    """Settings for a candidate, from the validation scores of those before it."""
    search = sweep.plan.search
    seed = (sweep.base.seed * 1_000_003 + number) % 2**32
    spaces = {key: _distribution(values) for key, values in search.items()}
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if sweep.plan.method == "tpe":
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_CANDIDATES, seed=seed)
    study = _study(sampler=sampler)

    trial_results = sweep.trial_results()
    values = sweep.values(trial_results)
    given_up = {result.trial.candidate for result in trial_results if result.state in ("pruned", "failed")}
    for earlier in sorted(values.keys() | given_up):
        if settings := sweep.candidate(earlier):
            params = {key: _as_param(search[key], value) for key, value in settings.items()}
            state = TrialState.COMPLETE if earlier in values else TrialState.PRUNED
            study.add_trial(create_trial(state=state, value=values.get(earlier), params=params, distributions=spaces))

    drawn = study.ask(spaces).params
    return {key: drawn[key] if isinstance(space, Range) else space[drawn[key]] for key, space in search.items()}


def lags(sweep: SweepFolder, trial: Trial) -> bool:
    """Whether the trial is behind the finished ones of its seeds, after as many validations."""
    study = _study(pruner=optuna.pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING))
    for result in sweep.trial_results():
        if result.state != "finished" or result.trial.repeat != trial.repeat:
            continue
        if scores := _validations(result.trial):
            study.add_trial(create_trial(value=max(scores.values()), intermediate_values=scores))

    running = study.ask()
    for count, score in _validations(trial).items():
        running.report(score, count)
    return running.should_prune()


def _study(**parts: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", **parts)


def _validations(trial: Trial) -> dict[int, float]:
    """Under cross-validation they are the first fold's."""
    run = RunFolder(trial.folder)
    lines = RunFolder(run.fold(1)).logged() or run.logged()
    return dict(enumerate(score for line in lines for score in line.get("validation", {}).values()))


def _as_param(space: Range | list[Any], value: Any) -> Any:
    """Optuna knows a choice by its place in the list."""
    return value if isinstance(space, Range) else space.index(value)


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))  # by place, since a choice may be a list
    if values.whole:
        return IntDistribution(round(values.low), round(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)
