import csv
import gzip
import json
from collections import Counter
from datetime import datetime, timedelta

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from support.cohorts import LINEAR, labels, predicted, scorable
from support.exports import after, export_store, stays, write_export

ID = pl.col("stay_id")
DAY = 24
# The patient, the hours of admission and discharge, and any other columns. Stays are numbered from 1.
STAYS = [
    ("back", 0, 48, {}),
    ("back", 48 + 30 * DAY, 50 + 30 * DAY, {"died": 1}),
    ("late", 0, 48, {}),
    ("late", 49 + 30 * DAY, 60 + 30 * DAY, {}),
    ("moved", 0, 48, {}),
    ("moved", 50, 99, {}),
    ("nested", 0, 240, {}),
    ("nested", 24, 48, {}),
    ("nested", 100, 120, {}),
    ("nested", 300, 320, {}),
    ("dies at home", 0, 48, {"date_of_death": after(16 + 9 * DAY)}),
    ("dies later", 0, 48, {"date_of_death": after(16 + 40 * DAY)}),
    ("dated", 0, 40, {}),  # discharged at midnight
    ("dated", 60, 80, {}),
    ("recent", 40 * DAY, 42 * DAY, {}),
    ("recent", 55 * DAY, 56 * DAY, {}),
    ("ongoing", 65 * DAY, None, {}),
    ("mistyped", 3650 * DAY, 3651 * DAY, {}),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rows = [
        {"stay_id": n, "patient_id": who, "admitted": after(start), "discharged": end and after(end), "age": 50}
        | {"died": 0, "date_of_death": None, **others}
        for n, (who, start, end, others) in enumerate(STAYS, 1)
    ]
    return export_store(tmp_path_factory.mktemp("readmission"), stays=rows)


def test_transfers_deaths_and_the_end_of_the_data_give_no_label(store):
    cohort = scorable(store, "readmission")
    assert labels(cohort) == {1: 1, 3: 0, 4: 0, 6: 0, 7: 1, 10: 0, 12: 0, 14: 0}
    assert cohort.excluded == {
        "not discharged": 1,
        "died in hospital": 1,
        "went on in another stay, as by a transfer": 4,
        "died within 30d of discharge, and was not readmitted": 1,
        "discharged within 30d of the end of the data": 3,
    }
    assert cohort.samples["cutoff"].equals(cohort.samples["discharged"], check_names=False)


def test_the_window_the_gap_and_deaths_are_settings(store):
    assert labels(scorable(store, "readmission", "task.or_death=true"))[11] == 1
    assert labels(scorable(store, "readmission", "task.transfer_gap=1h"))[5] == 1
    in_a_week = labels(scorable(store, "emr-mortality", "task.name=readmission", "task.within=7d"))
    assert (in_a_week[1], in_a_week[7], in_a_week[11], in_a_week[15]) == (0, 1, 0, 0)


def test_every_live_discharge_is_predicted(store):
    assert sorted(labels(predicted(store, "readmission"))) == [n for n in range(1, 19) if n not in (2, 17)]


@pytest.mark.parametrize(
    ("table", "mapping", "message"),
    [
        (stays().drop("discharged"), None, "has no discharge times"),
        (stays().drop("died"), None, "a `died` column"),
        (stays().drop("admitted", "discharged"), {"stays": {"zero": "admitted"}}, "offsets and no dates"),
    ],
)
def test_a_store_that_cannot_tell_is_refused(tmp_path, table, mapping, message):
    with pytest.raises(InputError, match=message):
        scorable(export_store(tmp_path, mapping, stays=table), "readmission")


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("corpus", "tables", "counts"),
    [
        ("mimic3", ["ADMISSIONS.csv", "PATIENTS.csv", "ICUSTAYS.csv"], {0: 69, 1: 11}),
        ("mimic4", ["hosp/admissions.csv.gz", "hosp/patients.csv.gz", "icu/icustays.csv.gz"], {0: 201, 1: 50}),
    ],
)
def test_labels_agree_with_a_count_from_the_demos_tables(real_data, tmp_path, corpus, tables, counts):
    paths = [real_data / f"{corpus}-demo" / table for table in tables]
    (tmp_path / "labevents.csv").write_text("itemid,hadm_id,subject_id,charttime,storetime,value,valuenum\n")
    (tmp_path / "chartevents.csv").write_text("itemid,hadm_id,charttime,storetime,value,valuenum,error\n")
    chartfuse.prepare(corpus, [*paths, tmp_path], tmp_path / "store")

    admissions = rows_of(paths[0])
    deaths = {row["subject_id"]: datetime.fromisoformat(row["dod"]) for row in rows_of(paths[1]) if row["dod"]}
    expected = {}
    for stay in admissions:
        left = datetime.fromisoformat(stay["dischtime"])
        gaps = [
            datetime.fromisoformat(other["admittime"]) - left
            for other in admissions
            if other["subject_id"] == stay["subject_id"] and other["admittime"] > stay["admittime"]
        ]
        gap = min(gaps, default=timedelta.max)
        if stay["hospital_expire_flag"] == "1" or gap <= timedelta(hours=6):
            continue
        if gap <= timedelta(days=30):
            expected[int(stay["hadm_id"])] = 1
        elif deaths.get(stay["subject_id"], datetime.max) > left + timedelta(days=30):
            expected[int(stay["hadm_id"])] = 0
    assert Counter(expected.values()) == counts
    assert labels(scorable(Store(tmp_path / "store"), "readmission")) == expected


def returning_patients():
    """Patient p is admitted on day p, and every other one again ten days later, with a higher pulse at first."""
    patient = (ID - 1) % 200 + 1
    admitted = after(0) + pl.duration(days=patient + 10 * (ID > 200))
    table = stays(400, patient_id=patient, admitted=admitted, discharged=admitted + timedelta(days=3), died=0)
    table = table.filter((ID <= 200) | (ID % 2 == 0))
    pulse = 70 + ID % 7 + 10 * ((ID <= 200) & (ID % 2 == 0))
    return table, table.select(ID, time=pl.col("admitted") + timedelta(hours=60), name=pl.lit("pulse"), value=pulse)


def test_what_follows_a_discharge_never_changes_its_prediction(tmp_path):
    table, events = returning_patients()
    store = export_store(tmp_path, stays=table, events=events)
    metrics = chartfuse.train("readmission", LINEAR, store=store.path, out=tmp_path / "run")
    assert metrics["test"]["auroc"] > 0.9
    assert any("no dates of death" in caution for caution in metrics["cautions"])
    assert chartfuse.inspect("readmission", LINEAR, store=store.path, record="2")["samples"][0]["label"] == 1
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["excluded"] == {
        "discharged within 30d of the end of the data": table.filter(pl.col("discharged") > after(180 * DAY)).height
    }

    first_stays = table.filter(ID <= 200).with_columns(date_of_death=pl.col("discharged") + timedelta(days=2))
    too_late = events.with_columns(time=pl.col("time") + timedelta(hours=13), value=200)
    new = write_export(
        tmp_path / "new", stays=first_stays, events=pl.concat([events, too_late], how="vertical_relaxed")
    )
    model = chartfuse.load(tmp_path / "run")
    both = model.predict(new).join(model.predict(store.path), "id")
    assert both.height == 200
    assert both["probability"].to_list() == pytest.approx(both["probability_right"].to_list(), abs=1e-6)


def test_too_few_readmissions_are_counted_but_not_trained_on(tmp_path):
    table, _ = returning_patients()
    store = export_store(tmp_path, stays=table.filter(ID <= 212))
    assert sum(chartfuse.inspect("readmission", LINEAR, store=store.path)["classes"]["1"].values()) == 6
    with pytest.raises(InputError, match=r"Too few events: \d training patients have the outcome \(readmission"):
        chartfuse.train("readmission", LINEAR, store=store.path, out=tmp_path / "run")
