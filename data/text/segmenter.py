"""Chinese words, by jieba."""

import io
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from chartfuse.data.errors import InputError

CHINESE = re.compile(r"[\u4e00-\u9fff]")


class Segmenter:
    """`dictionary` is a jieba user dictionary's text: a term on each line, perhaps with a frequency and a tag."""

    def __init__(self, dictionary: str = "") -> None:
        self.dictionary = dictionary

    def words(self, text: str) -> list[str]:
        """The words, which join to give `text` back."""
        return list(self._jieba.cut(text, HMM=False))

    @cached_property
    def _jieba(self) -> Any:
        import jieba

        segmenter = jieba.Tokenizer()
        # jieba would otherwise load its word list from a cache that any user of the machine can write.
        segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
        segmenter.initialized = True
        segmenter.load_userdict(io.StringIO(self.dictionary))
        return segmenter


def read_dictionary(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as jieba's dictionaries are. Save it as UTF-8.") from error
