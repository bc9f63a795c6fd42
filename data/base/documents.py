"""Typed documents: the YAML that users write and the versioned JSON that chartfuse writes."""

import hashlib
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from chartfuse.data.base import limits
from chartfuse.data.base.errors import InputError, first_line, nearest

type Several[T] = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]
"""A list that may be written as its one member."""
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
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
        raise InputError(f"{source}: {cls._explain(mistake)}")

    @classmethod
    def _explain(cls, mistake: Mapping[str, Any]) -> str:
        """One of pydantic's errors as a sentence."""
        key = ".".join(part for part in mistake["loc"] if isinstance(part, str))
        if mistake["type"] == "extra_forbidden":
            known = list(cls.dotted_keys())
            elsewhere = [other for other in known if other.endswith(f".{mistake['loc'][-1]}")]
            hint = f"Did you mean {' or '.join(elsewhere)}?" if elsewhere else nearest(key, known)
            return f"unknown key {key}. {hint}"
        if mistake["type"] == "missing":
            return f"the key {key} is missing."

        reason = mistake["msg"].removeprefix("Value error, ").rstrip(".")
        if not key:
            return f"{reason}."
        setting = key if isinstance(mistake["input"], dict) else f"{key}={mistake['input']}"
        return f"{setting}: {reason}."

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            yield name
            if section := section_of(field.annotation):
                yield from (f"{name}.{key}" for key in section.dotted_keys())


def section_of(annotation: object) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    for argument in get_args(annotation):
        if section := section_of(argument):
            return section
    return None


class NewerFormatError(InputError):
    pass


class Versioned(Settings):
    """The JSON file that says what a folder written by chartfuse holds."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]
    VERSION: ClassVar[int]

    checksums: dict[str, int] = Field(default={}, exclude=True)
    stated_format: int | None = Field(default=None, exclude=True)

    @property
    def format(self) -> int:
        """The present format, unless it was loaded from or made in an earlier one. It is saved in the same."""
        return self.stated_format or self.VERSION

    def save(self, folder: Path, parts: Iterable[Path] = ()) -> None:
        """`parts` are the folder's files that `verify` will check."""
        checksums = {path.name: _checksum(path) for path in sorted(parts)}
        content = {"format": self.format, **self.model_dump(mode="json"), "checksums": checksums}
        (folder / self.FILE).write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            raise InputError(f"{folder} is not a {cls.KIND}: it has no {cls.FILE}.")
        try:
            content = json.loads(path.read_bytes())
            version = content.pop("format")
            newer = version > cls.VERSION
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Copy the {cls.KIND} again.") from error
        if newer:
            raise NewerFormatError(f"{folder} has format {version}, newer than this release reads. Upgrade chartfuse.")
        return cls.parse(content | {"stated_format": version}, path)

    def verify(self, folder: Path) -> None:
        for name, checksum in self.checksums.items():
            if not (folder / name).is_file() or _checksum(folder / name) != checksum:
                raise InputError(f"{folder / name} is missing or damaged. Copy the {self.KIND} again.")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type, so that `no` and `0410` mean what was written."""

    yaml_implicit_resolvers = {}  # noqa: RUF012
    yaml_constructors = {  # noqa: RUF012
        tag: make
        for tag, make in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.endswith((":null", ":str", ":seq", ":map"))
    }

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        limits.YAML_DEPTH.check(self.depth, self.name)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        self._check_expanded_size(node)
        return super().construct_document(node)

    def _check_expanded_size(self, root: yaml.Node) -> None:
        """Walk the document level by level, since an alias may expand to a huge value, or contain itself."""
        level = [root]
        count = 0
        for depth in itertools.count(1):
            limits.YAML_DEPTH.check(depth, self.name)
            collections = [node.value for node in level if isinstance(node, yaml.CollectionNode)]
            count += sum(map(len, collections))
            limits.YAML_VALUES.check(count, self.name)

            level = []
            for item in itertools.chain.from_iterable(collections):
                if isinstance(item, tuple):  # a mapping's key and value
                    level.extend(item)
                else:
                    level.append(item)
            if not level:
                break

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set[str]()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key is no text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def parse_yaml(text: str | bytes, source: object) -> Any:
    limits.YAML_BYTES.check(len(text), source)
    try:
        loader = _TextLoader(text)
        loader.name = str(source)
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}, line {line}, is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not YAML saved as UTF-8: {first_line(error)}.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = parse_yaml(file.read(limits.YAML_BYTES.most + 1), path)
    if content is None:
        raise InputError(f"{path} is empty, but must hold `key: value` lines.")
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def dump_yaml(content: object) -> str:
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def fingerprint(*parts: object) -> str:
    dumped = [part.model_dump(mode="json") if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(dumped, sort_keys=True).encode()).hexdigest()[:20]
