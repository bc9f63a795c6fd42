"""A signal only records a wish to stop. The ranks agree on it between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOPPING = ("SIGINT", "SIGTERM", "SIGUSR1")


@contextmanager
def stop_wishes() -> Iterator[list[int]]:
    """The signals received so far. Launchers pass signals on, so one may come twice."""
    received: list[int] = []
    allowed = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in STOPPING if allowed and hasattr(signal, name)]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
