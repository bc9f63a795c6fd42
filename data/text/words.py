"""Notes as words, for the models that read them without an LM."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl
from tokenizers import Tokenizer, models

from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.text.segmenter import CHINESE, Segmenter

UNKNOWN = "[?]"
MOST_WORDS = 50_000
_WORD = re.compile(r"[^\W_]+|\S")


class WordChunker:
    """Like `Chunker`, but a note is one chunk. Token 0 stands for every word that the vocabulary lacks."""

    def __init__(self, tokenizer: Tokenizer, dictionary: str) -> None:
        self.tokenizer = tokenizer
        self.segmenter = Segmenter(dictionary)
        self._ids: dict[str, int] = tokenizer.get_vocab()

    def __call__(self, notes: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
        numbers = {note: number for number, note in enumerate(dict.fromkeys(notes))}
        chunks = [[self._ids.get(word, 0) for word in words_of(note, self.segmenter)] for note in numbers]
        note_numbers = [numbers[note] for note in notes]
        return chunks, [[number] if chunks[number] else [] for number in note_numbers]


def fit_words(parts: Iterable[pl.DataFrame], dictionary: str) -> Tokenizer:
    """The words that enough patients share, from each note's `text` and `patient_id`."""
    segmenter = Segmenter(dictionary)
    uses: Counter[str] = Counter()
    patients: dict[str, set[str]] = {}
    for notes in parts:
        for text, patient in notes.select("text", "patient_id").iter_rows():
            words = set(words_of(text, segmenter))
            uses.update(words)
            for word in words:
                word_patients = patients.setdefault(word, set())
                if len(word_patients) < MIN_PATIENTS:
                    word_patients.add(patient)

    shared = [word for word in uses if len(patients[word]) == MIN_PATIENTS]
    shared.sort(key=lambda word: (-uses[word], word))
    ids = {word: token for token, word in enumerate([UNKNOWN, *shared[:MOST_WORDS]])}
    return Tokenizer(models.WordLevel(ids, UNKNOWN))


def words_of(text: str, segmenter: Segmenter) -> list[str]:
    words: list[str] = []
    for part, is_word in segmenter.parts(text.lower()):
        runs = [part] if is_word else _WORD.findall(part)
        for run in runs:
            if CHINESE.search(run):
                words.extend(segmenter.words(run))
            else:
                words.append(run)
    return words
