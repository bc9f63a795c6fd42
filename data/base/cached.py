"""A folder in the cache lists its files' checksums, so that a damaged one is made again and never read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from chartfuse.data.base.console import say
from chartfuse.data.base.documents import Versioned
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import new_folder


class Contents(Versioned):
    FILE: ClassVar[str] = "contents.json"
    KIND: ClassVar[str] = "folder of the cache"
    VERSION: ClassVar[int] = 1


def is_cached(folder: Path) -> bool:
    """Whether `new_cached_folder` wrote the folder, and it is still whole."""
    try:
        _verify(folder, frozenset(map(_stamp, folder.iterdir())))
    except InputError, FileNotFoundError, NotADirectoryError:
        return False
    return True


@contextmanager
def new_cached_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder to fill with files. If another process fills `folder` first, that one is kept."""
    damaged = folder.exists() and not is_cached(folder)
    if damaged:
        say(f"The cache's folder {folder} is damaged, so it is made again.")
    with new_folder(folder, keep_existing=not damaged) as scratch:
        yield scratch
        Contents().save(scratch, scratch.iterdir())


@lru_cache
def _verify(folder: Path, stamps: frozenset[object]) -> None:
    """A process reads the files again only if their `stamps` have changed."""
    Contents.load(folder).verify(folder)


def _stamp(file: Path) -> object:
    status = file.stat()
    return file.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
