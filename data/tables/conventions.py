"""What settles a spelling that can mean two things."""

from dataclasses import dataclass, field
from typing import Literal

from chartfuse.data.tables.days import DateOrder


@dataclass
class Conventions:
    """What a corpus's settings say, or its files have shown so far."""

    date_order: DateOrder | None = None
    usual_date_order: DateOrder | None = None
    """The publisher's, which holds unless a file's dates rule it out."""
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    timezone: str | None = None
    """The zone of the clock. Times that have a zone are moved to it."""
    zoned: bool | None = None
    """Without `timezone`: whether every time has a zone, and is moved to UTC, or none has."""
    midnight: Literal["date", "time"] = "date"
    """What 00:00 is. Databases and spreadsheets write a date as its midnight."""
    mapped: bool = False
    """The user can set these in a mapping, so a refusal may name its keys."""
    shown_orders: dict[str, tuple[DateOrder, ...]] = field(default_factory=dict)
    """For each file, the orders that its dates have left possible."""

    def remedy(self, setting: str, mending: str) -> str:
        """The advice in a refusal: to set a key, where there is a mapping, or else to mend the file."""
        if self.mapped:
            return f"Set {setting} in the mapping, or {mending}"
        return mending[0].upper() + mending[1:]
