"""A note as passages that can be taken out of it: its sentences, or its words."""

import re
from collections.abc import Container, KeysView
from dataclasses import dataclass
from functools import cached_property
from typing import Self

# Each matches the space between two passages, which Chinese does without.
BETWEEN_SENTENCES = re.compile(
    r"""(
        (?<=[^\W\d][.!?;])\s+ | (?<=\d\d\.)\s+ | (?<=[。！？；])\s*
        | (?<=[a-z]:)[ ]+(?=[A-Z][a-z]*[ ][a-z]) | (?<=：)(?=[\u4e00-\u9fff]{3})  # a sentence after its heading
        | \n\s*\n\s*
        | \n\s*(?![\sa-z])  # a line that starts in lower case goes on with the sentence
    )""",
    re.VERBOSE,
)
BETWEEN_WORDS = re.compile(r"(\s+|(?<=[。！？；，、：])\s*)")


@dataclass(frozen=True)
class Passages:
    opening: str
    """What stays whichever passages go, such as the name of a table's column."""
    pieces: list[tuple[str, str]]
    """Each passage, and the space after it."""

    @classmethod
    def of(cls, text: str, between: re.Pattern[str], opening: str = "") -> Self:
        if not text.startswith(opening):
            opening = ""
        parts = between.split(text.removeprefix(opening))
        return cls(opening, list(zip(parts[::2], [*parts[1::2], ""], strict=True)))

    @cached_property
    def texts(self) -> KeysView[str]:
        """The distinct passages, in order. A heading is none."""
        return dict.fromkeys(text for text, _ in self.pieces if text and not text.endswith((":", "："))).keys()

    def without(self, unwanted: Container[str]) -> str:
        """The note's text. Of the spaces around a passage that goes, the wider stays, so that paragraphs stay apart."""
        kept: list[str] = []
        for passage, space in self.pieces:
            if passage not in unwanted:
                kept += [passage, space]
            elif kept:
                kept[-1] = max(kept[-1], space, key=lambda space: space.count("\n"))
        text = "".join(kept).strip()
        return self.opening + text if text else ""
