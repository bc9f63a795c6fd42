"""The schema of `mapping.yaml`, which says where an export keeps what."""

import codecs
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, model_validator

from chartfuse.data.base.documents import OneOrTwo, Settings, Several, read_yaml
from chartfuse.data.base.errors import InputError, nearest
from chartfuse.data.tables.days import DateOrder

FILE = "mapping.yaml"


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise ValueError("it is not an encoding; try utf-8, gb18030 or cp1252") from error


def _timezone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError("it is not a time zone; write it like Asia/Shanghai")
    return name


Encoding = Annotated[str, AfterValidator(_encoding)]


class Span(Settings):
    first: str
    last: str


class Spellings(Settings):
    """What settles a file's spellings. A table's own keys come before the export's."""

    encoding: Encoding | None = None
    """Of text files. By default UTF-8 or, in a file of under 256 MB, UTF-16 or GB18030."""
    date_order: DateOrder | None = None
    """For dates such as 01/02/2024 and 24/03/01, where no other date of the file shows the order."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where no number of the column shows it."""
    midnight: Literal["date", "time"] | None = None
    """What 00:00 is. By default a date without a time, which counts from the next midnight."""


class TableMapping(Spellings):
    REQUIRED: ClassVar[tuple[str, ...]]
    OPTIONAL: ClassVar[tuple[str, ...]]

    file: str
    """The file, from the mapping's folder."""
    sheet: str | None = None
    """A workbook's sheet. By default, the one with the columns."""
    columns: dict[str, str] = {}  # noqa: RUF012
    """The file's header for each of our columns that has another name there."""
    fill_down: Several[str] = []  # noqa: RUF012
    """Columns whose empty cells repeat the cell above."""
    values: dict[str, dict[str, str | None]] = {}  # noqa: RUF012
    """Replacements by column, such as `{died: {死亡: 1, 治愈: 0}}`."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.REQUIRED, *self.OPTIONAL)

    @model_validator(mode="after")
    def _names_known_columns(self) -> Self:
        for key, named in (("columns", self.columns), ("fill_down", self.fill_down), ("values", self.values)):
            if stray := next((name for name in named if name not in self.names), None):
                raise ValueError(f"{key} names {stray}, which this table does not use. {nearest(stray, self.names)}")
        return self


class StaysMapping(TableMapping):
    REQUIRED: ClassVar = ("stay_id", "patient_id", "admitted")
    OUTCOMES: ClassVar = ("discharged", "died", "diagnosis_codes")
    OPTIONAL: ClassVar = (*OUTCOMES, "icu_entered", "hospital", "unit", "age")

    static: Several[str] = []  # noqa: RUF012
    """The columns that become inputs. List only what is known at admission."""
    categories: Several[str] = []  # noqa: RUF012
    """Those of `static` that hold codes, which would otherwise be read as amounts."""
    amounts: Several[str] = []  # noqa: RUF012
    """Those of `static` that hold amounts, though some have a zero in front."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.REQUIRED, *self.OPTIONAL, *self.static)))

    @model_validator(mode="after")
    def _kinds_are_static(self) -> Self:
        for key, named in (("categories", self.categories), ("amounts", self.amounts)):
            if stray := set(named) - set(self.static):
                raise ValueError(f"{key} names {min(stray)}, which is not under static")
        return self


class EventsMapping(TableMapping):
    REQUIRED: ClassVar = ("stay_id", "time", "name", "value")
    OPTIONAL: ClassVar = ("unit", "known")

    variables: Span | list[str] | None = None
    """For a wide table, its columns of measurements: a list, or `{first: HEADER, last: HEADER}`."""
    units: dict[str, dict[str, OneOrTwo]] = {}  # noqa: RUF012
    """Each unit's factor, or `[factor, offset]`: `{glucose: {mg/dL: 1, mmol/L: 18}}`."""
    categories: Several[str] = []  # noqa: RUF012
    """The variables whose values are codes, which would otherwise be read as amounts."""
    amounts: Several[str] = []  # noqa: RUF012
    """The variables whose values are amounts, though some have a zero in front. `-` and `None` are missing there."""


class NotesMapping(TableMapping):
    REQUIRED: ClassVar = ("stay_id", "time", "text")
    OPTIONAL: ClassVar = ("kind", "known")


class ExportMapping(Spellings):
    stays: StaysMapping
    events: Several[EventsMapping] = []  # noqa: RUF012
    notes: Several[NotesMapping] = []  # noqa: RUF012
    timezone: Annotated[str, AfterValidator(_timezone)] | None = None
    """The hospital's zone, such as Asia/Shanghai, which is the store's clock. Times that have a zone move to it."""
    missing: Several[str] = []  # noqa: RUF012
    """More spellings of a missing value, such as -1."""
    patient_prefix: str | None = None
    """Put before each patient's id, to keep pooled hospitals' patients apart. `""` says that they share their ids."""


def find_mapping(path: Path) -> tuple[ExportMapping, Path]:
    """The mapping that `path` is or holds, and its folder."""
    file = path / FILE if path.is_dir() else path
    if not file.is_file() or file.suffix not in (".yaml", ".yml"):
        folder = path if path.is_dir() else path.parent
        raise InputError(f"{path} is no mapping, and holds no {FILE}. Draft one with `chartfuse draft emr {folder}`.")
    return ExportMapping.parse(read_yaml(file), file), file.parent
