"""The tokens that a glossary's terms add to an LM's tokenizer."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any, Self

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from chartfuse.data.base.documents import Settings
from chartfuse.data.base.errors import InputError

CHINESE = re.compile(r"[\u4e00-\u9fff]")
_MARK = "\ufdd0"
"""A code point that Unicode keeps for a program's own use."""


class AddedTokens(Settings):
    first: int
    """The id of the first. The others follow it."""
    spellings: list[str]
    pieces: list[list[int]]
    """The tokens that each took before."""
    whole_words: bool = False
    """In format 1, a term also matched the start of a longer word."""

    @classmethod
    def plan(cls, tokenizer: Tokenizer, terms: Iterable[str], lowercase: bool, whole_words: bool = True) -> Self | None:
        """A token for each term that takes several. It includes the space before a word, so no text is lost."""
        spellings = dict.fromkeys(as_token(term.lower() if lowercase else term) for term in terms)
        pieces = {}
        for spelling in spellings:
            ids = tokenizer.encode(spelling, add_special_tokens=False).ids
            if len(ids) > 1 and tokenizer.token_to_id(spelling) is None:
                pieces[spelling] = ids
        if not pieces:
            return None
        first = max(tokenizer.get_vocab().values()) + 1
        return cls(first=first, spellings=list(pieces), pieces=list(pieces.values()), whole_words=whole_words)

    def extend(self, tokenizer: Tokenizer) -> Tokenizer:
        """A copy of the tokenizer, with these tokens."""
        extended = Tokenizer.from_str(tokenizer.to_str())
        self.add_to(extended)
        return extended

    def add_to(self, tokenizer: Tokenizer) -> None:
        words = {spelling for spelling in self.spellings if self.whole_words and spelling.startswith(" ")}
        if words:
            _mark_starts(tokenizer, words)
        tokens = [
            AddedToken(spelling, single_word=spelling in words, normalized=spelling in words, special=False)
            for spelling in self.spellings
        ]
        tokenizer.add_tokens(tokens)

        ids = [tokenizer.token_to_id(spelling) for spelling in self.spellings]
        if ids != list(range(self.first, self.first + len(self.pieces))):
            raise InputError("text.glossary: this LM's tokenizer has gaps in its ids, so tokens cannot be added to it.")


def as_token(term: str) -> str:
    return term if CHINESE.search(term) else f" {term}"


def _mark_starts(tokenizer: Tokenizer, spellings: set[str]) -> None:
    """Let a `single_word` token that begins with a space follow a word, which `tokenizers` alone does not.

    A mark is put before that space, and dropped once the added tokens are found. The library's own remedy, `lstrip`,
    would lose the space and any line break before the term.
    """
    normalizer = tokenizer.normalizer
    pre_tokenizer = tokenizer.pre_tokenizer
    decoder = tokenizer.decoder

    if normalizer:
        spellings = {normalizer.normalize_str(spelling) for spelling in spellings}
    # Grouped by how they begin, so that a word is tried against few terms.
    groups = []
    for start, group in groupby(sorted(spellings), lambda spelling: spelling[:2]):
        endings = "|".join(re.escape(spelling[2:]) for spelling in group)
        groups.append(f"{re.escape(start)}(?:{endings})")

    mark = normalizers.Replace(Regex(rf"(?<=\w)(?=\W)(?=(?:{'|'.join(groups)})(?!\w))"), _MARK)
    drop = pre_tokenizers.Split(_MARK, "removed")
    tokenizer.normalizer = normalizers.Sequence([*_steps(normalizer, normalizers.Sequence), mark])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([drop, *_steps(pre_tokenizer, pre_tokenizers.Sequence)])
    if decoder:  # a term that holds another holds its mark too
        tokenizer.decoder = decoders.Sequence([decoders.Replace(_MARK, ""), decoder])


def _steps(step: Any, sequence: Any) -> list[Any]:
    """`tokenizers` keeps only the first step of a sequence that is put into another."""
    if step is None:
        return []
    return list(step) if isinstance(step, sequence) else [step]
