"""The MIMIC-III demo against direct queries of its files, and single rows against what they mean."""

import csv
import gzip
import shutil
from collections import defaultdict
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from support.exports import items


@pytest.fixture(scope="module")
def demo(real_data, tmp_path_factory):
    chartfuse.prepare("mimic3", real_data / "mimic3-demo", out := tmp_path_factory.mktemp("demo") / "store")
    return Store(out)


@pytest.fixture(scope="module")
def chart(real_data):
    """Each item's rows as (stay, charttime, when known, number), by Python's own csv module."""
    found = defaultdict(list)
    with gzip.open(real_data / "mimic3-demo" / "CHARTEVENTS.csv.gz", "rt", newline="") as file:
        for row in csv.DictReader(file):
            if row["valuenum"] and row["error"] != "1":
                times = [datetime.fromisoformat(row[name]) for name in ("charttime", "storetime") if row[name]]
                found[int(row["itemid"])].append((row["hadm_id"], times[0], max(times), float(row["valuenum"])))
    return found


def stored(demo, name):
    return sorted(items(demo, "events").filter(name=name)["id", "time", "known", "value"].rows())


def test_stays_and_deaths_agree_with_the_files(demo, real_data):
    admissions = pd.read_csv(real_data / "mimic3-demo" / "ADMISSIONS.csv", parse_dates=["dischtime", "deathtime"])
    ends = admissions[["dischtime", "deathtime"]].min(axis=1)
    expected = zip(admissions.hadm_id.astype(str), admissions.hospital_expire_flag == 1, ends, strict=True)
    assert set(demo.stays["id", "died", "discharged"].rows()) == set(expected)
    assert (demo.stays.height, demo.stays["died"].sum(), demo.stays["age"].max()) == (129, 40, 90)


def test_the_cohort_is_the_stays_that_go_on_48_hours_after_icu_entry(demo, real_data):
    icu = (
        pd.read_csv(real_data / "mimic3-demo" / "ICUSTAYS.csv", parse_dates=["intime"]).groupby("hadm_id").intime.min()
    )
    ongoing = sum(end > icu[int(stay)] + pd.Timedelta(hours=48) for stay, end in demo.stays["id", "discharged"].rows())
    assert sum(chartfuse.inspect("mimic3-mortality", "task.min_age=0", store=demo.path)["samples"].values()) == ongoing


def test_the_demos_heart_rates_recounted(demo, chart):
    expected = sorted(row for row in chart[211] + chart[220045] if 1 <= row[3] <= 350)
    assert stored(demo, "heart_rate") == expected
    assert len(expected) == 15_470


def test_the_demos_temperatures_recounted(demo, chart):
    """What staff entered counts, on the scale that makes sense of it, and never the calculated twin."""
    readings = set()
    for stay, time, _, number in chart[676] + chart[678] + chart[223761] + chart[223762]:
        celsius = (number - 32) / 1.8 if number > 45 else number
        if 25 <= celsius <= 45:
            readings.add((stay, time, round(celsius, 3)))
    found, expected = stored(demo, "temperature"), sorted(readings)
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    assert sorted(row[3] for row in found) == pytest.approx(sorted(row[2] for row in expected), abs=0.01)
    assert len(expected) == 4_673


def test_the_demos_glucoses_recounted(demo, chart, real_data):
    """Lab results, fingersticks, and those of the chart's lab values that LABEVENTS does not have."""
    folder = real_data / "mimic3-demo"
    stays = pd.read_csv(folder / "ADMISSIONS.csv", parse_dates=["admittime", "dischtime", "deathtime"])
    labs = pd.read_csv(folder / "LABEVENTS.csv", parse_dates=["charttime"]).query("itemid in (50809, 50931)")
    results = set()
    for lab in labs.itertuples():
        number = 500 if lab.value == "GREATER THAN 500" else lab.valuenum
        for stay in stays[stays.subject_id == lab.subject_id].itertuples():
            end = stay.dischtime if pd.isna(stay.deathtime) else min(stay.dischtime, stay.deathtime)
            during = stay.admittime - timedelta(days=1) <= lab.charttime <= end
            if lab.hadm_id == stay.hadm_id or (pd.isna(lab.hadm_id) and during):
                results.add((str(stay.hadm_id), lab.charttime.to_pydatetime(), number))
    charted = {(stay, time, number) for stay, time, _, number in chart[811] + chart[1529]}
    for stay, time, _, number in chart[220621] + chart[226537]:
        if (stay, time - timedelta(hours=1), number) not in results or (stay, time, number) in results:
            charted.add((stay, time, number))
    fingersticks = [(stay, time, number) for stay, time, _, number in chart[807] + chart[225664]]
    expected = sorted(row for row in [*(results | charted), *fingersticks] if 5 <= row[2] <= 2200)
    assert sorted((stay, time, value) for stay, time, _, value in stored(demo, "glucose")) == expected
    assert len(expected) == 4_193


def test_fio2_is_a_fraction_in_both_charting_systems(demo):
    assert items(demo, "events").filter(name="fio2")["value"].is_between(0.2, 1).all()


def test_notes_count_from_when_they_were_stored_and_withdrawn_ones_do_not(stays_raw, tmp_path):
    raw = shutil.copytree(stays_raw, tmp_path / "raw")
    (raw / "NOTEEVENTS.csv.gz").unlink()
    (raw / "NOTEEVENTS.csv").write_text(
        "ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,STORETIME,CATEGORY,DESCRIPTION,CGID,ISERROR,TEXT\n"
        '1,10000,100000,2150-01-01,2150-01-01 08:00:00,2150-01-01 11:00:00,"Physician ",,,,"Seen by\n[**Name 1**]"\n'
        '2,10000,100000,2150-01-01,,,"ECG",,,,"Sinus"\n'
        '3,10000,100000,2150-01-01,,,"ECG",,,1,"Wrong patient"\n'
    )
    chartfuse.prepare("mimic3", raw, tmp_path / "store")
    assert items(Store(tmp_path / "store"), "notes").select(
        pl.col("time", "known").dt.strftime("%d %H"), "kind", "text"
    ).rows() == [
        ("01 08", "01 11", "Physician", "Seen by\n___"),
        ("02 00", "02 00", "ECG", "Sinus"),
    ]


def test_an_edited_variable_table_is_used_and_a_missing_table_is_named(stays_raw, tmp_path):
    (table := tmp_path / "variables.yaml").write_text("variables: {pulse: {chart: [211, 220045], range: [1, 300]}}")
    chartfuse.prepare("mimic3", stays_raw, tmp_path / "store", variables=table)
    assert items(Store(tmp_path / "store"), "events")["name"].unique().to_list() == ["pulse"]
    with pytest.raises(InputError, match=r"has no LABEVENTS\.csv"):
        chartfuse.prepare("mimic3", [path for path in stays_raw.glob("*.gz") if "LAB" not in path.name], tmp_path / "x")


ENTERED = datetime(2150, 3, 1)


def write_stay(folder, chart=(), labs=(), notes=()):
    """One stay of five days. Times are hours from its start.

    chart: (item, charted, stored, value, valuenum); labs: (item, drawn, value, valuenum);
    notes: (category, charted, stored).
    """

    def at(hours):
        return None if hours is None else ENTERED + timedelta(hours=hours)

    tables = {
        "PATIENTS": ["subject_id gender dob", (1, "F", datetime(1850, 1, 1))],
        "ADMISSIONS": [
            "subject_id hadm_id admittime dischtime ethnicity marital_status insurance admission_type "
            "admission_location",
            (1, 7, at(0), at(120), "WHITE", "SINGLE", "Private", "Urgent.", "CLINIC"),
        ],
        "ICUSTAYS": ["hadm_id intime first_careunit", (7, at(0), "MICU")],
        "CHARTEVENTS": [
            "hadm_id itemid charttime storetime value valuenum error",
            *((7, item, at(charted), at(saved), *value, 0) for item, charted, saved, *value in chart),
        ],
        "LABEVENTS": [
            "subject_id hadm_id itemid charttime value valuenum",
            *((1, 7, item, at(drawn), *value) for item, drawn, *value in labs),
        ],
        "NOTEEVENTS": [
            "hadm_id chartdate charttime storetime category iserror text",
            *((7, ENTERED.date(), at(charted), at(saved), kind, None, "Seen.") for kind, charted, saved in notes),
        ],
    }
    folder.mkdir()
    for name, (header, *rows) in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header.split(), *rows])
    return folder


def timeline(store, kind="events"):
    """Each name's items, as (hours when measured, hours when known) and an event's value."""
    found = defaultdict(list)
    for item in items(store, kind).drop_nulls("time").iter_rows(named=True):
        hours = [(item[name] - ENTERED) / timedelta(hours=1) for name in ("time", "known")]
        value = [round(item["value"], 2)] if kind == "events" else []
        found[item.get("name") or item["kind"]].append((*hours, *value))
    return found


def prepared(folder, **rows):
    chartfuse.prepare("mimic3", write_stay(folder / "raw", **rows), folder / "store")
    return Store(folder / "store")


def test_a_value_lies_at_its_charttime_and_is_known_when_stored_or_after_a_delay(tmp_path):
    store = prepared(
        tmp_path,
        chart=[(211, 3, 6, 120, 120), (211, 4, 3.5, 90, 90), (211, 5, None, 70, 70)],
        labs=[(50813, 47, 4.5, 4.5)],
        notes=[("Radiology", 3, None), ("Radiology", None, None), ("Nursing", 3, 4), ("Discharge summary", None, None)],
    )
    assert timeline(store) == {"heart_rate": [(3, 6, 120), (4, 4, 90), (5, 5, 70)], "lactate": [(47, 49, 4.5)]}
    assert timeline(store, "notes") == {
        "Nursing": [(3, 4)],
        "Radiology": [(3, 15), (24, 36)],
        "Discharge summary": [(24, pytest.approx(120, abs=0.001))],
    }
    assert (store.manifest.units["lactate"], store.stays["age"].item()) == ("mmol/L", 90)
    assert items(store, "static").filter(name="admission_type")["category"].item() == "urgent"


def test_twins_and_copies_count_once_from_when_the_first_was_known(tmp_path):
    chart = [
        *[(676, 1, 1, 37.2, 37.2), (679, 1, 1, 99.0, 99.0)],
        *[(226707, 1, 1, 66, 66), (226730, 1, 1, 168, 168)],
        *[(226512, 1, 1, 65, 65), (226531, 1, 1, 143, 143)],
        *[(780, 2, 2.25, 7.31, 7.31), (1126, 2, 2.25, 7.31, 7.31), (860, 2, 2.25, 7.28, 7.28)],
        *[(220621, 11, 14, 140, 140), (225664, 10, 10, 140, 140)],  # a copy an hour late, and a fingerstick
        *[(811, 20, 21, 99, 99), (1529, 20, 21, 99, 99)],  # of a result that LABEVENTS lacks
        *[(51, 3, 3, 110, 110), (455, 3, 3, 110, 110)],  # an arterial line and a cuff that agree
    ]
    store = prepared(tmp_path, chart=chart, labs=[(50820, 2, 7.31, 7.31), (50931, 10, 140, 140)])
    assert timeline(store) == {
        "temperature": [(1, 1, 37.2)],
        "height": [(1, 1, 167.64)],
        "weight": [(1, 1, 65)],
        "ph": [(2, 2.25, 7.28), (2, 2.25, 7.31)],
        "glucose": [(10, 10, 140), (10, 12, 140), (20, 21, 99)],
        "systolic_pressure": [(3, 3, 110), (3, 3, 110)],
    }
    assert store.manifest.dropped == {"copies and calculated twins of a value": 7}


def test_a_bound_in_words_is_its_value_and_other_words_are_none(tmp_path):
    written = {
        "GREATER THAN 150": 150,
        "less than 12.5": 12.5,
        "GREATER THAN 140 SEC": 140,
        ">130*": 130,
        "150 IS HIGHEST MEASURED PTT": 150,
        "LESS THAN OR EQUAL TO 20.": 20,
        "GREATER THAN 1:160": None,
        "UNABLE TO REPORT AT 12": None,
    }
    labs = [(51275, hour, text, None) for hour, text in enumerate(written)]
    found = timeline(prepared(tmp_path, labs=[*labs, (50910, 1, "GREATER THAN 20,000", None)]))
    assert [value for *_, value in found["ptt"]] == [value for value in written.values() if value]
    assert found["creatine_kinase"] == [(1, 3, 20_000)]


def test_other_scales_tubes_and_whole_blood_mean_what_staff_meant(tmp_path):
    chart = [
        *[(676, 1, 1, 100.4, 100.4), (679, 1, 1, 212.72, 212.72)],
        *[(678, 2, 2, 36.5, 36.5), (677, 2, 2, 2.5, 2.5)],
        *[(676, 3, 3, 0, 0), (679, 3, 3, 32, 32)],  # a probe that is off, and its twin
        *[(723, 1, 1, "1.0 ET/Trach", 1), (223900, 2, 2, "No Response-ETT", 1), (223900, 3, 3, "No Response", 1)],
        *[(723, 4, 4, " ", 1), (723, 5, 5, None, 5)],
    ]
    assert timeline(prepared(tmp_path, chart=chart, labs=[(50803, 1, 22, 22), (50811, 1, 8.1, 8.1)])) == {
        "temperature": [(1, 1, 38), (2, 2, 36.5)],
        "gcs_verbal": [(3, 3, 1), (4, 4, 1), (5, 5, 5)],
        "intubated": [(1, 1, 1), (2, 2, 1), (3, 3, 0), (5, 5, 0)],
        "bicarbonate": [(1, 3, 22)],
        "hemoglobin": [(1, 3, 8.1)],
    }


def test_a_column_is_mapped_in_one_table_or_in_all(tmp_path):
    raw = write_stay(tmp_path / "raw", chart=[(211, 3, 6, 120, 120)], labs=[(50813, 4, 2, 2)])
    for path in raw.iterdir():
        text = path.read_text().replace("hadm_id", "visit")
        path.write_text(text.replace("charttime", "drawn") if path.stem == "LABEVENTS" else text)
    with pytest.raises(InputError, match=r"(?s)LABEVENTS.*--map LABEVENTS\.charttime=HEADER"):
        chartfuse.prepare("mimic3", raw, tmp_path / "store", columns={"hadm_id": "visit"})
    chartfuse.prepare("mimic3", raw, tmp_path / "store", columns={"HADM_ID": "visit", "labevents.charttime": "drawn"})
    assert timeline(Store(tmp_path / "store")) == {"heart_rate": [(3, 6, 120)], "lactate": [(4, 6, 2)]}


def test_a_models_raw_files_are_read_as_its_own_store_was(tmp_path):
    chart = [(678, 1, 2, 98.6, 98.6), (677, 1, 2, 37, 37), (723, 1, 2, "1.0 ET/Trach", 1)]
    raw = write_stay(tmp_path / "raw", chart, [(50813, 4, 2, 2), (50824, 4, 131, 131), (51275, 4, "OVER 150", None)])
    table = tmp_path / "variables.yaml"
    table.write_text("delays: {lab: 30min}\nvariables: {acid: {lab: 50813, range: [0, 40]}}")
    manifest = chartfuse.prepare("mimic3", raw, tmp_path / "store", variables=table)
    assert timeline(open_stays("mimic3", [raw], tmp_path / "new", reading=manifest.reading)) == {"acid": [(4, 4.5, 2)]}
    assert timeline(open_stays("mimic3", [raw], tmp_path / "format-1", reading=None)) == {
        "temperature": [(2, 2, 37), (2, 2, 37)],
        "gcs_verbal": [(2, 2, 1)],
        "lactate": [(4, 4, 2)],
    }


def test_codes_that_a_spreadsheet_made_numbers_of_are_refused(stays_raw, tmp_path):
    raw = shutil.copytree(stays_raw, tmp_path / "raw", ignore=shutil.ignore_patterns("DIAGNOSES_ICD*"))
    (raw / "DIAGNOSES_ICD.csv").write_text("HADM_ID,SEQ_NUM,ICD9_CODE\n7,1,389\n7,2,42\n")  # they were 0389 and 042
    with pytest.raises(InputError, match=r"row 3, column ICD9_CODE.*a spreadsheet has made numbers"):
        chartfuse.prepare("mimic3", raw, tmp_path / "store")
