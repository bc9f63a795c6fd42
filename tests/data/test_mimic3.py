"""The MIMIC-III demo, against direct queries of its files."""

import shutil

import pandas as pd
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from support.exports import items


@pytest.fixture(scope="module")
def demo(real_data, tmp_path_factory):
    chartfuse.prepare("mimic3", real_data / "mimic3-demo", out := tmp_path_factory.mktemp("demo") / "store")
    return Store(out)


@pytest.fixture(scope="module")
def chart(real_data):
    rows = pd.read_csv(real_data / "mimic3-demo" / "CHARTEVENTS.csv.gz", low_memory=False)
    rows["time"] = rows[["charttime", "storetime"]].apply(pd.to_datetime).max(axis=1)
    return rows[rows.error != 1]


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


@pytest.mark.parametrize(
    ("name", "conversions", "low", "high"),
    [
        ("heart_rate", {(211, 220045): lambda x: x}, 1, 350),
        ("temperature", {(676, 677, 223762): lambda x: x, (678, 679, 223761): lambda x: (x - 32) / 1.8}, 25, 45),
        ("gcs_eye", {(184, 220739): lambda x: x}, 1, 4),
    ],
)
def test_converted_values_agree_with_the_files(demo, chart, name, conversions, low, high):
    expected = pd.concat(
        chart[chart.itemid.isin(ids)].assign(valuenum=lambda rows, convert=convert: convert(rows.valuenum))
        for ids, convert in conversions.items()
    )
    expected = expected[expected.valuenum.between(low, high)].sort_values(["hadm_id", "time", "valuenum"])
    found = items(demo, "events").filter(name=name).sort("id", "time", "value")
    assert found["time"].to_list() == expected.time.to_list()
    assert found["value"].to_list() == pytest.approx(expected.valuenum.to_list(), abs=0.01)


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
        pl.col("time").dt.strftime("%d %H"), "kind", "text"
    ).rows() == [
        ("01 11", "Physician", "Seen by\n___"),
        ("02 00", "ECG", "Sinus"),
    ]


def test_an_edited_variable_table_is_used_and_a_missing_table_is_named(stays_raw, tmp_path):
    (table := tmp_path / "variables.yaml").write_text("variables: {pulse: {chart: [211, 220045], range: [1, 300]}}")
    chartfuse.prepare("mimic3", stays_raw, tmp_path / "store", variables=table)
    assert items(Store(tmp_path / "store"), "events")["name"].unique().to_list() == ["pulse"]
    with pytest.raises(InputError, match=r"has no LABEVENTS\.csv"):
        chartfuse.prepare("mimic3", [path for path in stays_raw.glob("*.gz") if "LAB" not in path.name], tmp_path / "x")
