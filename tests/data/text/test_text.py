"""Text collections, glossaries and augmentation."""

import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chartfuse
from chartfuse import InputError
from chartfuse.data.features.cache import Features
from chartfuse.data.store import Store
from chartfuse.data.text.augmenter import Augmenter
from chartfuse.data.text.glossary import read_glossary
from chartfuse.data.text.settings import AugmentSettings
from support.exports import items

TEXTS = ["Chest pain,\nno fever.", "患者咳嗽三天，无发热。"]
GLOSSARY = [
    ["myocardial infarction", "MI", "heart attack"],
    ["magnesium", "mg"],
    ["no known allergies", "NKA"],
    ["type 2 diabetes", "T2DM"],
    ["multiple sclerosis", "MS"],
    ["mitral stenosis", "MS"],
    ["心肌梗死", "心梗"],
    ["tablet", "tab"],
]


def texts(store):
    return items(Store(store), "notes")["text"].to_list()


def test_text_files_and_columns_give_the_same_notes(tmp_path):
    (tmp_path / "txt" / "inner").mkdir(parents=True)
    (tmp_path / "txt" / "a.txt").write_bytes(b"\xef\xbb\xbf" + TEXTS[0].replace("\n", "\r\n").encode())
    (tmp_path / "txt" / "inner" / "b.txt").write_bytes(TEXTS[1].encode("gb18030"))
    (tmp_path / "txt" / "empty.txt").write_text("\n")
    assert chartfuse.prepare("text", tmp_path / "txt", tmp_path / "store").dropped == {"empty texts": 1}
    assert texts(tmp_path / "store") == TEXTS
    table = pl.DataFrame({"Who": ["007", "7"], "Note": TEXTS})
    for name, write in {
        "t.csv": table.write_csv,
        "t.parquet": table.write_parquet,
        "t.jsonl": table.write_ndjson,
    }.items():
        write(tmp_path / name)
        chartfuse.prepare(
            "text", tmp_path / name, tmp_path / "store", column="note", patient_column="who", overwrite=True
        )
        assert texts(tmp_path / "store") == TEXTS
        assert Store(tmp_path / "store").stays["patient_id"].to_list() == ["7", "7"]
    with pytest.raises(InputError, match=r"has no column text.*--column"):
        chartfuse.prepare("text", tmp_path / "t.csv", tmp_path / "other")


def test_a_glossary_may_be_a_jieba_dictionary(tmp_path):
    (tmp_path / "terms.txt").write_text(
        "\ufeff# terms\r\n心肌梗死 20 n\r\n心衰 n\nCT 5 eng\n\ntype 2 diabetes | T2DM\nheart attack\tMI\n"
    )
    assert read_glossary(tmp_path / "terms.txt") == [
        ["心肌梗死"],
        ["心衰"],
        ["CT"],
        ["type 2 diabetes", "T2DM"],
        ["heart attack", "MI"],
    ]


def test_proposed_terms_are_shared_by_many_training_patients_and_save_tokens(tmp_path, lm):
    rows = [(n, f"Seen for cholecystitis on day {n}. 患者心肌梗死。") for n in range(60)] + [
        (1, "Called Zebulonski " * 99)
    ] * 20
    pl.DataFrame(rows, ["patient", "text"], orient="row").write_csv(tmp_path / "notes.csv")
    chartfuse.prepare("text", tmp_path / "notes.csv", tmp_path / "store", patient_column="patient")
    found = chartfuse.glossary(
        "adapt-notes", {"text.model": lm("llama")}, store=tmp_path / "store", out=tmp_path / "terms.txt"
    )
    assert (
        {"cholecystitis", "心肌梗死"} < set(found.terms) == {term for (term,) in read_glossary(tmp_path / "terms.txt")}
    )
    assert "Zebulonski" not in found.terms
    assert found.tokens_after < found.tokens_before / 2


def test_swaps_leave_negations_numbers_units_and_ambiguous_terms_alone():
    fixed = " Gave 5 mg and 2 tab of magnesium. NKA, no known allergies; T2DM, MS. Ran 3 mi. MILD."
    changed = Augmenter(AugmentSettings(swaps=1), GLOSSARY, seed=0)("No MI. 否认心梗。" + fixed, "stay", 1)
    assert changed in {f"No {term}. 否认心肌梗死。{fixed}" for term in ("myocardial infarction", "heart attack")}


@given(
    st.permutations(
        ["Plan: no MI.", "HISTORY\nFamily:\nMother: MI at 50", "评估：无心梗，37.5℃", "Labs: 4 mg\n\nall fine"]
    ),
    st.integers(0, 99),
)
def test_reordering_moves_whole_sections_and_follows_the_seed(sections, seed):
    note = "\n\n".join(["a man of 70", *sections])
    one, again = (Augmenter(AugmentSettings(reorder=1), [], seed)(note, "stay", 1) for _ in range(2))
    assert one == again
    assert one.startswith("a man of 70")
    assert len(one) == len(note)
    assert all(section in one for section in sections)


def test_only_training_samples_are_augmented(stays, tmp_path):
    (tmp_path / "terms.txt").write_text("cancer | tumour\n")
    settings = stays | {
        "text": {"glossary": tmp_path / "terms.txt", "add_tokens": False},
        "augment": {"swaps": 1, "copies": 1},
    }
    features = Features(chartfuse.featurize("mimic3-mortality", settings))
    arrays, decode = features.arrays, features.featurizer.chunker.tokenizer.decode

    def findings(rows):
        chunks = arrays.note_chunks.take(arrays.sample_notes.take(rows).values).values
        return set(re.findall("cancer|tumour", decode(arrays.chunks.take(chunks).values.tolist())))

    assert [findings(features.rows(split)) for split in ("train", "validation", "test")] == [{"cancer"}] * 3
    assert findings(features.rows("train") + 1) == {"tumour"}
    assert features.samples["split"].null_count() == len(features.rows("train"))
