"""Outputs appear by rename, whole or not at all, and other users of the machine cannot read them."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chartfuse.data.base.errors import InputError

PRIVATE = 0o770


class Output:
    """A path that a user has asked a command to write. Make it before the work, and write through it afterwards.

    It replaces only what was there at the start, so of two commands that overlap, the later one to finish is refused.
    That rests on rename and link, which are atomic on NFS too, and on no lock that a killed job could leave behind.
    """

    def __init__(self, path: Path, overwrite: bool, marker: str | None = None) -> None:
        self.path = path
        self._earlier = _identity(path.resolve())
        _check_free(path, overwrite, marker)

    @contextmanager
    def file(self) -> Iterator[Path]:
        """Yield a scratch path that becomes the output when the block ends well."""
        with self._published() as new:
            yield new

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty scratch folder that becomes the output when the block ends well."""
        with self._published("new") as new:
            new.mkdir()
            yield new

    @contextmanager
    def _published(self, name: str | None = None) -> Iterator[Path]:
        path = self.path.resolve()
        with scratch_folder(path) as scratch:
            new = scratch / (name or self.path.name)
            old = scratch / f"{new.name}.old"
            yield new
            for entry in (*new.rglob("*"), new):
                _seal(entry)
            try:
                self._set_aside(path, old)
                _move_if_free(new, path)
            except BaseException as error:
                if old.exists():
                    with suppress(FileExistsError):
                        _move_if_free(old, path)
                if isinstance(error, FileExistsError):
                    raise InputError(
                        f"Another command wrote {self.path} while this one ran, and its output is kept. "
                        "Choose another --out."
                    ) from None
                raise

    def _set_aside(self, path: Path, old: Path) -> None:
        if _identity(path) != self._earlier:
            raise FileExistsError(path)
        if self._earlier is None:
            return
        try:
            path.rename(old)
        except FileNotFoundError:
            raise FileExistsError(path) from None
        if _identity(old) != self._earlier:  # the other command came between the look and the rename
            raise FileExistsError(path)


def _check_free(path: Path, overwrite: bool, marker: str | None = None) -> None:
    """Refuse to replace what is at `path`. A folder is replaced only if it holds `marker`, which makes it ours."""
    if not path.exists() or (marker and _is_empty_folder(path)):
        return
    is_earlier_output = (path / marker).exists() if marker else path.is_file()
    if not is_earlier_output:
        raise InputError(f"{path} exists and is not an earlier output of this command. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite to replace it.")


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _identity(path: Path) -> tuple[int, int] | None:
    """What tells one output at `path` from the next. None if there is none, or only an empty folder."""
    try:
        if _is_empty_folder(path):
            return None
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _move_if_free(source: Path, path: Path) -> None:
    """Raises `FileExistsError` if `path` is taken."""
    if source.is_dir():
        try:
            source.rename(path)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                raise FileExistsError(path) from None
            raise
        return
    try:
        path.hardlink_to(source)
    except FileExistsError:
        if not path.samefile(source):  # NFS may repeat a request that had succeeded
            raise
    except OSError:  # a disk without hard links, such as exFAT
        path.touch(exist_ok=False)
        source.replace(path)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` when the block ends well."""
    with scratch_folder(path) as scratch:
        yield scratch / path.name
        _seal(scratch / path.name)
        (scratch / path.name).replace(path)


@contextmanager
def new_folder(path: Path, keep_existing: bool = False) -> Iterator[Path]:
    """Yield an empty scratch folder that becomes `path` when the block ends well.

    With `keep_existing`, another process that wrote the same folder first wins.
    """
    path = path.resolve()
    with scratch_folder(path) as scratch:
        folder = scratch / "new"
        folder.mkdir()
        yield folder
        for entry in (*folder.rglob("*"), folder):
            _seal(entry)
        try:
            if path.exists() and not keep_existing:
                path.rename(scratch / "old")
            folder.rename(path)
        except BaseException as error:
            if (scratch / "old").exists() and not path.exists():
                (scratch / "old").rename(path)
            lost_race = keep_existing and isinstance(error, OSError) and path.is_dir()
            if not lost_race:
                raise


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """A private folder on the same disk as an output, removed afterwards."""
    scratch = beside.parent / f".{beside.name}.{uuid.uuid4().hex[:8]}.partial"
    scratch.mkdir(PRIVATE, parents=True)
    try:
        yield scratch
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a failed write does not say where
            error.filename = str(beside)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with new_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def _seal(path: Path) -> None:
    """Take away other users' permissions, and flush to disk."""
    path.chmod(path.stat().st_mode & ~0o007)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
