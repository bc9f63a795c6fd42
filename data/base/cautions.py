"""Cautions are sentences on what went wrong with a command. They end its output, and are in its metrics and report."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from chartfuse.data.base.console import say
from chartfuse.data.base.limits import MIN_PATIENTS

MOST_NAMED = 12
HARMLESS = (
    "rows that repeat a stay",
    "event values that are text",
    "table DIAGNOSES_ICD is absent",
    "table diagnoses_icd is absent",
)
_HELD: ContextVar[list[str] | None] = ContextVar("held cautions", default=None)


def tell(cautions: Iterable[str]) -> None:
    """Print them now or, within `told_last`, at its end."""
    if (held := _HELD.get()) is not None:
        held.extend(cautions)
        return
    for caution in cautions:
        say(f"Caution: {caution}")


@contextmanager
def told_last() -> Iterator[None]:
    """For a caller that prints more after the work is done, such as a table of scores."""
    held: list[str] = []
    try:
        with _HELD.set(held):
            yield
    finally:
        tell(dict.fromkeys(held))


def noted_cautions(noted: Mapping[str, int]) -> list[str]:
    """What a reader noted of the files, unless it cannot bear on a result."""
    relevant = {what: count for what, count in noted.items() if count and not what.startswith(HARMLESS)}
    return [f"In the files: {what} ({count:,})." for what, count in relevant.items()]


def few(patients: int) -> str:
    return f"{patients:,}" if patients >= MIN_PATIENTS else f"under {MIN_PATIENTS}"


def listed(names: list[str]) -> str:
    """The first few, and how many more there are."""
    if len(names) <= MOST_NAMED:
        return ", ".join(names)
    return f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED:,} more"
