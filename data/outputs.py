"""Outputs appear by rename, whole or not at all, and other users of the machine cannot read them."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chartfuse.data.errors import InputError

PRIVATE = 0o770


def check_free(path: Path, overwrite: bool, marker: str | None = None) -> None:
    """Refuse to replace what is at `path`. A folder is replaced only if it holds `marker`, which makes it ours."""
    if not path.exists() or (marker and path.is_dir() and not any(path.iterdir())):
        return
    if not ((path / marker).exists() if marker else path.is_file()):
        raise InputError(f"{path} exists and is not an earlier output of this command. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite to replace it.")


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
            if not (keep_existing and isinstance(error, OSError) and path.is_dir()):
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
    path.chmod(path.stat().st_mode & ~0o007)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
