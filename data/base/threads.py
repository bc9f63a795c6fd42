"""Overlaps making the next item with using this one."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice


def ahead[T](items: Iterable[T]) -> Iterator[T]:
    """The items of a lazy iterable, each made in a thread while the one before is in use."""
    source = iter(items)

    def make() -> list[T]:
        return list(islice(source, 1))

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(make)
        while made := coming.result():
            coming = thread.submit(make)
            yield made.pop()
