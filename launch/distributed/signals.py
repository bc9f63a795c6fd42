"""A signal or a stop file only records a wish to stop. The ranks agree on it between two batches."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STOP_FILE = "CHARTFUSE_STOP_FILE"
"""Names the file that a batch script makes near its time limit. On most clusters its signal cannot reach the ranks."""


class StopWish:
    def __init__(self) -> None:
        self._signalled = False
        self._file = os.environ.get(STOP_FILE)

    @property
    def is_made(self) -> bool:
        return self._signalled or bool(self._file and Path(self._file).exists())

    @contextmanager
    def on(self, *signals: signal.Signals) -> Iterator[None]:
        """Meanwhile these signals make the wish, and end nothing. Launchers pass signals on, so one may come twice."""
        may_listen = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.signal(number, self._record) for number in signals if may_listen}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _record(self, *_: object) -> None:
        self._signalled = True
