"""The messages between a job's processes. With one process, each returns at once."""

import atexit
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

from torch import Tensor, distributed

from chartfuse.data.base.errors import InputError, StoppedError


class Ranks:
    """All ranks must make the same calls, in the same order."""

    def __init__(self, index: int, count: int) -> None:
        self.index = index
        self.count = count
        if count > 1:
            _long_timeout_group()

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def from_first[T](self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank, and give every rank its result or its complaint."""
        if self.count == 1:
            return work()
        message: list[Any] = [None]
        if self.is_first:
            try:
                message = [work()]
            except (InputError, OSError, StoppedError) as error:
                message = [error]
        distributed.broadcast_object_list(message, group=_long_timeout_group())
        if isinstance(message[0], Exception):
            raise message[0]
        return message[0]  # type: ignore[no-any-return]

    def gather[T](self, item: T) -> list[T]:
        items = [item] * self.count
        if self.count > 1:
            distributed.all_gather_object(items, item, group=_long_timeout_group())
        return items

    def all_agree(self, verdict: bool) -> bool:
        return all(self.gather(verdict))

    def barrier(self) -> None:
        self.gather(None)

    def sum(self, values: Tensor) -> list[float]:
        if self.count > 1:
            distributed.all_reduce(values)
        return values.tolist()


@cache
def _long_timeout_group() -> Any:
    """Waiting for the first rank to build features can outlast any timeout that suits a training step.

    It has the main group's backend. Beside NCCL, gloo would pick its own network interface, and often a wrong one.
    """
    atexit.register(_leave_group)
    group: Any = distributed.new_group(timeout=timedelta(days=2))
    distributed.broadcast_object_list([None], group=group)  # NCCL connects on first use, under a shorter timeout
    return group


def _leave_group() -> None:
    """Join the group's threads. One that frees its last message while Python shuts down aborts the process."""
    if distributed.is_initialized():
        distributed.destroy_process_group(_long_timeout_group())
    _long_timeout_group.cache_clear()  # the threads end with the last reference
