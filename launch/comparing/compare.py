"""`compare`: runs and outside scores on the patients that all of them held out, with paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from chartfuse.data.base.cautions import tell
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.base.outputs import Output, write_json
from chartfuse.data.corpora.table.layout import INPUTS
from chartfuse.data.prepare import Location, Locations, as_paths
from chartfuse.data.tables.reader import fold
from chartfuse.data.tables.writer import write_table
from chartfuse.data.tasks.outcomes import truth_columns
from chartfuse.launch.comparing.held_out import HeldOut
from chartfuse.launch.comparing.outcomes import COMPARED_OUTCOMES, ComparedOutcome, Contender
from chartfuse.launch.comparing.page import write_report
from chartfuse.launch.comparing.score_file import ScoreFile
from chartfuse.launch.comparing.score_spec import ScoreSpec
from chartfuse.launch.comparing.shared import SharedSamples
from chartfuse.launch.report.estimates import Estimate
from chartfuse.launch.scoring.intervals import interval
from chartfuse.launch.scoring.patients import RANKING, highest_risks
from chartfuse.launch.scoring.predictions import ALL_TIMES, RETROSPECTIVE

COMPARISON = "comparison.json"

type Score = str | Mapping[str, Any]


def compare(
    runs: Locations, out: Location | None = None, *, scores: Score | Sequence[Score] = (), overwrite: bool = False
) -> dict[str, Any]:
    """Compare finished runs, and scores that were made elsewhere, on the patients that all of the runs held out.

    Args:
        runs: The folder of a finished run or of an `evaluate`, or a list of them.
        out: A folder for `comparison.json` and `report.html`. Without it, nothing is written.
        scores: Columns to compare with, such as a triage level. Each is `"FILE:COLUMN"` with any `:KEY=VALUE` after
            it, or a dict of `file`, `column` and those keys: `id`, `where`, `missing`, `worse`, `probability`, `name`
            and `encoding`.
        overwrite: Replace a comparison that is already in `out`.

    Returns:
        The contents of `comparison.json`: the `scores` with their intervals, the paired `differences`, and the counts
        of samples that were `held_out` and `left_out`.
    """
    paths = as_paths(runs)
    specs = [ScoreSpec.of(score) for score in ([scores] if isinstance(scores, str | Mapping) else scores)]
    if len(paths) + len(specs) < 2:
        raise InputError("There is nothing to compare with. Name another run, or add --score FILE:COLUMN.")
    output = Output(Path(out).expanduser(), overwrite, COMPARISON) if out else None

    names = _names(paths, specs)
    held_out = {name: HeldOut.load(path) for name, path in zip(names, paths, strict=False)}
    first = held_out[names[0]]
    outcome = COMPARED_OUTCOMES[first.target.kind](first.target)
    shared = SharedSamples.of(held_out)
    files = {
        name: ScoreFile.read(spec, first, has_times="at" in shared.keys)
        for name, spec in zip(names[len(paths) :], specs, strict=True)
    }
    contenders = _contenders(held_out, files, shared, outcome)

    samples = contenders[names[0]].predictions
    comparison = {
        "label": outcome.subject(first.subject),
        "n": samples.height,
        "patients": samples["patient_id"].n_unique(),
        "held_out": {name: rows.height for name, rows in shared.predictions.items()},
        "left_out": dict(shared.left_out.group_by("reason", maintain_order=True).len().iter_rows()),
        **_estimates(contenders, list(held_out)),
    }
    if first.info.recipe.task.definition.warns:
        comparison["label"] += ", at all the prediction times together"
        comparison["scored_at"] = ALL_TIMES
        by_patient = {name: _highest_risks(contender) for name, contender in contenders.items()}
        comparison["per_patient"] = _estimates(by_patient, list(held_out))
    comparison["cautions"] = list(dict.fromkeys(_cautions(held_out, files, contenders, comparison)))

    if output:
        with output.folder() as folder:
            write_table(shared.left_out, folder / "left-out.csv")
            write_report(folder, f"Comparison: {output.path.name}", comparison, contenders, outcome)
            write_json(folder / COMPARISON, comparison)
    tell(comparison["cautions"])
    return comparison


def _names(paths: list[Path], specs: list[ScoreSpec]) -> list[str]:
    """A run is named by as much of the end of its path as tells it from the others."""
    folders = [path.resolve() for path in paths]
    if len(set(folders)) < len(folders):
        raise InputError("A run is named twice. Name each once.")
    depth = 1
    while len({folder.parts[-depth:] for folder in folders}) < len(folders):
        depth += 1
    names = [str(Path(*folder.parts[-depth:])) for folder in folders] + [spec.title for spec in specs]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two would be called {twice}. Give a score another name with :name=NAME.")
    return names


def _contenders(
    runs: dict[str, HeldOut], files: dict[str, ScoreFile], shared: SharedSamples, outcome: ComparedOutcome
) -> dict[str, Contender]:
    """It leaves out of `shared` those whom a file has not scored."""
    metrics = outcome.shared_metrics([run.target for run in runs.values()])
    outside = {name: file.scores(outcome.read(file), shared.kept) for name, file in files.items()}
    for name, file in files.items():
        matched = shared.samples.join(
            outside[name].with_columns(has_row=True), file.keys, "left", maintain_order="left"
        )
        shared.leave_out(matched["has_row"].is_null(), f"no row for {name}")
        shared.leave_out(matched["score"].is_null(), f"{name} is empty, or marked as unscored")

    aligned = shared.aligned()
    samples = next(iter(aligned.values()))
    if samples["patient_id"].n_unique() < MIN_PATIENTS or not outcome.scoring.outcome.varies(samples):
        counts = shared.left_out["reason"].value_counts(sort=True)
        reasons = "".join(f" Left out {count:,}: {reason}." for reason, count in counts.iter_rows())
        raise InputError(f"Under {MIN_PATIENTS} patients are left to compare on, or their labels do not vary.{reasons}")

    contenders = {}
    for name, run in runs.items():
        at = f", at {aligned[name]['at'][0]}" if run.times and not run.info.layout else ""
        contenders[name] = Contender(aligned[name], run.target, metrics, f"the run {run.path}{at}")
    truth = samples.select("id", "at", "patient_id", *truth_columns(samples))
    for name, file in files.items():
        contender = outcome.contender(truth.join(outside[name], file.keys, maintain_order="left"), file)
        source = f"{file.spec}, matched by {file.matched_by}, and read as {contender.source}"
        contenders[name] = replace(contender, source=source)
    return contenders


def _highest_risks(contender: Contender) -> Contender:
    return replace(contender, predictions=highest_risks(contender.predictions), metrics=RANKING)


def _estimates(contenders: dict[str, Contender], runs: list[str]) -> dict[str, Any]:
    """Each one's scores, and each run's differences from all that follow it."""
    estimates = {}
    scores = {}
    for name, contender in contenders.items():
        estimate = Estimate.of(contender.predictions, contender.target, contender.metrics)
        intervals = {metric: interval(values) for metric, values in estimate.resampled.items()}
        estimates[name] = estimate
        scores[name] = {"source": contender.source, **estimate.scores, "intervals": intervals}

    differences: dict[str, Any] = {}
    for name, other in combinations(contenders, 2):
        if name in runs:
            differences.setdefault(name, {})[other] = estimates[name].above(estimates[other])
    return {"scores": scores, "differences": differences}


def _cautions(
    runs: dict[str, HeldOut], files: dict[str, ScoreFile], contenders: dict[str, Contender], comparison: dict[str, Any]
) -> Iterator[str]:
    first, *others = (contenders[name].predictions for name in runs)
    if any(not rows["at"].equals(first["at"]) for rows in others):
        yield "The runs predict at different times, and the later one knows more."
    if 2 * comparison["n"] < min(comparison["held_out"].values()):
        yield "Over half of each run's test samples are left out, so these may not stand for them."
    if any(file.keys == ["id"] for file in files.values()) and not first["id"].is_unique().all():
        yield "A stay has several predictions, and its one score is held against each of them."

    for name, run in runs.items():
        if run.manifest and run.manifest.generated:
            yield "These data are generated: the scores say nothing about real patients."
        if run.info.recipe.task.retrospective:
            yield f"{name}: {RETROSPECTIVE}"
        inputs = {fold(column.name) for column in run.info.layout.having(*INPUTS)} if run.info.layout else set()
        for file in files.values():
            if fold(file.spec.column) in inputs:
                yield f"{file.spec.column} is an input of {name}, so the difference is what the other inputs add to it."
    for name in files:
        if (comparison["scores"][name].get("r2") or 0) < 0:
            yield f"{name} does worse than the mean label would. Check that it is a prediction in the label's units."
