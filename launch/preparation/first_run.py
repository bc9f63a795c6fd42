"""The finished run that `train.init` names, and what a run that starts from it must have in common with it."""

from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from chartfuse.data.base.cautions import listed
from chartfuse.data.base.console import say
from chartfuse.data.base.documents import fingerprint
from chartfuse.data.base.errors import InputError
from chartfuse.data.corpora.table.inherited import check_inherits, inherited
from chartfuse.data.corpora.table.layout import Layout
from chartfuse.data.features.cache import Features, digest
from chartfuse.data.features.inheritance import Inheritance, inputs_within, new_inputs
from chartfuse.data.features.spec import FeatureSpec
from chartfuse.data.store import Manifest, Store
from chartfuse.data.tasks.first_cohort import FirstCohort
from chartfuse.data.tasks.identity import match_patients
from chartfuse.data.tasks.settings import TaskSettings
from chartfuse.data.text.lm_files import BaseLM, lm_fingerprint
from chartfuse.fusion.classical.model import SAVED_AS, ClassicalModel
from chartfuse.fusion.model import FusedModel
from chartfuse.fusion.settings import OurFusion
from chartfuse.fusion.widening import shifted, widened
from chartfuse.launch.distributed.engine import Weights
from chartfuse.launch.recipe import Recipe, flatten, load_recipe
from chartfuse.launch.runs.differences import Differences, check_units
from chartfuse.launch.runs.overlap import overlap_cautions
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import ModelInfo, SavedModel, check_apart, model_folder

INHERITED = ("static", "series", "text", "lora", "model")
"""The sections of settings that say what the model is, and what it reads."""
TRAINING = (
    "text.trust_remote_code",
    "text.glossary",
    "lora.share",
    "model.dropout",
    "model.modality_dropout",
    "model.focal_gamma",
)
"""Those of their settings that the new recipe still decides."""
ELIGIBILITY = ("labels", "columns", "kind", "cohort", "icd", "min_age", "max_age", "units", "cap", "cap_splits")
"""The task's settings that a site may choose for itself. The others say what is predicted, and when."""


class FirstRun:
    def __init__(self, path: Path) -> None:
        self.folder = model_folder(path)
        self.saved = SavedModel.load(self.folder)
        self.info = self.saved.info
        self.spec = self.saved.featurizer.spec
        self._run = RunFolder(self.folder.parent)
        self.fingerprint = fingerprint(self.info.fingerprint, digest([self._run.split]))
        if self.info.recipe.model.classical_share(self.spec.needs) == 1:
            raise InputError(f"train.init={path} has no network to fine-tune. Use `chartfuse recalibrate`.")

    @cached_property
    def inheritance(self) -> Inheritance:
        return Inheritance(
            featurizer=self.saved.featurizer,
            cohort=FirstCohort(self.spec.target, self._run.read_split()),
            fingerprint=self.fingerprint,
            takes_new_inputs=self.info.recipe.model.fusion in get_args(OurFusion),
        )

    def continued_by(self, recipe: Recipe) -> Recipe:
        """The recipe, with this run's model in place of its own."""
        self._check_task(recipe)
        if recipe.text.adapter:
            raise InputError("The run in train.init brings its own LoRA weights. Leave out text.adapter.")
        for key, folder in (("out", recipe.out), ("cache", recipe.cache_folder)):
            if folder:
                check_apart(self.folder, folder, f"{key}={folder}")

        settings = {key: value for key, value in _settings(self.info.recipe, INHERITED).items() if key not in TRAINING}
        if base := self.info.base:
            settings["text.model"] = _lm_name(base, recipe.text.model)
        return load_recipe(recipe, [settings])

    def lm(self, recipe: Recipe) -> Path | None:
        """For a recipe that `continued_by` gave."""
        if not (base := self.info.base):
            return None
        moved = recipe.text.model if recipe.text.model != base.name else None
        return base.find(moved, recipe.text.trust_remote_code)

    def check_store(self, manifest: Manifest) -> None:
        check_units(self.info.expected, manifest)
        if manifest.label and self.info.layout:
            check_inherits(Layout.model_validate(manifest.reading), self.info.layout)

    def network_weights(self, model: FusedModel, spec: FeatureSpec) -> Weights:
        """With these, a model of the features `spec` gives the outputs of this run's network."""
        weights = {name: tensor for name, tensor in self.saved.weights.items() if not name.startswith(f"{SAVED_AS}.")}
        weights = widened(weights, model, inputs_within(self.spec, spec), spec.sizes)
        return shifted(weights, model, self._offsets(spec))

    def classical(self, spec: FeatureSpec) -> ClassicalModel:
        """This run's linear model and trees, for samples with the features `spec`."""
        classical = ClassicalModel(self.info.recipe.model.fusion, spec.needs, spec.sizes)
        classical.inherit(self.saved.weights, inputs_within(self.spec, spec), self._offsets(spec))
        return classical

    def say_inherited(self, given: Recipe, continued: Recipe, spec: FeatureSpec) -> None:
        asked = _settings(given, INHERITED)
        replaced = [f"{key}={value}" for key, value in _settings(continued, INHERITED).items() if value != asked[key]]
        say(f"Starting from {self.folder}.")
        if replaced:
            say(f"Its settings take the place of the recipe's: {', '.join(replaced)}.")
        for kind, names in new_inputs(self.spec, spec).items():
            if names:
                say(f"New {kind}, which start with no effect: {listed(names)}.")

    def cautions(self, store: Store, features: Features, task: TaskSettings) -> list[str]:
        """On whom it may have seen, and on inputs that are not as it knows them."""
        record = self.inheritance.cohort.record
        matches = None if record is None else match_patients(record, store)
        info = self.info
        differences = Differences(
            store, features.samples, features.arrays, features.spec, task, info.expected, info.profile
        )
        return [*overlap_cautions(info, store.manifest, matches), *differences.input_cautions()]

    def inherited_info(self, info: ModelInfo) -> ModelInfo:
        """A fine-tuned model's, with what it keeps of this one's."""
        inherits: dict[str, Any] = {
            "origin": self.info.as_origin("fine-tuned", has_record=self.inheritance.cohort.record is not None),
            "expected": info.expected.after(self.info.expected),
        }
        if self.info.layout and info.layout:
            inherits["reading"] = inherited(info.layout, self.info.layout).model_dump(mode="json")
        return info.model_copy(update=inherits)

    def _offsets(self, spec: FeatureSpec) -> list[float]:
        """What the outputs must gain, where another cap on classes has given them other shifts."""
        return [before - now for before, now in zip(self.spec.target.shift, spec.target.shift, strict=True)]

    def _check_task(self, recipe: Recipe) -> None:
        if not recipe.predicts:
            raise InputError(f"train.init is for a model that predicts, and not for task.name={recipe.task.name}.")
        trained = self.info.recipe.task.model_dump(mode="json", exclude=set(ELIGIBILITY))
        if recipe.task.labels:  # a site may label its stays itself, as for `evaluate`
            del trained["name"]
        asked = recipe.task.model_dump(mode="json")
        for key, value in trained.items():
            if asked[key] != value:
                shown = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
                raise InputError(
                    f"The run in train.init was trained with task.{key}={shown}, and this recipe differs. "
                    "Set the same, so that both predict one thing."
                )


def _lm_name(base: BaseLM, asked: str) -> str:
    """The recipe's `text.model` counts only where it is a folder to which the base LM has moved."""
    folder = Path(asked).expanduser()
    if folder.is_dir() and lm_fingerprint(folder) == base.fingerprint:
        return asked
    if base.revision is None and not Path(base.name).is_dir():
        raise InputError(f"The first run's LM was in {base.name}, which is gone. Give its place as text.model=FOLDER.")
    return base.name


def _settings(recipe: Recipe, sections: tuple[str, ...]) -> dict[str, Any]:
    return dict(flatten(recipe.model_dump(mode="json", include=set(sections))))
