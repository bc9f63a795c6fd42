"""The errors that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(Exception):
    """Bad input or settings. The message names the file, column or key, and the remedy."""


class StoppedError(Exception):
    """A signal stopped a run before its end. It was saved, and the same call resumes it."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests what a mistyped word was meant to be."""
    choices = list(known)
    if matches := get_close_matches(word, choices, n=1):
        return f"Did you mean {matches[0]}?"
    return f"Choose from: {', '.join(choices[:40]) or '(nothing)'}."


def require(package: str, setting: str, remedy: str | None = None) -> None:
    if not find_spec(package):
        remedy = remedy or f"Run `pip install {package}`."
        raise InputError(f"{setting} needs {package}, which is not installed. {remedy}")


def first_line(error: BaseException) -> str:
    """A library's complaint, short enough to quote in a message of ours."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:300]
