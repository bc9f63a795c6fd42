"""Cautions are sentences on what went wrong with a command. They end its output, and are in its metrics and report."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from chartfuse.data.console import say

MOST_NAMED = 12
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


def listed(names: list[str]) -> str:
    """The first few, and how many more there are."""
    if len(names) <= MOST_NAMED:
        return ", ".join(names)
    return f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED:,} more"
