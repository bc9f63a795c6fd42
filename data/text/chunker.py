"""Cuts notes into chunks of tokens. No text is dropped, and no chunk is over the limit.

Each cut depends only on the text near it, so an edit early in a copied note leaves the later chunks as they were.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from tokenizers import Tokenizer

from chartfuse.data.base.ragged import Array
from chartfuse.data.text.segmenter import CHINESE, Segmenter

SHORT_PARAGRAPH = 80
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n\s*")
HEADING = r"[A-Z][\w /&()-]{1,40}:|[A-Z][A-Z /&]{3,40}\n|[\u4e00-\u9fff]{2,12}[:：]|【"
# Places to cut, from the worst to the best. Each pattern ends where the next chunk may start.
_WORD = re.compile(r"\S(?=\s)")
_CLAUSE = re.compile(r"[,:](?=\s)|[，：、]")
_LINE = re.compile(r"\n")
_SENTENCE = re.compile(r"[^\W\d][.!?;]+[\"')]*(?=\s)|[。！？；]+[”’）]*")
_SECTION = re.compile(rf"\n(?=[ \t]*(?:{HEADING}))")


class Chunker:
    def __init__(self, tokenizer: Tokenizer, limit: int, lowercase: bool, dictionary: str = "") -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a note stays text
        self.tokenizer = tokenizer
        self.lowercase = lowercase
        self.segmenter = Segmenter(dictionary)

        framed = tokenizer.encode("a")
        inner = [place for place, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self._opening = framed.ids[: inner[0]]  # special tokens, such as [CLS] and [SEP]
        self._closing = framed.ids[inner[-1] + 1 :]
        self._room = limit - len(self._opening) - len(self._closing)

    def __call__(self, notes: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        """The chunks' tokens, and each note's chunks by their numbers. A repeated paragraph is tokenised once."""
        split = [list(_paragraphs(note.lower() if self.lowercase else note)) for note in notes]
        distinct = list(dict.fromkeys(paragraph for note in split for paragraph in note))

        chunks: list[list[int]] = []
        numbers: dict[str, range] = {}
        for paragraph, encoding in zip(distinct, self.tokenizer.encode_batch(distinct, False, False), strict=True):
            ids = encoding.ids
            cuts: list[int] = []
            if len(ids) > self._room:
                cuts = self._cuts(_cut_scores(paragraph, np.array(ids), encoding.offsets, self.segmenter))
            first = len(chunks)
            pieces = (ids[start:end] for start, end in pairwise([0, *cuts, len(ids)]))
            chunks.extend(self._opening + piece + self._closing for piece in pieces if piece)
            numbers[paragraph] = range(first, len(chunks))
        return chunks, [[number for paragraph in note for number in numbers[paragraph]] for note in split]

    def _cuts(self, scores: Array) -> list[int]:
        """Cut at the best place, and again in each part that is still too long."""
        margin = max(self._room // 8, 1)
        cuts = []
        spans = [(0, len(scores))]
        while spans:
            start, end = spans.pop()
            if end - start > self._room:
                inside = scores[start + margin : end - margin + 1]
                best = np.flatnonzero(inside == inside.max())
                cut = start + margin + int(best[len(best) // 2])
                cuts.append(cut)
                spans += [(start, cut), (cut, end)]
        return sorted(cuts)


def _paragraphs(note: str) -> Iterator[str]:
    """A short paragraph, such as a heading, stays with the next one."""
    held = ""
    for paragraph in _BLANK_LINE.split(note.replace("\r\n", "\n").strip()):
        held += paragraph
        if len(paragraph) >= SHORT_PARAGRAPH:
            yield held
            held = ""
        elif held:
            held += "\n\n"
    if held:
        yield held.rstrip()


def _cut_scores(text: str, ids: Array, offsets: Sequence[tuple[int, int]], segmenter: Segmenter) -> Array:
    """How good a cut before each token is: by the kind of boundary, then by a hash of the tokens that follow."""
    levels = _boundary_levels(text, offsets, segmenter)
    tie_breaks = _hash_of_next_tokens(ids) >> np.uint64(8)
    scores: Array = (levels << np.uint64(56)) | tie_breaks
    return scores


def _boundary_levels(text: str, offsets: Sequence[tuple[int, int]], segmenter: Segmenter) -> Array:
    """The kind of boundary before each token: 1 inside a word, 2 between words, and so on up to a section's start."""
    starts, ends = np.array(offsets).T
    boundaries = [
        [match.end() for match in kind.finditer(text)] for kind in (_WORD, _CLAUSE, _LINE, _SENTENCE, _SECTION)
    ]
    if CHINESE.search(text):
        boundaries[0] += accumulate(map(len, segmenter.words(text)))

    levels = np.ones(len(offsets) + 1, np.uint64)
    for level, places in enumerate(boundaries, 2):
        levels[np.searchsorted(ends, places, side="right")] = level
    levels[1:-1][starts[1:] < ends[:-1]] = 0  # inside a character of several tokens
    return levels[:-1]


def _hash_of_next_tokens(ids: Array) -> Array:
    following = np.pad(ids, (0, 8)).astype(np.uint64)
    mixed = np.zeros(len(ids), np.uint64)
    for ahead in range(8):
        mixed = (mixed ^ following[ahead : ahead + len(ids)]) * np.uint64(0x9E3779B97F4A7C15)
    return mixed
