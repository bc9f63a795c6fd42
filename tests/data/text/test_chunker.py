import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartfuse.data.text.chunker import Chunker
from support import tiny

PLAIN, FRAMED = tiny.tokenizer(), tiny.tokenizer(framed=True)
PIECES = [
    "fell",
    "off the bed",
    " ",
    " ",
    ". ",
    "\n",
    "\n\n",
    "PLAN: ",
    "患者",
    "发热三天。",
    "，",
    "aaaaaaaa",
    "<s>",
    "😀",
]


def chunked(note, limit, tokenizer=PLAIN):
    chunks, (members,) = Chunker(tokenizer, limit, lowercase=False)([note])
    return [chunks[number] for number in members]


def texts(note, limit):
    return [PLAIN.decode(chunk) for chunk in chunked(note, limit)]


def sentences(count):
    chance = random.Random(0)
    words = ["fell", "from", "the", "top", "slipped", "near", "sharp", "edge", "hot", "soup", "pain", "home"]
    return [" ".join(chance.choices(words, k=chance.randint(4, 9))) + "." for _ in range(count)]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=200).map("".join), st.integers(16, 64))
def test_no_text_is_lost_and_no_chunk_is_over_the_limit(note, limit):
    chunks = chunked(note, limit, FRAMED)
    assert all(2 < len(chunk) <= limit and (chunk[0], chunk[-1]) == (0, 2) for chunk in chunks)
    assert all(token > 2 for chunk in chunks for token in chunk[1:-1])
    assert "".join("".join(FRAMED.decode(chunk) for chunk in chunks).split()) == "".join(note.split())


def test_chunks_end_with_sentences():
    assert all(text.endswith(".") for text in texts(" ".join(sentences(60)), 64))
    assert all(text.endswith("。") for text in texts("患者发热三天，伴有咳嗽。神志清楚，精神尚可。" * 20, 100))


def test_chinese_without_punctuation_is_cut_between_words():
    words = ["高血压", "糖尿病", "冠心病", "心肌梗死"]
    chunks = texts("".join(random.Random(0).choices(words, k=60)), 64)
    assert len(chunks) > 5
    assert all(chunk.endswith(tuple(words)) for chunk in chunks)


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_an_early_edit_leaves_later_chunks_identical(gap):
    note = sentences(200)
    before, after = (texts(gap.join(version), 64) for version in (note, ["the pain is new.", *note[2:]]))
    assert len(before) > 20
    assert before[5:] == after[-len(before[5:]) :]
