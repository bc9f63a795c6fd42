"""The MIMIC-IV demo against direct queries of its files, single rows against what they mean, and generated stays."""

import csv
import shutil
from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from chartfuse.data.tasks.icd import with_versions
from chartfuse.data.tasks.samples import draw_samples, keep_scorable
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.splits import split_stays
from chartfuse.launch.recipe import load_recipe
from support.exports import TIME, items

ENTERED = datetime(2150, 3, 1)
HEADERS = {
    "hosp/patients": "subject_id gender anchor_age anchor_year anchor_year_group",
    "hosp/admissions": "subject_id hadm_id admittime dischtime hospital_expire_flag race marital_status insurance "
    "admission_type admission_location",
    "hosp/diagnoses_icd": "hadm_id seq_num icd_code icd_version",
    "hosp/labevents": "subject_id hadm_id itemid charttime storetime value valuenum comments",
    "hosp/prescriptions": "hadm_id starttime drug",
    "icu/icustays": "hadm_id intime first_careunit",
    "icu/chartevents": "hadm_id itemid charttime storetime value valuenum",
    "note/radiology": "subject_id hadm_id charttime storetime text",
    "note/discharge": "subject_id hadm_id charttime storetime text",
}


def at(hours):
    return ENTERED + timedelta(hours=hours)


def admission(patient, stay, year=2150, hours=120):
    admitted = ENTERED.replace(year=year)
    discharged = hours and admitted + timedelta(hours=hours)
    return patient, stay, admitted, discharged, 0, "UNKNOWN", "SINGLE", "Other", "EW EMER.", "EMERGENCY ROOM"


def write_tables(folder, **given):
    """By default, one stay of five days."""
    tables = {
        "patients": [(1, "F", 60, 2147, "2011 - 2013")],
        "admissions": [admission(1, 7)],
        "icustays": [(7, at(0), "Cardiac Vascular Intensive Care Unit (CVICU)")],
        "labevents": [],
    } | given
    for place, header in HEADERS.items():
        path = folder / f"{place}.csv"
        if path.stem in tables:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([header.split(), *tables[path.stem]])
    return folder


def prepared(folder, **tables):
    chartfuse.prepare("mimic4", write_tables(folder / "raw", **tables), folder / "store")
    return Store(folder / "store")


def timeline(store, kind="events"):
    """Each name's items, as (hours when measured, hours when known) and an event's value."""
    found = defaultdict(list)
    for item in items(store, kind).drop_nulls("time").iter_rows(named=True):
        hours = [round((item[name] - ENTERED) / timedelta(hours=1), 4) for name in ("time", "known")]
        value = [round(item["value"], 2)] if kind == "events" else []
        found[item.get("name") or item["kind"]].append((*hours, *value))
    return found


def cohort(store, task):
    drawn = draw_samples(store.stays, task, store.manifest)
    keep_scorable(drawn, task)
    return drawn


@pytest.fixture(scope="module")
def demo(real_data, tmp_path_factory):
    chartfuse.prepare("mimic4", real_data / "mimic4-demo", out := tmp_path_factory.mktemp("demo") / "store")
    return Store(out)


@pytest.fixture(scope="module")
def table(real_data):
    def read(name, *times):
        return pd.read_csv(real_data / "mimic4-demo" / f"{name}.csv.gz", parse_dates=list(times), low_memory=False)

    return read


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    chartfuse.prepare("mimic4", chartfuse.synth("mimic4", 60, folder / "raw", seed=1, note_words=20), folder / "store")
    return folder


def test_the_demos_cohort_labels_and_ages_agree_with_its_tables(demo, table):
    stays = table("hosp/admissions", "admittime", "dischtime", "deathtime").merge(table("hosp/patients"))
    stays = stays.merge(table("icu/icustays", "intime").groupby("hadm_id", as_index=False).intime.min())
    stays["age"] = (stays.anchor_age + stays.admittime.dt.year - stays.anchor_year).clip(upper=90)
    ongoing = stays[["dischtime", "deathtime"]].min(axis=1) > stays.intime + pd.Timedelta(hours=48)
    stays = stays[ongoing & (stays.age >= 18)]

    samples = cohort(demo, load_recipe("mimic4-mortality").task).samples
    expected = zip(stays.hadm_id.astype(str), stays.hospital_expire_flag, stays.age, strict=True)
    assert sorted(samples["id", "label", "age"].rows()) == sorted(expected)
    assert (demo.stays.height, demo.stays["died"].sum()) == (275, 15)
    assert set(demo.manifest.noted) == {f"table {name} is absent" for name in ("chartevents", "radiology", "discharge")}


def test_the_demos_troponins_recounted(demo, table):
    """Those below the assay's range are only in the comments. Each is known from its `storetime`."""
    labs = table("hosp/labevents", "charttime", "storetime").query("itemid == 51003")
    labs["valuenum"] = labs.valuenum.mask(labs.comments.str.startswith("<0.01.", na=False), 0.01)
    stays = table("hosp/admissions", "admittime", "dischtime", "deathtime")
    pairs = labs.merge(stays, on="subject_id", suffixes=("_of_lab", ""))
    end = pairs[["dischtime", "deathtime"]].min(axis=1)
    during = pairs.charttime.between(pairs.admittime - pd.Timedelta(days=1), end)
    pairs = pairs[(pairs.hadm_id_of_lab == pairs.hadm_id) | (pairs.hadm_id_of_lab.isna() & during)]

    found = items(demo, "events").filter(name="troponin_t")
    found = found.select("id", "time", "known", pl.col("value").cast(pl.Float64).round(2))
    expected = zip(pairs.hadm_id.astype(str), pairs.charttime, pairs.storetime, pairs.valuenum, strict=True)
    assert sorted(found.rows()) == sorted(expected)
    assert len(pairs) == 263


def test_the_demos_infarctions_are_found_in_both_icd_versions(demo, table):
    codes = table("hosp/diagnoses_icd")
    codes = codes[codes.icd_code.str.startswith(("410", "I21", "I22"))]
    found = cohort(demo, TaskSettings(at="0h", cohort="ami")).samples["id"]
    assert set(found) == set(codes.hadm_id.astype(str))
    assert set(codes.icd_version) == {9, 10}


def test_each_item_is_known_when_it_was_stored(tmp_path):
    store = prepared(
        tmp_path,
        chartevents=[(7, 220045, at(3), at(6), 120, 120), (7, 220621, at(10), at(14), 140, 140)],
        labevents=[
            (1, 7, 50813, at(47), at(47.5), 4.5, 4.5, None),
            (1, 7, 50813, at(50), None, "___", 3, None),
            (1, 7, 50931, at(10), at(13), 140, 140, None),  # the chart has its copy
            (1, None, 50912, at(-5), at(-4), 1.1, 1.1, None),  # from the emergency department
            (1, None, 50912, at(-30), at(-29), 0.9, 0.9, None),
            (1, 7, 51003, at(1), at(2), None, None, "<0.01.  cTropnT > 0.10 ng/mL suggests Acute MI."),
            (1, 7, 50971, at(1), at(2), None, None, "LESS THAN 1 ML RECEIVED."),
        ],
        prescriptions=[(7, at(24), "Furosemide")],
        radiology=[(1, 7, at(3), at(9), "Clear."), (1, 7, at(5), None, "Clear."), (1, None, at(-2), at(-1), "Clear.")],
        discharge=[(1, 7, at(0), at(1), "Died.")],
    )
    assert timeline(store) == {
        "heart_rate": [(3, 6, 120)],
        "lactate": [(47, 47.5, 4.5), (50, 52, 3)],
        "glucose": [(10, 13, 140)],
        "creatinine": [(-5, -4, 1.1)],
        "troponin_t": [(1, 2, 0.01)],
        "diuretic": [(24, 24, 1)],
    }
    assert timeline(store, "notes") == {"Radiology": [(-2, -1), (3, 9), (5, 17)], "Discharge summary": [(0, 120.0003)]}
    assert store.manifest.dropped == {
        "copies and calculated twins of a value": 1,
        "labevents rows of no known stay": 1,
        "labevents rows without a number": 1,
    }

    in_format_1 = open_stays("mimic4", [tmp_path / "raw"], tmp_path / "format-1", reading=None)
    assert timeline(in_format_1, "notes")["Discharge summary"] == [(120.0003, 120.0003)]


def test_a_summary_of_a_stay_that_has_no_end_is_never_read(tmp_path):
    store = prepared(tmp_path, admissions=[admission(1, 7, hours=None)], discharge=[(1, 7, at(0), None, "Died.")])
    assert (store.manifest.kept["notes"], sum(store.manifest.dropped.values())) == (0, 1)


def test_static_fields_are_in_mimic3s_words_and_a_unit_goes_by_its_abbreviation(tmp_path):
    store = prepared(tmp_path)
    static = items(store, "static").select("name", pl.coalesce("category", "number"))
    assert dict(static.rows()) == {
        "sex": "female",
        "age": "63.0",
        "ethnicity": "unknown/not specified",
        "marital_status": "single",
        "insurance": "other",
        "admission_type": "emergency",
        "admission_location": "emergency room admit",
        "unit": "csru",
    }
    assert [cohort(store, TaskSettings(units=unit)).samples.height for unit in ("cvicu", "ICU")] == [1, 0]


def test_a_code_that_both_icd_versions_have_never_selects_the_wrong_stays(tmp_path):
    codes = [("E8798", 9), ("E871", 10), ("V5861", 9), ("V581XXA", 10), ("41071", 9), ("I214", 10), ("E119", 10)]
    store = prepared(
        tmp_path,
        admissions=[admission(1, stay, 2150 + stay) for stay in range(len(codes))],
        diagnoses_icd=[(stay, 1, *code) for stay, code in enumerate(codes)],
    )

    def selected(*prefixes):
        return [codes[int(stay)][0] for stay in cohort(store, TaskSettings(icd=list(prefixes))).samples["id"]]

    assert selected("icd10:E87") == ["E871"]
    assert selected("ICD9:V58.6", "I21") == ["V5861", "I214"]
    assert selected("410", "E11") == ["41071", "E119"]
    assert cohort(store, TaskSettings(icd="icd9:410")).excluded == {
        "coded in ICD-10, which task.icd lacks": 4,
        "no diagnosis code of task.icd": 2,
    }
    assert selected(*with_versions(["V58", "E87", "E11"], 9)) == ["E8798", "V5861", "E119"]  # a MIMIC-III model's
    with pytest.raises(InputError, match="Write icd9:V58 or icd10:V58"):
        selected("V58", "I21")
    with pytest.raises(InputError, match="only ICD-10 codes"):
        selected("I21")


def test_a_split_by_date_uses_real_years_and_leaves_out_what_may_cross_its_start(tmp_path):
    groups = {1: 2008, 2: 2011, 3: 2014, 4: 2017}
    stays = {10: (1, 0), 11: (1, 9), 20: (2, 0), 21: (2, 3), 22: (2, 4), 30: (3, 3), 40: (4, 0), 41: (4, 5)}
    store = prepared(
        tmp_path,
        patients=[(patient, "M", 50, 2190 - 10 * patient, f"{year} - {year + 2}") for patient, year in groups.items()],
        admissions=[admission(patient, stay, 2190 - 10 * patient + later) for stay, (patient, later) in stays.items()],
    )

    def split(**settings):
        return dict(split_stays(store, SplitSettings(**settings)).drop_nulls("split")["id", "split"].rows())

    tested = dict.fromkeys(("30", "40", "41"), "test")
    by_periods = split(validation_from="2011-01-01", test_from="2017-01-01")
    assert by_periods == {"10": "train", "20": "validation", "21": "validation", **tested}
    assert split(by="date", test=0.5, validation=1e-9) == {"10": "train", "20": "train", "21": "train", **tested}


def test_bad_input_names_the_table_and_the_remedy(tmp_path, stays_raw):
    raw = write_tables(tmp_path / "raw")
    other = write_tables(tmp_path / "other", diagnoses_icd=[(7, 1, "V58", None)])
    numbered = write_tables(tmp_path / "numbered", diagnoses_icd=[(7, 1, 389, 9), (7, 2, 85, 9)])
    undated = write_tables(tmp_path / "undated", patients=[(1, "F", 60, 2147, "2011")])
    for corpus, paths, message in [
        ("mimic4", raw / "hosp", r"has no icustays\.csv.*hosp/ and icu/"),
        ("mimic4", [raw, tmp_path], "holds no table of MIMIC-IV"),
        ("mimic4", [raw, other], "is both in"),
        ("mimic4", other, r"diagnoses_icd\.csv, row 2, column icd_version.*neither 9 nor 10"),
        ("mimic4", numbered, "row 3, column icd_code.*a spreadsheet has made numbers"),
        ("mimic4", undated, r"patients\.csv, row 2, column anchor_year_group.*2014 - 2016"),
        ("mimic4", stays_raw, "has no column anchor_age.*the corpus is mimic3"),
        ("mimic3", raw, "--corpus mimic4"),
    ]:
        with pytest.raises(InputError, match=message):
            chartfuse.prepare(corpus, paths, tmp_path / "store")


def test_the_note_module_may_lie_elsewhere(tmp_path):
    raw = write_tables(tmp_path / "raw", radiology=[(1, 7, at(3), at(9), "Clear.")])
    (tmp_path / "notes").mkdir()
    shutil.move(raw / "note", tmp_path / "notes")
    assert chartfuse.prepare("mimic4", [raw, tmp_path / "notes"], tmp_path / "store").kept["notes"] == 1


def change_the_future(folder, cutoffs):
    """Change all that is recorded after a patient's last cut-off or its own stay's, and delete a third of it."""

    def time(name):
        return pl.col(name).str.to_datetime(TIME)

    def change(table, known, deletes=True, **changes):
        path = folder / f"{table}.csv.gz"
        rows = pl.read_csv(path, infer_schema=False)
        own = pl.col("hadm_id").replace_strict(cutoffs["id"], cutoffs["cutoff"], default=None)
        last = cutoffs.group_by("patient_id").agg(pl.max("cutoff"))
        patients = pl.col("subject_id").replace_strict(last["patient_id"], last["cutoff"], default=None)
        later = (known > pl.coalesce(own, patients)).fill_null(False)
        assert rows.filter(later).height
        rows = rows.filter(~(later & deletes & (pl.int_range(pl.len()) % 3 == 0)))
        changed = {name: pl.when(later).then(pl.lit(value)).otherwise(name) for name, value in changes.items()}
        rows.with_columns(**changed).write_csv(path, compression="gzip")

    stored = time("storetime")
    change("icu/chartevents", stored, valuenum="99")
    change("icu/outputevents", stored, value="7")
    change("hosp/labevents", stored, valuenum="3")
    change("note/radiology", stored, text="The patient will die.")
    change("note/discharge", stored, text="Died.", charttime="2100-01-01 00:00:00", storetime=None)
    change("hosp/prescriptions", time("stoptime"), deletes=False, stoptime=None)
    change("hosp/diagnoses_icd", pl.datetime(2300, 1, 1), icd_code="V667", icd_version="9")
    change("hosp/admissions", time("dischtime"), deletes=False, hospital_expire_flag="1", discharge_location="DIED")


def test_nothing_after_the_cut_off_changes_an_input(generated, stays_run, lm, tmp_path):
    store = Store(generated / "store")
    cutoffs = store.stays.select("id", "patient_id", cutoff=pl.col("icu_entered") + timedelta(hours=48))
    record = cohort(store, load_recipe("mimic4-mortality").task).samples["id"][0]
    model = chartfuse.load(stays_run)

    def read(name, cutoffs):
        raw = shutil.copytree(generated / "raw", tmp_path / name)
        change_the_future(raw, cutoffs)
        chartfuse.prepare("mimic4", raw, raw / "store")
        return raw / "store"

    def vectors(path):
        return model.predict(path, embeddings=True).select("^embedding_.*$").to_numpy()

    def encoded(path):  # under a task whose classes the changed outcomes leave as they were
        settings = {"text.model": lm("llama"), "task.name": "long-stay", "task.long_stay": "8d"}
        return chartfuse.inspect("mimic4-mortality", settings, store=path, record=record)["samples"]

    changed = read("changed", cutoffs)
    assert Store(changed).manifest.fingerprint != store.manifest.fingerprint
    assert encoded(changed) == encoded(store.path)
    before = vectors(store.path)
    np.testing.assert_array_equal(vectors(changed), before)
    too_early = read("too-early", cutoffs.with_columns(pl.col("cutoff") - timedelta(hours=2)))
    assert not np.array_equal(vectors(too_early), before)


def test_a_mimic3_model_reads_mimic4_from_files_as_from_a_store(generated, stays_run):
    model = chartfuse.load(stays_run)
    from_files = model.evaluate(generated / "raw", corpus="mimic4")
    assert from_files["external"] == model.evaluate(generated / "store")["external"]
    assert not any(from_files["shifts"][key] for key in ("missing_variables", "unseen_categories"))
    assert any("cannot tell whether the model has seen these" in caution for caution in from_files["cautions"])
