"""A recipe is typed defaults, then one YAML file, then dotted overrides."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Field

from chartfuse.data.documents import Settings, parse_yaml, read_yaml
from chartfuse.data.errors import InputError, nearest
from chartfuse.data.settings import Place, SeriesSettings, SplitSettings, StaticSettings, TaskSettings
from chartfuse.fusion.settings import LoraSettings, ModelSettings, TextSettings
from chartfuse.launch.training.settings import TrainSettings

SHIPPED = Path(str(files("chartfuse") / "configs" / "recipes"))
Override = str | Mapping[str, Any]
RecipeName = str | os.PathLike[str]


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
    lora: LoraSettings = Field(default_factory=LoraSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)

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


def recipes() -> dict[str, str]:
    """The shipped recipes' YAML, by name."""
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(SHIPPED.glob("*.yaml"))}


def load_recipe(name: RecipeName | Recipe, overrides: Sequence[Override] = ()) -> Recipe:
    content = name.model_dump() if isinstance(name, Recipe) else read_yaml(find_recipe(name))
    merged: dict[str, Any] = {}
    for layer in (content, *overrides):
        for key, value in flatten(_parse_override(layer) if isinstance(layer, str) else layer):
            _assign(merged, key, value)
    return Recipe.parse(merged, "recipe" if isinstance(name, Recipe) else name)


def find_recipe(name: RecipeName) -> Path:
    for path in (Path(name).expanduser(), SHIPPED / f"{name}.yaml"):
        if path.is_file():
            return path
    raise InputError(f"{name} is neither a YAML file nor a shipped recipe. {nearest(str(name), recipes())}")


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
