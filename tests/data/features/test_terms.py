"""Glossaries and jieba dictionaries, as people have them."""

import pytest
import transformers

from chartfuse import InputError
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.glossary import read_glossary
from chartfuse.data.text.segmenter import Segmenter, read_dictionary
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.data.text.words import words_of
from support import tiny

MEANINGS = [["pulmonary embolism", "PE"], ["1,25-dihydroxyvitamin D"], ["肺栓塞", "肺梗"]]


def written(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeff# terms\r\npulmonary embolism | PE\r\n\r\n1,25-dihydroxyvitamin D\r\n肺栓塞｜肺梗\r\n"),
        ("a.txt", "pulmonary embolism,PE\n1,25-dihydroxyvitamin D\n肺栓塞，肺梗\n"),
        ("a.txt", "pulmonary embolism; PE\n1,25-dihydroxyvitamin D 7 nz\n肺栓塞、肺梗\u30009 n\n"),
        (
            "a.tsv",
            "term\tsynonym\tfreq\npulmonary embolism\tPE\t1,200\n1,25-dihydroxyvitamin D\t\t3\n肺栓塞\t肺梗\t5\tn",
        ),
        ("a.csv", 'Term,Synonym\r\npulmonary embolism, PE\r\n"1,25-dihydroxyvitamin D",\r\n,\r\n肺栓塞,肺梗\r\n'),
        (
            "a.csv",
            'Our terms\nterm,alias,count,remarks\n"pulmonary\nembolism",PE,n/a,checked\n'
            '"1,25-dihydroxyvitamin D",-,2E+01,\n肺栓塞|肺梗,,,new\n',
        ),
        ("a.csv", "1;pulmonary embolism;PE\n2;1,25-dihydroxyvitamin D;\n3;肺栓塞;肺梗\n"),
    ],
)
def test_a_glossary_gives_the_same_terms_however_it_is_saved(tmp_path, name, text):
    assert read_glossary(written(tmp_path, name, text)) == MEANINGS


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_a_glossary_may_be_in_any_encoding_that_a_table_may(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("肺栓塞\t肺梗\n心力衰竭\t心衰\n", encoding=encoding)
    assert read_glossary(tmp_path / "a.txt") == [["肺栓塞", "肺梗"], ["心力衰竭", "心衰"]]


def test_a_number_is_a_frequency_only_where_the_file_shows_it(tmp_path):
    assert read_glossary(written(tmp_path, "a.txt", "dyspnea 120\nheart attack 7\n")) == [["dyspnea"], ["heart attack"]]
    assert read_glossary(written(tmp_path, "a.txt", "dyspnea\ndiabetes type 2\n")) == [["dyspnea"], ["diabetes type 2"]]


def test_a_comma_that_may_belong_to_a_term_is_asked_about(tmp_path):
    with pytest.raises(InputError, match=r"line 2: a comma may part two terms.*\|"):
        read_glossary(written(tmp_path, "a.txt", "dyspnea\nfracture, open\n"))
    assert read_glossary(written(tmp_path, "a.txt", "dyspnea |\nfracture, open\n")) == [["dyspnea"], ["fracture, open"]]


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3"])
def test_a_term_is_one_token_as_a_whole_word_only_and_no_text_is_lost(lm, tmp_path, architecture):
    source = VocabularySource(lm(architecture), False)
    base, _ = source.pretrained()
    added = AddedTokens.plan(base.backend_tokenizer, ["PE", "acute PE", "2型糖尿病"], lowercase=False)
    source.save(tmp_path, added)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    pe, acute, diabetes = range(added.first, added.first + 3)
    for text, expected in {
        "on PEEP, PE2 or acute PEA": base.encode("on PEEP, PE2 or acute PEA"),
        "no PE.\n PE": [*base.encode("no"), pe, *base.encode(".\n"), pe],
        "an acute PE": [*base.encode("an"), acute],
        "患2型糖尿病": [*base.encode("患"), diabetes],
    }.items():
        assert saved.encode(text) == added.extend(base.backend_tokenizer).encode(text).ids == expected
        assert saved.decode(expected) == text


def test_a_format_1_adapters_terms_match_as_they_did():
    base = tiny.tokenizer()
    added = AddedTokens(first=base.get_vocab_size(), spellings=[" PE"], pieces=[base.encode(" PE").ids])
    assert added.extend(base).encode("on PEEP").ids == [*base.encode("on").ids, added.first, *base.encode("EP").ids]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeff乙肝E抗原 50 n\r\nβ-受体阻滞剂\r\n"),
        ("a.txt", "乙肝E抗原\t50\tN\nβ-受体阻滞剂\t8\n"),
        ("a.txt", "乙肝E抗原   50\nβ-受体阻滞剂, 8\n"),
        ("a.csv", "词语,词频\n乙肝E抗原,50\nβ-受体阻滞剂,8\n"),
    ],
)
def test_a_dictionary_gives_its_words_however_it_is_saved(tmp_path, name, text):
    segmenter, note = Segmenter(read_dictionary(written(tmp_path, name, text))), "查乙肝E抗原，用β-受体阻滞剂"
    assert segmenter.words(note) == ["查", "乙肝E抗原", "，", "用", "β-受体阻滞剂"]
    assert words_of(note, segmenter) == ["查", "乙肝e抗原", "，", "用", "β-受体阻滞剂"]
    assert segmenter.terms(note.lower()) == ["查", "乙肝e抗原", "用", "β-受体阻滞剂"]


def test_a_format_1_models_dictionary_cuts_as_it_did():
    assert words_of("β-受体", Segmenter("β-受体 50\n")) == ["β", "-", "受体"]
