"""Notes as words, for the models that read them without an LM."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl
from tokenizers import Tokenizer, models

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.text.segmenter import CHINESE, Segmenter

UNKNOWN, MOST_WORDS = "[?]", 50_000
_WORD = re.compile(r"[^\W_]+|\S")


class WordChunker:
    """Like `Chunker`, but a note is one chunk. Token 0 stands for every word that the vocabulary lacks."""

    def __init__(self, tokenizer: Tokenizer, dictionary: str) -> None:
        self.tokenizer, self.segmenter = tokenizer, Segmenter(dictionary)
        self._ids: dict[str, int] = tokenizer.get_vocab()

    def __call__(self, notes: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        numbers = {note: number for number, note in enumerate(dict.fromkeys(notes))}
        chunks = [[self._ids.get(word, 0) for word in words_of(note, self.segmenter)] for note in numbers]
        return chunks, [[number] if chunks[number] else [] for number in map(numbers.__getitem__, notes)]


def fit_words(parts: Iterable[pl.DataFrame], dictionary: str) -> Tokenizer:
    """The words that enough patients share, from each note's `text` and `patient_id`."""
    segmenter, uses, patients = Segmenter(dictionary), Counter[str](), dict[str, set[str]]()
    for notes in parts:
        for text, patient in notes.select("text", "patient_id").iter_rows():
            uses.update(words := set(words_of(text, segmenter)))
            for word in words:
                if len(own := patients.setdefault(word, set())) < MIN_PATIENTS:
                    own.add(patient)
    shared = sorted((word for word in uses if len(patients[word]) == MIN_PATIENTS), key=lambda w: (-uses[w], w))
    return Tokenizer(models.WordLevel({word: n for n, word in enumerate([UNKNOWN, *shared[:MOST_WORDS]])}, UNKNOWN))


def words_of(text: str, segmenter: Segmenter) -> list[str]:
    runs = [
        run for part, is_word in segmenter.parts(text.lower()) for run in ([part] if is_word else _WORD.findall(part))
    ]
    return [word for run in runs for word in (segmenter.words(run) if CHINESE.search(run) else [run])]
