"""Typed documents: the YAML that users write and the versioned JSON that chartfuse writes."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from chartfuse.data.errors import InputError, first_line, nearest

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
"""A list that may be written as its one member."""
OneOrTwo = Annotated[Several[float], Field(min_length=1, max_length=2)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def parse(cls, content: object, source: object) -> Self:
        """Validate `content`, or explain the first mistake in it."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            mistake = error.errors()[0]
        key = ".".join(part for part in mistake["loc"] if isinstance(part, str))
        if mistake["type"] == "extra_forbidden":
            known = list(cls.dotted_keys())
            elsewhere = [other for other in known if other.endswith(f".{mistake['loc'][-1]}")]
            hint = f"Did you mean {' or '.join(elsewhere)}?" if elsewhere else nearest(key, known)
            raise InputError(f"{source}: unknown key {key}. {hint}")
        if mistake["type"] == "missing":
            raise InputError(f"{source}: the key {key} is missing.")
        reason = mistake["msg"].removeprefix("Value error, ").rstrip(".")
        setting = key if isinstance(mistake["input"], dict) else f"{key}={mistake['input']}"
        raise InputError(f"{source}: {setting}: {reason}." if key else f"{source}: {reason}.")

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            yield name
            if section := section_of(field.annotation):
                yield from (f"{name}.{key}" for key in section.dotted_keys())


def section_of(annotation: object) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(section_of, get_args(annotation))), None)


class NewerFormatError(InputError):
    pass


class Versioned(Settings):
    """The JSON file that says what a folder written by chartfuse holds."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int]

    def save(self, folder: Path) -> None:
        content = {"format": self.VERSION, **self.model_dump(mode="json")}
        (folder / self.FILE).write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            raise InputError(f"{folder} is not a {cls.KIND}: it has no {cls.FILE}.")
        try:
            content = json.loads(path.read_bytes())
            newer = (version := content.pop("format")) > cls.VERSION
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Copy the {cls.KIND} again.") from error
        if newer:
            raise NewerFormatError(f"{folder} has format {version}, newer than this release reads. Upgrade chartfuse.")
        return cls.parse(content, path)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type, so that `no` and `0410` mean what was written."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := next((key for key, _ in reversed(node.value) if keys.count(key.value) > 1), None):
            raise yaml.MarkedYAMLError(
                problem=f"the key {repeated.value} is repeated", problem_mark=repeated.start_mark
            )
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}, line {line}, is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not YAML saved as UTF-8: {first_line(error)}.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(path.read_bytes(), path) or {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def dump_yaml(content: object) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def fingerprint(*parts: object) -> str:
    plain = [part.model_dump(mode="json") if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]
