import unicodedata
from datetime import date, datetime

import meds
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from support.exports import after, items, write_meds


def test_births_and_deaths_may_be_prefixes_and_splits_may_have_other_names(tmp_path):
    rows = [
        (1, after(-9000), f"{meds.birth_code}//home"),
        (1, after(0), "ADMISSION"),
        (1, after(5), f"{meds.death_code}//cardiac"),
        (2, None, meds.death_code),
        (2, after(0), "ADMISSION"),
    ]
    splits = pl.DataFrame({"subject_id": [1, 2], "split": [meds.tuning_split, "pilot"]})
    write_meds(tmp_path / "raw", pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row"), splits)
    assert chartfuse.prepare("meds", tmp_path / "raw", tmp_path / "store").dropped == {"deaths, which are outcomes": 2}
    store = Store(tmp_path / "store")
    assert store.stays.sort("id")["born", "admitted", "split"].rows() == [
        (after(-9000), after(0), "validation"),
        (None, after(0), None),
    ]
    assert (items(store, "events")["name"].to_list(), store.manifest.kept["static"]) == (["ADMISSION"] * 2, 0)


def write(folder, rows, columns="subject_id time code numeric_value text_value", **metadata):
    """A data set as it is given, whether or not MEDS 0.4 allows it."""
    (folder / "data").mkdir(parents=True)
    (folder / "metadata").mkdir()
    pl.DataFrame(rows, columns.split(), orient="row").write_parquet(folder / "data" / "0.parquet")
    for name, table in metadata.items():
        pl.DataFrame(table).write_parquet(folder / "metadata" / f"{name}.parquet")
    return folder


def prepared(raw, **options):
    chartfuse.prepare("meds", raw, raw.with_suffix(".store"), overwrite=True, **options)
    return Store(raw.with_suffix(".store"))


def events(store, subject="1"):
    rows = items(store, "events").filter(id=subject).drop_nulls("name")
    return [(name, value and round(value, 3)) for name, value in rows["name", "value"].rows()]


def static(store, subject="1"):
    return items(store, "static").filter(id=subject).drop_nulls("name")["name", "number", "category"].rows()


def test_version_0_3_is_read_with_its_splits(tmp_path):
    splits = {"patient_id": [1], "split": ["held_out"]}
    raw = write(
        tmp_path / "raw", [(1, after(0), "HR", 61.0)], "patient_id time code numeric_value", patient_splits=splits
    )
    store = prepared(raw)
    assert (events(store), store.stays["split"].item()) == ([("HR", 61)], "test")


def test_a_number_is_read_from_text_and_a_missing_one_is_not_one(tmp_path):
    texts = ["1.4", " <0.5", "2,6", "1,200", "≥1,300", "-1,400", "038.9", "POS", None, " "]
    store = prepared(write(tmp_path / "raw", [(1, after(n), "LAB", None, text) for n, text in enumerate(texts)]))
    others = [("LAB=038.9", None), ("LAB=POS", None), ("LAB", None), ("LAB", None)]
    assert events(store) == [
        ("LAB", 1.4),
        ("LAB", 0.5),
        ("LAB", 2.6),
        ("LAB", 1200),
        ("LAB", 1300),
        ("LAB", -1400),
        *others,
    ]


def test_numbers_under_another_header_are_read_or_asked_about(tmp_path):
    for value in (61.0, "61"):
        raw = write(
            tmp_path / f"raw-{type(value).__name__}", [(1, after(0), "HR", value)], "subject_id time code value"
        )
        assert events(prepared(raw)) == [("HR", 61)]
    raw = write(tmp_path / "raw", [(1, after(0), "HR", 61.0)], "person time code result")
    with pytest.raises(InputError, match="--map numeric_value=result"):
        prepared(raw, columns={"subject_id": "person"})
    assert events(prepared(raw, columns={"subject_id": "person", "numeric_value": "result"})) == [("HR", 61)]
    assert events(prepared(raw, columns={"subject_id": "person", "numeric_value": ""})) == [("HR", None)]


def test_every_static_code_and_text_is_a_field_with_its_description(tmp_path):
    own = [("GENDER//F", None), ("ICD//J45", None), ("ICD//E11", None), ("ALLERGY", "latex"), ("ALLERGY", "nuts")]
    rows = [(n, None, code, None, text) for n in range(11) for code, text in own]
    rows += [(1, None, "ICD//Q87", None, None), (1, None, "NOTE", None, "A long note that has no time at all, alas.")]
    codes = {"code": ["ICD//J45", "ICD//Q87", "UNUSED"], "description": ["Asthma", "Marfan", "Unused"]}
    store = prepared(write(tmp_path / "raw", rows, codes=codes))
    fields = dict.fromkeys(["ALLERGY=latex", "ALLERGY=nuts", "ICD//E11", "ICD//J45", "ICD//Q87"], "yes")
    assert {name: category for name, _, category in static(store)} == fields | {"GENDER": "F"}
    assert store.manifest.descriptions == {"ICD//J45": "Asthma", "ICD//Q87": "Marfan"}
    phrases = [phrase for words in store.manifest.wording.values() for phrase in words.values()]
    assert phrases == ["ALLERGY latex", "ALLERGY nuts", "GENDER F", "ICD E11", "Asthma"]  # and none of one patient


def test_a_row_that_lost_its_time_is_not_known_from_the_start(tmp_path):
    rows = [(1, after(0), "LACTATE", 2.0, None), (1, None, "LACTATE", 9.0, None), (1, None, "HEIGHT", 170.0, None)]
    store = prepared(write(tmp_path / "own", rows))
    assert (static(store), events(store)) == ([("HEIGHT", 170, None)], [("LACTATE", 2)])

    raw = write(tmp_path / "raw", [*rows, (2, None, "LACTATE", 8.0, None), (2, after(0), "ADMISSION", None, None)])
    with pytest.raises(InputError, match=r"subject 2 has LACTATE only without a time.*--untimed drop"):
        prepared(raw)
    assert static(prepared(raw, untimed="drop"), "2") == []
    assert static(prepared(raw, untimed="static"), "2") == [("LACTATE", 8, None)]


def test_a_new_subjects_input_does_not_depend_on_the_other_new_subjects(tmp_path):
    def usual(n):
        return [(n, None, "HEIGHT", 170.0, None), (n, after(0), "DRUG", None, None), (n, after(1), "NA", 140.0, None)]

    reading = prepared(write(tmp_path / "raw", [row for n in range(11) for row in usual(n)])).manifest.reading
    own = [*usual(1)[:2], (1, after(1), "NA", None, None)]
    others = [(2, after(0), "HEIGHT", 160.0, None), (2, after(0), "DRUG", 5.0, None), *usual(2)]
    for name, rows in (("alone", own), ("pooled", own + others)):
        store = open_stays("meds", [write(tmp_path / name, rows)], tmp_path / f"{name}.store", reading=reading)
        assert (static(store), events(store)) == ([("HEIGHT", 170, None)], [("DRUG", None), ("NA", None)])


def test_a_codes_units_stay_apart(tmp_path):
    results = [(90.0, "mg/dL"), (100.0, "MG/DL"), (110.0, "mg/dL"), (5.5, "mmol/L")]
    rows = [(1, after(n), "GLUCOSE", *result) for n, result in enumerate(results)]
    store = prepared(write(tmp_path / "raw", rows, "subject_id time code numeric_value unit"))
    assert events(store) == [("GLUCOSE", 90), ("GLUCOSE", 100), ("GLUCOSE", 110), ("GLUCOSE [mmol/l]", 5.5)]
    assert store.manifest.units == {"GLUCOSE": "mg/dL"}


def test_a_zone_is_the_stores_clock_and_a_date_is_known_from_the_next_midnight(tmp_path):
    noon = pl.Series([datetime(2024, 7, 1, 12)]).dt.replace_time_zone("Asia/Shanghai")
    raw = write(tmp_path / "zoned", [(1, after(0), "HR")], "subject_id time code")
    pl.DataFrame({"subject_id": [1], "time": noon, "code": ["HR"]}).write_parquet(raw / "data" / "0.parquet")
    store = prepared(raw)
    assert (store.manifest.timezone, items(store, "events")["time"].item().hour) == ("Asia/Shanghai", 12)
    pl.DataFrame({"subject_id": [2], "time": [after(0)], "code": ["HR"]}).write_parquet(raw / "data" / "1.parquet")
    with pytest.raises(InputError, match=r"1\.parquet has times without a zone"):
        prepared(raw)

    store = prepared(write(tmp_path / "dated", [(1, date(2024, 7, 1), "BILLED")], "subject_id time code"))
    assert items(store, "events")["time", "known"].row(0) == (datetime(2024, 7, 1), datetime(2024, 7, 2))


def test_the_hour_that_repeats_in_autumn_does_not_let_the_future_in(tmp_path):
    raw = write(tmp_path / "raw", [(1, after(0), "HR")], "subject_id time code")
    utc = pl.Series([datetime(2024, 11, 3, hour, 10) for hour in (5, 6, 7)]).dt.replace_time_zone("UTC")
    rows = {"subject_id": 1, "time": utc.dt.convert_time_zone("America/New_York"), "code": "HR"}
    pl.DataFrame(rows).write_parquet(raw / "data" / "0.parquet")
    hours = items(prepared(raw), "events").select(pl.col("time", "known").dt.hour())
    assert hours.rows() == [(1, 1), (1, 2), (2, 2)]


def test_a_model_of_format_1_gets_the_names_that_it_learned(tmp_path):
    rows = [(1, None, "UNIT//MICU", None, None), (1, after(0), "CREATININE", None, "1.4")]
    store = open_stays("meds", [write(tmp_path / "raw", rows)], tmp_path / "store", reading=None)
    assert (static(store), events(store)) == ([("UNIT", None, "MICU")], [("CREATININE=1.4", 1)])


def test_a_large_shard_read_in_pieces_gives_the_same_store(tmp_path, monkeypatch):
    rows = [(subject % 7, after(subject), f"CODE//{subject % 3}", None, None) for subject in range(40)]
    raw = write(tmp_path / "raw", [*rows, (None, after(0), "HR", 1.0, "a")])
    whole = prepared(raw).manifest
    monkeypatch.setattr("chartfuse.data.corpora.meds.files.PIECE_ROWS", 10)
    in_pieces = prepared(raw).manifest
    assert (in_pieces.fingerprint, in_pieces.dropped) == (whole.fingerprint, {"rows without a subject or a code": 1})


def test_a_single_shard_is_read_with_its_data_sets_splits(tmp_path):
    splits = {"subject_id": [1], "split": ["held_out"]}
    raw = write(tmp_path / "raw", [(1, after(0), "HR", 61.0, None)], subject_splits=splits)
    chartfuse.prepare("meds", raw / "data" / "0.parquet", tmp_path / "store")
    assert Store(tmp_path / "store").stays["split"].to_list() == ["test"]


def test_retyped_codes_numbers_and_notes_are_read_as_the_clean_ones(tmp_path):
    note = "Fièvre depuis deux jours.{}Toux sèche, sans dyspnée."
    clean = [("LAB//créatinine sérique", "1.5"), ("DX//I50", None), ("NOTE", note.format("\n"))]
    retyped = [
        (unicodedata.normalize("NFD", "LAB//créatinine\xa0sérique"), "１．５"),
        (" DX//I50 ", None),
        ("NOTE", unicodedata.normalize("NFD", note.format("\r\n"))),
    ]

    def read(name, rows):
        words = {"code": [rows[1][0]], "description": ["Heart failure"]}
        rows = [(1, after(hour), code, text) for hour, (code, text) in enumerate(rows)]
        return prepared(write(tmp_path / name, rows, "subject_id time code text_value", codes=words))

    store = read("retyped", retyped)
    assert items(store, "events")["name", "value"].rows() == [("LAB//créatinine sérique", 1.5), ("DX//I50", None)]
    assert store.manifest.descriptions == {"DX//I50": "Heart failure"}
    assert store.manifest.fingerprint == read("clean", clean).manifest.fingerprint
