"""Other ways to write a note. Negations, numbers and units are never changed."""

import random
import re
from collections import Counter

from chartfuse.data.text.chunker import HEADING
from chartfuse.data.text.settings import AugmentSettings

_NEGATION = r"no|not|non|none|nor|never|neither|without|wo|w/o|neg|negative|den(?:y|ies|ied)|absen(?:t|ce)|free|r/o"
_UNIT = r"[mµμnpk]?(?:g|l|m|mol|eq)|mcg|dl|cc|cm|i?u|units?|mmhg|bpm|lbs?|oz|percent|(?:milli|micro|kilo)\w+|grams?"
_FIXED = re.compile(
    rf"\d|n't|\b(?:{_NEGATION}|{_UNIT})\b|[%℃°无不未没非否阴零一二两三四五六七八九十百千克升]", re.IGNORECASE
)
_AFTER_NUMBER = re.compile(r"\d[\s/-]*$")
_SECTION_START = re.compile(rf"\n[^\S\n]*\n\s*(?={HEADING})")


class Augmenter:
    def __init__(self, settings: AugmentSettings, glossary: list[list[str]], seed: int) -> None:
        self._settings = settings
        self._seed = seed
        self._synonyms = _synonyms(glossary)
        self._terms = _any_term(glossary)

    def __call__(self, note: str, sample: str, copy: int) -> str:
        """Copy 0 is the note itself. A section that a sample copies forward changes the same way each time."""
        if not copy:
            return note
        starts = [match.end() for match in _SECTION_START.finditer(note)]
        sections = [note[start:end].rstrip() for start, end in zip([0, *starts], [*starts, None], strict=True)]
        sections = [self._swapped(section, self._rng(sample, copy, section)) for section in sections]

        rng = self._rng(sample, copy, note)
        if rng.random() < self._settings.reorder:
            first = 0 if re.match(HEADING, note) else 1  # what comes before any heading stays there
            sections[first:] = rng.sample(sections[first:], len(sections[first:]))
        return "\n\n".join(sections)

    def _swapped(self, text: str, rng: random.Random) -> str:
        def swap(match: re.Match[str]) -> str:
            synonyms = self._synonyms.get(match[0].lower())
            is_unit = _AFTER_NUMBER.search(text[max(match.start() - 4, 0) : match.start()])
            if synonyms and not is_unit and rng.random() < self._settings.swaps:
                return rng.choice(synonyms)
            return match[0]

        return self._terms.sub(swap, text) if self._synonyms else text

    def _rng(self, sample: str, copy: int, text: str) -> random.Random:
        return random.Random(f"{self._seed}:{sample}:{copy}:{text}")


def _synonyms(glossary: list[list[str]]) -> dict[str, list[str]]:
    """What each term, in lower case, may be swapped for. A term with two meanings is never swapped in or out."""
    meanings: Counter[str] = Counter()
    for terms in glossary:
        meanings.update({term.lower() for term in terms})

    synonyms = {}
    for terms in glossary:
        safe = [term for term in terms if meanings[term.lower()] == 1 and not _FIXED.search(term)]
        for term in safe:
            if others := [other for other in safe if other != term]:
                synonyms[term.lower()] = others
    return synonyms


def _any_term(glossary: list[list[str]]) -> re.Pattern[str]:
    """Matches every term, longest first, so that none is changed from within. An abbreviation keeps its case."""
    longest_first = sorted({term for terms in glossary for term in terms}, key=lambda term: (-len(term), term))
    if not longest_first:
        return re.compile("$^")
    spellings = (re.escape(term) if term.isupper() else f"(?i:{re.escape(term)})" for term in longest_first)
    return re.compile(rf"(?<![A-Za-z0-9'/-])(?:{'|'.join(spellings)})(?![A-Za-z'/-])|$^")
