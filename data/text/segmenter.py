"""Chinese words, by jieba."""

import io
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from chartfuse.data.text.added_tokens import CHINESE
from chartfuse.data.text.term_lists import read_entries

__all__ = ["CHINESE", "Segmenter", "read_dictionary"]

_TIDY = "# chartfuse dictionary\n"
"""Opens a dictionary that `read_dictionary` wrote. A format-1 model has the user's own file, which only jieba reads."""
_WITHOUT_SIGNS = re.compile(r"[A-Za-z0-9\u4e00-\u9fd5]+")
_FREQUENCY = re.compile(r" \d+$")


class Segmenter:
    """`dictionary` is a jieba user dictionary's text: a term on each line, perhaps with a frequency and a tag."""

    def __init__(self, dictionary: str = "") -> None:
        self.dictionary = dictionary

    def words(self, text: str) -> list[str]:
        """The words, which join to give `text` back."""
        words = []
        for part, is_word in self.parts(text):
            if is_word:
                words.append(part)
            else:
                words.extend(self._jieba.cut(part, HMM=False))
        return words

    def terms(self, text: str) -> list[str]:
        """The words, without spaces and punctuation."""
        return [word for word in self.words(text) if word.isalnum() or word in self._compounds]

    def parts(self, text: str) -> list[tuple[str, bool]]:
        """The text, cut around the dictionary's compounds, with whether each part is one."""
        if not self._compounds:
            return [(text, False)]
        return [(part, place % 2 == 1) for place, part in enumerate(self._compound.split(text)) if part]

    @cached_property
    def _compounds(self) -> set[str]:
        """The Chinese words that jieba would cut at a sign or a Greek letter, as `β-受体阻滞剂`."""
        if not self.dictionary.startswith(_TIDY):
            return set()
        words = (_FREQUENCY.sub("", line) for line in self.dictionary.splitlines() if not line.endswith(" 0"))
        return {word for word in words if CHINESE.search(word) and not _WITHOUT_SIGNS.fullmatch(word)}

    @cached_property
    def _compound(self) -> re.Pattern[str]:
        longest_first = sorted(self._compounds, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    @cached_property
    def _jieba(self) -> Any:
        import jieba

        segmenter = jieba.Tokenizer()
        # jieba would otherwise load its word list from a cache that any user of the machine can write.
        segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
        segmenter.initialized = True
        segmenter.load_userdict(io.StringIO(self.dictionary.removeprefix(_TIDY)))
        return segmenter


def read_dictionary(path: Path) -> str:
    """A user's dictionary in jieba's own format. Each word is there in lower case too, as most models read notes."""
    frequencies = {
        spelling: entry.frequency
        for entry in read_entries(path, "text.dictionary", commas_always_part=True)
        for term in entry.terms
        for spelling in (term, term.lower())
    }
    lines = (word if frequency is None else f"{word} {frequency}" for word, frequency in frequencies.items())
    return _TIDY + "".join(f"{line}\n" for line in lines)
