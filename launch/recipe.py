"""A recipe is typed defaults, then one YAML file, then dotted overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from chartfuse.data.base.documents import Place, Settings, Several, dump_yaml, parse_yaml, read_yaml
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.features.settings import SeriesSettings, StaticSettings
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.text.settings import AugmentSettings
from chartfuse.fusion.settings import LoraSettings, ModelSettings, TextSettings
from chartfuse.launch.settings import TrainSettings

_CONFIGS = Path(str(files("chartfuse") / "configs"))
SHIPPED = {"recipe": _CONFIGS / "recipes", "sweep": _CONFIGS / "sweeps", "accelerate": _CONFIGS / "accelerate"}
Override = str | Mapping[str, Any]
RecipeName = str | os.PathLike[str]


class ReportSettings(Settings):
    enabled: bool = True
    """Write `report.html`, with its intervals, baseline and audit. Turning it on for a finished run adds them."""
    calibrate: bool = True
    """Fit the calibration and the threshold on validation, and apply them to every prediction."""
    thresholds: Several[Annotated[float, Field(gt=0, lt=1)]] = []  # noqa: RUF012
    """Probabilities at which to report a yes-or-no model's operating points, besides its own threshold."""
    sensitivities: Several[Annotated[float, Field(gt=0, le=1)]] = [0.9]  # noqa: RUF012
    """Also report the operating point at the threshold that reaches each of these on validation."""
    subsample: int = Field(default=1000, ge=1)
    """How many samples show what the model uses."""


class Recipe(Settings):
    store: Place | None = None
    """The prepared corpus."""
    out: Place | None = None
    """The run folder."""
    cache: Place | None = None
    """Where features are kept. By default, beside the store, in a folder with its name and `.cache`."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides the first weights, the batch order and dropout."""
    task: TaskSettings = Field(default_factory=TaskSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    static: StaticSettings = Field(default_factory=StaticSettings)
    series: SeriesSettings = Field(default_factory=SeriesSettings)
    text: TextSettings = Field(default_factory=TextSettings)
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    lora: LoraSettings = Field(default_factory=LoraSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.text.quantize and self.train.zero_stage == 3:
            raise ValueError("ZeRO-3 cannot partition 4-bit weights. Set train.zero_stage=2 or text.quantize=null")
        if not self.lora.rank and (self.adapts or self.text.adapter):
            raise ValueError("lora.rank=0 leaves no adapter. To freeze an adapted LM, use `chartfuse merge`")
        if self.text.encoder == "paper" and (self.adapts or self.text.adapter):
            raise ValueError("text.encoder=paper has no LM to adapt. Set text.encoder=lm")
        if self.augment.swaps and not self.text.glossary:
            raise ValueError("augment.swaps needs text.glossary, which lists the terms that mean the same")
        if self.adapts and isinstance(self.text.layers, int):
            raise ValueError("the LM's head needs all of its layers. Adapt them all, and set text.layers for `train`")
        if self.split.folds and not (self.predicts or self.adapts):
            raise ValueError(f"task.name={self.task.name} gives no predictions for split.folds to pool")
        unused = {"static": StaticSettings(), "series": SeriesSettings(), "model": ModelSettings()}
        if self.adapts and (stray := [name for name, usual in unused.items() if getattr(self, name) != usual]):
            raise ValueError(f"adapting trains the LM alone, so the settings under `{stray[0]}` do not apply")
        return self

    @property
    def adapts(self) -> bool:
        return self.task.definition.adapts

    @property
    def predicts(self) -> bool:
        """Whether its run leaves a model, predictions and a report."""
        return self.task.definition.predicts

    def as_yaml(self) -> str:
        return dump_yaml(self.model_dump(mode="json"))

    def for_command(self, command: str) -> Self:
        if self.adapts != (command == "adapt"):
            other = "adapt" if self.adapts else "train"
            raise InputError(f"This recipe has task.name={self.task.name}, so it is for `{other}`, not `{command}`.")
        return self

    @property
    def store_folder(self) -> Path:
        if self.store is None:
            raise InputError("Set store=FOLDER to a store made by `chartfuse prepare`.")
        if not self.store.is_dir():
            raise InputError(f"store={self.store} is not a folder. Make the store with `chartfuse prepare`.")
        return self.store

    @property
    def run_folder(self) -> Path:
        if self.out is None:
            raise InputError("Set out=FOLDER to say where the run goes.")
        return self._outside_store("out", self.out)

    @property
    def cache_folder(self) -> Path:
        return self._outside_store("cache", self.cache or Path(f"{self.store_folder}.cache"))

    def _outside_store(self, key: str, folder: Path) -> Path:
        if folder.is_relative_to(self.store_folder):
            raise InputError(f"{key}={folder} is inside the store, which is only ever read. Choose another folder.")
        return folder


def recipes(kind: str = "recipe") -> dict[str, str]:
    """List the YAML files that come with chartfuse, to read or to copy.

    Args:
        kind: `"recipe"`, `"sweep"`, or `"accelerate"` for the launch files.

    Returns:
        Each file's text, by its name.
    """
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(SHIPPED[kind].glob("*.yaml"))}


def load_recipe(name: RecipeName | Recipe, overrides: Sequence[Override] = ()) -> Recipe:
    content = name.model_dump() if isinstance(name, Recipe) else read_yaml(find_shipped(name, "recipe"))
    merged: dict[str, Any] = {}
    for layer in (content, *overrides):
        for key, value in as_settings([layer]).items():
            _assign(merged, key, value)
    return Recipe.parse(merged, "recipe" if isinstance(name, Recipe) else name)


def find_shipped(name: RecipeName, kind: str) -> Path:
    for path in (Path(name).expanduser(), SHIPPED[kind] / f"{name}.yaml"):
        if path.is_file():
            return path
    raise InputError(f"{name} is neither a YAML file nor a shipped {kind}. {nearest(str(name), recipes(kind))}")


def as_settings(layers: Sequence[Override]) -> dict[str, Any]:
    parsed = (_parse_override(layer) if isinstance(layer, str) else layer for layer in layers)
    return {key: value for layer in parsed for key, value in flatten(layer)}


def flatten(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key. A setting whose value is a table stays whole."""
    for key, value in content.items():
        if isinstance(value, Mapping) and not prefix and "." not in str(key):
            yield from flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}", os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, value = override.partition("=")
    if not equals or not key:
        raise InputError(f"{override!r} is not a setting. Write KEY=VALUE, such as train.epochs=3.")
    structured = value in ("", "null") or value[0] + value[-1] in ("[]", "{}")
    return {key.strip(): parse_yaml(value, override) if structured else value}


def _assign(content: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        if not isinstance(content.get(section), dict):
            content[section] = {}
        content = content[section]
    content[last] = value
