"""A medical glossary: terms that become tokens, and terms that mean the same."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from tokenizers import AddedToken, Tokenizer

from chartfuse.data.documents import Settings
from chartfuse.data.errors import InputError
from chartfuse.data.text.segmenter import CHINESE, read_dictionary

# jieba's `term frequency tag`. An English term may itself hold spaces and numbers, so there both fields are needed.
_CHINESE_ENTRY, _OTHER_ENTRY = re.compile(r"(.+?)(?: \d+)?(?: [a-z]+)?"), re.compile(r"(\S+) \d+ [a-z]{1,3}")


def read_glossary(path: Path) -> list[list[str]]:
    """Each line's terms. Those on one line, parted by `|` or a tab, mean the same."""
    lines = (line for line in read_dictionary(path).splitlines() if not line.lstrip().startswith("#"))
    entries = [terms for line in lines if (terms := [_term(one) for one in re.split(r"[|\t]", line) if one.strip()])]
    if not entries:
        raise InputError(f"text.glossary={path} holds no terms. Write one on each line.")
    return entries


def _term(entry: str) -> str:
    entry = " ".join(entry.split())
    match = (_CHINESE_ENTRY if CHINESE.search(entry) else _OTHER_ENTRY).fullmatch(entry)
    return match[1] if match else entry


class AddedTokens(Settings):
    first: int
    """The id of the first. The others follow it."""
    spellings: list[str]
    pieces: list[list[int]]
    """The tokens that each took before."""

    @classmethod
    def plan(cls, tokenizer: Tokenizer, terms: Iterable[str], lowercase: bool) -> Self | None:
        """A token for each term that takes several. It includes the space before a word, so no text is lost."""
        spellings = dict.fromkeys(as_token(term.lower() if lowercase else term) for term in terms)
        pieces = {one: tokenizer.encode(one, add_special_tokens=False).ids for one in spellings}
        pieces = {one: ids for one, ids in pieces.items() if len(ids) > 1 and tokenizer.token_to_id(one) is None}
        first = max(tokenizer.get_vocab().values()) + 1
        return cls(first=first, spellings=list(pieces), pieces=list(pieces.values())) if pieces else None

    @property
    def tokens(self) -> list[AddedToken]:
        return [AddedToken(spelling, normalized=False, special=False) for spelling in self.spellings]

    def extend(self, tokenizer: Tokenizer) -> Tokenizer:
        extended = Tokenizer.from_str(tokenizer.to_str())
        extended.add_tokens(self.tokens)
        if [extended.token_to_id(one) for one in self.spellings] != [self.first + n for n in range(len(self.pieces))]:
            raise InputError("text.glossary: this LM's tokenizer has gaps in its ids, so tokens cannot be added to it.")
        return extended


def as_token(term: str) -> str:
    return term if CHINESE.match(term) else f" {term}"
