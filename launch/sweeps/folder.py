"""A sweep's folder: its fixed plan, the candidates drawn so far, and how each trial stands."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from chartfuse.data.base.documents import dump_yaml
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.base.outputs import PRIVATE, new_folder, write_json, write_text
from chartfuse.launch.recipe import Recipe, load_recipe
from chartfuse.launch.runs.run_folder import RunFolder, changed_settings
from chartfuse.launch.scoring.metrics import LOWER_IS_BETTER
from chartfuse.launch.sweeps.plan import Plan, Trial, load_plan

State = Literal["unfinished", "finished", "pruned", "failed"]
ENDING = ".ending.json"


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    state: State
    reason: str | None = None
    metrics: dict[str, Any] | None = None


class SweepFolder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.path = plan.folder
        self.file = self.path / "sweep.yaml"
        self.base = load_recipe(plan.recipe, [plan.settings])
        self.adaptation = load_recipe(plan.adapt, [plan.adapt_settings]).for_command("adapt") if plan.adapt else None

    def check(self) -> None:
        """Refuse a folder with other files or another sweep. A search may be given more candidates."""
        if not self.file.is_file():
            if self.path.is_file() or set(self.path.glob("[!.]*")) - {self.path / name for name in self._recipes()}:
                raise InputError(f"out={self.path} holds other files. Choose a new or empty folder.")
            return
        earlier = SweepFolder(load_plan(self.file, [{"out": self.path}]))
        if changes := self._changes_since(earlier):
            raise InputError(f"out={self.path} holds a different sweep: {'; '.join(changes)}. Choose a new folder.")

    def _changes_since(self, earlier: SweepFolder) -> list[str]:
        compared = {"grid", "cases", "only", "search", "method", "prune"}
        before = _as_text(earlier.plan.model_dump(include=compared))
        now = _as_text(self.plan.model_dump(include=compared))
        changes = [f"its {key} has changed" for key in now if json.dumps(before[key]) != json.dumps(now[key])]
        changes += changed_settings(
            earlier.base, self.base, also=("store", "text.model", "train.epochs", "train.max_steps")
        )
        if self.adaptation != earlier.adaptation:
            changes.append("its adaptation has changed")
        if self.plan.search and self.plan.candidates < earlier.plan.candidates:
            changes.append(f"it had {earlier.plan.candidates} candidates")
        return changes

    def begin(self) -> None:
        """Keep the plan with its recipes resolved, so that later edits do not reach trials that are waiting."""
        self.path.mkdir(PRIVATE, parents=True, exist_ok=True)
        for name, recipe in self._recipes().items():
            write_text(self.path / name, recipe.as_yaml())
        fixed = {"recipe": "recipe.yaml", "settings": {"out": str(self.path)}}
        if self.adaptation:
            fixed |= {"adapt": "adapt.yaml", "adapt_settings": {}}
        write_text(self.file, dump_yaml(self.plan.model_dump(mode="json") | fixed))

    def candidate(self, number: int) -> dict[str, Any] | None:
        """A candidate's settings; none if the search has not drawn it yet."""
        if not self.plan.search:
            return self.plan.cells[number]
        path = self.path / "candidates" / str(number) / "settings.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def keep_candidate(self, number: int, settings: dict[str, Any]) -> None:
        """Of several tasks that draw one candidate at once, the first to get here wins."""
        with new_folder(self.path / "candidates" / str(number), keep_existing=True) as scratch:
            write_json(scratch / "settings.json", settings)

    def recipe(self, trial: Trial, candidate: dict[str, Any]) -> Recipe:
        return load_recipe(self.base, [self.plan.settings_of(candidate), trial.repeat, {"out": trial.folder}])

    def adaptation_of(self, trial: Trial, candidate: dict[str, Any]) -> Recipe | None:
        if "text.adapter" in self.plan.settings_of(candidate):
            return None
        return self.adapter_recipe(self.recipe(trial, candidate))

    def adapted_recipe(self, trial: Trial, candidate: dict[str, Any]) -> Recipe:
        adaptation = self.adaptation_of(trial, candidate)
        return load_recipe(self.recipe(trial, candidate), [{"text.adapter": adaptation.out}] if adaptation else [])

    def adapter_recipe(self, recipe: Recipe) -> Recipe | None:
        """The adaptation that a trial starts from."""
        if self.adaptation is None:
            return None
        shared = {"store": recipe.store, "cache": recipe.cache, "split": recipe.split.model_dump()}
        text = recipe.text.model_dump(include={"model", "lowercase", "quantize", "trust_remote_code"})
        out = self.path / f"adapter-split-{recipe.split.seed}"
        return load_recipe(self.adaptation, [shared, {"text": text, "out": out}])

    def result(self, trial: Trial) -> TrialResult:
        if (metrics := RunFolder(trial.folder).metrics).exists():
            return TrialResult(trial, "finished", metrics=json.loads(metrics.read_bytes()))
        if (ending := trial.folder / ENDING).exists():
            return TrialResult(trial, **json.loads(ending.read_bytes()))
        return TrialResult(trial, "unfinished")

    def trial_results(self) -> list[TrialResult]:
        return [self.result(trial) for trial in self.plan.trials]

    def end_early(self, trial: Trial, state: State, reason: str) -> None:
        trial.folder.mkdir(PRIVATE, exist_ok=True)
        write_json(trial.folder / ENDING, {"state": state, "reason": reason})

    def metric(self, trial_results: list[TrialResult]) -> str | None:
        scores = next((result.metrics["validation"] for result in trial_results if result.metrics), None)
        if scores and self.plan.metric and self.plan.metric not in scores:
            raise InputError(f"metric: validation has no score {self.plan.metric}. {nearest(self.plan.metric, scores)}")
        if not scores:
            return None
        if self.plan.metric:
            return self.plan.metric
        if "bits_per_byte" in scores:  # unlike perplexity, it can be compared between tokenizers
            return "bits_per_byte"
        return next(str(name) for name in scores if name != "n")  # the headline comes first

    def values(self, trial_results: list[TrialResult]) -> dict[int, float]:
        """The mean validation score of each candidate whose trials have all finished. More is better."""
        metric = self.metric(trial_results)
        by_candidate: dict[int, list[Any]] = {}
        for result in trial_results:
            score = result.metrics["validation"].get(metric) if result.metrics else None
            by_candidate.setdefault(result.trial.candidate, []).append(score)

        sign = -1 if metric in LOWER_IS_BETTER else 1
        return {
            number: sign * sum(scores) / len(scores) for number, scores in by_candidate.items() if None not in scores
        }

    def _recipes(self) -> dict[str, Recipe]:
        recipes = {"recipe.yaml": self.base}
        if self.adaptation:
            recipes["adapt.yaml"] = self.adaptation
        return recipes


def _as_text(content: Any) -> Any:
    """Every value as lower-case text, so that `True` and `3` equal a file's "true" and "3"."""
    if isinstance(content, dict):
        return {key: _as_text(value) for key, value in content.items()}
    if isinstance(content, list):
        return [_as_text(value) for value in content]
    return str(content).lower()
