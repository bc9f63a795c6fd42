"""One writer to a folder, without the file locks that NFS and Lustre often lack.

A claim is a numbered file, created exclusively, and the highest number holds the folder. Its owner keeps rewriting it,
so a claim that stands still is of a job that was killed. Clocks on different nodes are never compared.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import PRIVATE

BEAT_SECONDS = 2.0
SILENT_SECONDS = 90.0


class BusyError(InputError):
    """Another job holds the folder."""


class Claim:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._released = threading.Event()
        self._path: Path | None = None

    def take(self) -> None:
        self._folder.mkdir(PRIVATE, parents=True, exist_ok=True)
        earlier = self._claims()
        if earlier and (owner := _living_owner(earlier[-1])):
            raise self._busy(owner)

        last_number = int(earlier[-1].name.removeprefix(".claim-")) if earlier else 0
        path = self._folder / f".claim-{last_number + 1:06}"
        try:
            file = path.open("x")
        except FileExistsError:
            raise self._busy() from None
        self._path = path
        self._file = file
        self._write(0)
        self._beating = threading.Thread(target=self._beat, daemon=True)
        self._beating.start()
        self.check()
        for stale in earlier:
            stale.unlink(missing_ok=True)

    def check(self) -> None:
        """A job that was suspended for long may have lost the folder meanwhile."""
        if self._claims()[-1:] != [self._path]:
            raise self._busy()

    def release(self) -> None:
        if self._path:
            self._released.set()
            self._beating.join()
            with suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
            with suppress(OSError):
                self._folder.rmdir()  # only if the run never began

    def _claims(self) -> list[Path]:
        return sorted(self._folder.glob(".claim-*"))

    def _beat(self) -> None:
        for beat in count(1):
            if self._released.wait(BEAT_SECONDS):
                return
            with suppress(OSError):
                self._write(beat)

    def _write(self, beat: int) -> None:
        self._file.seek(0)
        self._file.write(json.dumps(_this_process() | {"beat": beat}))
        self._file.flush()
        os.fsync(self._file.fileno())

    def _busy(self, owner: dict[str, Any] | None = None) -> BusyError:
        who = f" (process {owner['pid']} on {owner['host']})" if owner else ""
        return BusyError(f"Another job{who} is writing {self._folder}. Wait for it, or choose another folder.")


def _this_process() -> dict[str, Any]:
    processes = Path("/proc/self/ns/pid")  # containers on one host number their processes apart
    return {
        "host": socket.gethostname(),
        "processes": processes.stat().st_ino if processes.exists() else 0,
        "pid": os.getpid(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "restarts": os.environ.get("SLURM_RESTART_COUNT", "0"),
    }


def _living_owner(path: Path) -> dict[str, Any] | None:
    this = _this_process()
    owner = _read(path)
    if owner:
        was_requeued = owner["job"] and owner["job"] == this["job"] and owner["restarts"] != this["restarts"]
        if was_requeued:
            return None
        is_local = (owner["host"], owner["processes"]) == (this["host"], this["processes"])
        if is_local and _has_ended(owner["pid"]):
            return None

    say(f"Another job has claimed {path.parent}. Watching for up to {SILENT_SECONDS:.0f} s to see whether it lives.")
    deadline = time.monotonic() + SILENT_SECONDS
    while path.exists() and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        if (latest := _read(path)) and latest != owner:
            return latest
    return None


def _has_ended(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError:
        return None
