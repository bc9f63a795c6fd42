"""The schema of `mapping.yaml`, which says where an export keeps what."""

import codecs
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, model_validator

from chartfuse.data.base.documents import OneOrTwo, Settings, Several, read_yaml
from chartfuse.data.base.durations import Duration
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


class Offsets(Settings):
    unit: Literal["ms", "s", "min", "h", "d"]
    """The unit of the offsets. They may be negative."""
    origin: str
    """The stay's time that they count from: `admitted`, `icu_entered`, `discharged`, or the `zero` or one of the
    `origins` of the table of stays."""
    columns: Several[str] = []  # noqa: RUF012
    """Which of the table's times are such offsets. By default, all but the origin."""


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
    TIMES: ClassVar[tuple[str, ...]]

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
    offsets: Several[Offsets] = []  # noqa: RUF012
    """For times that are amounts since an origin, and not dates: `{unit: min, origin: icu_entered}`."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.REQUIRED, *self.OPTIONAL)

    @property
    def times(self) -> tuple[str, ...]:
        return self.TIMES

    def offsets_of(self, name: str) -> Offsets | None:
        """How to read a column of times, unless it holds dates."""
        for offsets in self.offsets:
            if name in offsets.columns or (not offsets.columns and name != offsets.origin):
                return offsets
        return None

    @model_validator(mode="after")
    def _names_known_columns(self) -> Self:
        for key, named in (("columns", self.columns), ("fill_down", self.fill_down), ("values", self.values)):
            if stray := next((name for name in named if name not in self.names), None):
                raise ValueError(f"{key} names {stray}, which this table does not use. {nearest(stray, self.names)}")
        for offsets in self.offsets:
            if stray := next((name for name in offsets.columns if name not in self.times), None):
                raise ValueError(f"offsets.columns names {stray}, and this table's times are {', '.join(self.times)}")
            if len(self.offsets) > 1 and not offsets.columns:
                raise ValueError("with several offsets, each must name its columns")
        return self


class StaysMapping(TableMapping):
    REQUIRED: ClassVar = ("stay_id", "patient_id", "admitted")
    OUTCOMES: ClassVar = ("discharged", "died", "date_of_death", "diagnosis_codes")
    OPTIONAL: ClassVar = (*OUTCOMES, "icu_entered", "hospital", "unit", "age")
    TIMES: ClassVar = ("admitted", "icu_entered", "discharged")

    static: Several[str] = []  # noqa: RUF012
    """The columns that become inputs. List only what is known at admission."""
    categories: Several[str] = []  # noqa: RUF012
    """Those of `static` that hold codes, which would otherwise be read as amounts."""
    amounts: Several[str] = []  # noqa: RUF012
    """Those of `static` that hold amounts, though some have a zero in front."""
    origins: Several[str] = []  # noqa: RUF012
    """Further columns of times, such as an operation's start, for offsets to count from."""
    zero: Literal["admitted", "icu_entered", "stay_start", "patient_start"] | None = None
    """For an export without dates, the moment that has no column because all times count from it. `stay_start` is any
    other moment of each stay, and `patient_start` is one moment for all of a patient's stays."""

    @property
    def names(self) -> tuple[str, ...]:
        names = dict.fromkeys((*self.REQUIRED, *self.OPTIONAL, *self.static, *self.origins))
        return tuple(name for name in names if name != self.zero)

    @property
    def times(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys((*self.TIMES, *self.origins)) if name != self.zero)

    @property
    def times_in_order(self) -> list[str]:
        """The columns of times, each after the one that it counts from."""
        origins = {name: [offsets.origin] if (offsets := self.offsets_of(name)) else [] for name in self.times}
        return [name for name in TopologicalSorter(origins).static_order() if name in origins]

    @model_validator(mode="after")
    def _offsets_have_a_start(self) -> Self:
        try:
            _ = self.times_in_order
        except CycleError as error:
            raise ValueError(f"by its offsets, {error.args[1][0]} counts from itself") from None
        return self

    @model_validator(mode="after")
    def _kinds_are_static(self) -> Self:
        for key, named in (("categories", self.categories), ("amounts", self.amounts)):
            if stray := set(named) - set(self.static):
                raise ValueError(f"{key} names {min(stray)}, which is not under static")
        return self


class ItemsMapping(TableMapping):
    """A table of events or of notes."""

    TIMES: ClassVar = ("time", "known")

    history: bool = False
    """Its rows are the patient's, and reach each of their stays. They have a `patient_id`, a `stay_id` or both."""
    at: str | None = None
    """For a table without a `time`, the stay's time that all its rows have, named as an origin of offsets is."""
    delay: Duration | None = None
    """Its rows are known this much later than the table says."""

    @property
    def names(self) -> tuple[str, ...]:
        names = [name for name in super().names if not (self.at and name == "time")]
        return (*names, "patient_id") if self.history else tuple(names)

    @property
    def needed(self) -> list[str]:
        """The columns that the file must have. A history may have either id."""
        required = [name for name in self.REQUIRED if name in self.names and not (self.history and name == "stay_id")]
        return [*dict.fromkeys([*required, *self.columns])]

    @property
    def counted_from(self) -> list[str]:
        """The stay's times that this table's depend on."""
        names = [offsets.origin for offsets in self.offsets]
        return [*dict.fromkeys([*names, self.at] if self.at else names)]


class EventsMapping(ItemsMapping):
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
    missing: dict[str, Several[float]] = {}  # noqa: RUF012
    """The numbers that mark a missing value of one variable, and may be real in others: `{platelets: -1}`."""
    valueless: bool | list[str] = False
    """The events have no value, as a drug given or a code recorded has none: `true`, or a list of such names."""
    known_at: Literal["time", "discharge"] | None = None
    """Whether the events are known at their own time, or only once the stay that they fall in has ended. By default
    an event without a value or a `known` waits for the discharge if it has only a date, or the admission's time."""
    prefix: str = ""
    """Put before each name of a long table, to keep two systems of codes apart."""

    @property
    def names(self) -> tuple[str, ...]:
        """A column of descriptions is read only if it is named: one that is merely called so may hold comments."""
        names = super().names
        if self.valueless is True:
            names = tuple(name for name in names if name not in ("value", "unit"))
        return (*names, "description") if "description" in self.columns else names

    @property
    def needed(self) -> list[str]:
        unneeded = {"name", "value"} - self.columns.keys() if self.variables else set()
        return [name for name in super().needed if name not in unneeded]

    @model_validator(mode="after")
    def _is_long_where_it_must_be(self) -> Self:
        if self.variables and (self.valueless or self.prefix or "description" in self.columns):
            raise ValueError("valueless, prefix and a description are for a long table, and this one has variables")
        return self


class NotesMapping(ItemsMapping):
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

    @model_validator(mode="after")
    def _origins_are_times_of_a_stay(self) -> Self:
        zero = self.stays.zero
        known = [*self.stays.times, zero] if zero else list(self.stays.times)
        named = [offsets.origin for offsets in self.stays.offsets]
        named += [name for table in (*self.events, *self.notes) for name in table.counted_from]
        if stray := next((name for name in named if name not in known), None):
            raise ValueError(
                f"times count from {stray}, which is none of {', '.join(known)}. "
                "If it is a column of the table of stays, list it there under origins"
            )
        if zero and self.timezone:
            raise ValueError("stays.zero says that the export has no dates, so it has no timezone either")
        if zero not in (None, "patient_start") and any(table.history for table in (*self.events, *self.notes)):
            raise ValueError(
                f"a history needs a patient's stays on one clock, and with stays.zero={zero} each has its own. "
                "Give the stays' dates, or count all their times from patient_start"
            )
        return self


def find_mapping(path: Path) -> tuple[ExportMapping, Path]:
    """The mapping that `path` is or holds, and its folder."""
    file = path / FILE if path.is_dir() else path
    if not file.is_file() or file.suffix not in (".yaml", ".yml"):
        folder = path if path.is_dir() else path.parent
        raise InputError(f"{path} is no mapping, and holds no {FILE}. Draft one with `chartfuse draft emr {folder}`.")
    return ExportMapping.parse(read_yaml(file), file), file.parent
