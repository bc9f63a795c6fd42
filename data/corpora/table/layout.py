"""What a user says of a table's columns, and what is decided of them."""

import codecs
from typing import Literal, Self

from pydantic import field_validator

from chartfuse.data.base.documents import Settings, Several
from chartfuse.data.tables.days import DateOrder
from chartfuse.data.tasks.settings import Kind

Role = Literal["id", "patient", "site", "time", "amount", "category", "yes or no", "text", "left out"]
KEYS: tuple[Role, ...] = ("id", "patient", "site", "time")
INPUTS: tuple[Role, ...] = ("amount", "category", "yes or no", "text")


class ColumnOptions(Settings):
    label: str
    followed: str | None = None
    id: str | None = None
    patient: str | None = None
    site: str | None = None
    time: str | None = None
    text: Several[str] = []  # noqa: RUF012
    amount: Several[str] = []  # noqa: RUF012
    category: Several[str] = []  # noqa: RUF012
    ignore: Several[str] = []  # noqa: RUF012
    kind: Kind | None = None
    positive: Several[str] = []  # noqa: RUF012
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("there is no such encoding. Name one such as utf-8 or cp1251") from None

    def roles(self) -> list[tuple[str, str, Role]]:
        """Each header that an option names, with the option and the role that it gives."""
        stated: list[tuple[str, str, Role]] = [(name, key, key) for key in KEYS if (name := getattr(self, key))]
        stated += [(name, "text", "text") for name in self.text]
        stated += [(name, "amount", "amount") for name in self.amount]
        stated += [(name, "category", "category") for name in self.category]
        stated += [(name, "ignore", "left out") for name in self.ignore]
        return stated


class Column(Settings):
    name: str
    role: Role
    why: str
    """For the user. It quotes no cell, since a model keeps it."""
    change: str = ""
    """The options that decide otherwise."""
    caution: str | None = None
    unit: str = ""
    """What stands beside each amount in its cell, as in `70 kg`."""
    optional: bool = False
    """Whether new data may lack it, as the table did on which the model was fine-tuned."""

    def changed(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Label(Settings):
    name: str
    kind: Kind
    why: str
    change: str
    positive: list[str] = []  # noqa: RUF012
    """The values that count as yes, where the values are not yes and no."""
    negative: str | None = None
    """The one value that counts as no. Without it, all but `positive` do."""
    empty_is_no: bool = False
    followed: str | None = None
    """Of a survival time: the column of the time to the event, or to the end of follow-up."""

    @property
    def columns(self) -> list[str]:
        return [self.name, self.followed] if self.followed else [self.name]


class LongForm(Settings):
    """The headers of a table that has a row for each id and kind, as of notes or laboratory tests."""

    kind: str
    value: str


class Join(Settings):
    """A table without the label, whose columns are added to the rows that have the same `by`."""

    by: str
    columns: list[str]
    """Its headers or, in the long form, its kinds."""
    long: LongForm | None = None

    @property
    def headers(self) -> list[str]:
        return [self.long.kind, self.long.value] if self.long else self.columns


class Layout(Settings):
    """A store's manifest and its models keep it, so that new data is read in the same way."""

    label: Label
    columns: list[Column]
    joins: list[Join] = []  # noqa: RUF012
    date_order: DateOrder | None = None
    encoding: str | None = None

    def having(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def name_of(self, role: Role) -> str | None:
        return next((column.name for column in self.having(role)), None)

    @property
    def cautions(self) -> list[str]:
        return [column.caution for column in self.columns if column.caution]
