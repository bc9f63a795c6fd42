"""A medical glossary: terms that become tokens, and terms that mean the same."""

from pathlib import Path

from chartfuse.data.text.term_lists import read_entries


def read_glossary(path: Path) -> list[list[str]]:
    """Each line's terms, which mean the same."""
    return [entry.terms for entry in read_entries(path, "text.glossary")]
