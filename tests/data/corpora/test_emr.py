import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from support.exports import after, export_store, items, stays, write_export
from support.manual import code_block

EVENTS = {
    "stay_id": [1, 1, 2],
    "time": [after(1), after(2), after(1)],
    "name": ["Na", "K", "Na"],
    "value": [140, 4, 131],
}


def rows(store):
    return items(store, "events").select("id", "time", "name", "value").rows()


def results(values, name="x", **columns):
    """One event an hour for stay 1."""
    return {"stay_id": 1, "time": [after(n + 1) for n in range(len(values))], "name": name, "value": values, **columns}


def static(store, name):
    return items(store, "static").filter(name=name).select("number", "category").rows()


def pooled(folder, east, west):
    """Two exports, each of `write_export`'s arguments, with stay 1 in the first and stay 2 in the second."""
    paths = [
        write_export(folder / name, **({"stays": stays(1, stay_id=number, patient_id=number)} | tables))
        for number, (name, tables) in enumerate({"east": east, "west": west}.items(), 1)
    ]
    chartfuse.prepare("emr", paths, folder / "store", overwrite=True)
    return Store(folder / "store")


def test_long_and_wide_tables_in_any_format_give_one_store(tmp_path):
    long = export_store(tmp_path / "long", stays=stays(), events=EVENTS)
    assert rows(long) == [("1", after(1), "Na", 140), ("1", after(2), "K", 4), ("2", after(1), "Na", 131)]
    wide = pl.DataFrame(EVENTS).pivot("name", index=["stay_id", "time"])
    for name, write in {"e.parquet": wide.write_parquet, "e.jsonl": wide.write_ndjson, "e.csv": wide.write_csv}.items():
        write(tmp_path / name)
        mapping = {"events": {"file": str(tmp_path / name), "variables": ["Na", "K"]}}
        assert export_store(tmp_path, mapping, stays=stays()).manifest.fingerprint == long.manifest.fingerprint


def test_a_span_of_headers_gives_one_store_in_any_case_and_spacing(tmp_path):
    mapping = {"events": {"variables": {"first": "Heart Rate", "last": "K"}}}
    one, other = (
        export_store(
            tmp_path / rate, mapping, stays=stays(), events={"stay_id": [1], "time": [after(1)], rate: [80], k: [4]}
        )
        for rate, k in (("Heart Rate", "K"), ("HEART_RATE", " ｋ"))
    )
    assert rows(one) == [("1", after(1), "heart rate", 80), ("1", after(1), "k", 4)]
    assert other.manifest.fingerprint == one.manifest.fingerprint


def test_a_chinese_export_in_gb18030_equals_the_same_in_utf8(tmp_path):
    raw = chartfuse.synth("emr", 30, tmp_path / "raw", note_words=20)
    clean = chartfuse.prepare("emr", raw / "mapping.yaml", tmp_path / "clean")
    for name in ("stays.csv", "notes.csv"):
        (raw / name).write_bytes((raw / name).read_text().encode("gb18030"))
    (raw / "mapping.yaml").write_text((raw / "mapping.yaml").read_text().replace("encoding: utf-8", ""))
    assert chartfuse.prepare("emr", raw, tmp_path / "store").fingerprint == clean.fingerprint


def test_an_export_through_a_spreadsheet_gives_the_same_store(tmp_path):
    mapping = {"events": {"variables": ["Na", "K"]}}
    clean = export_store(
        tmp_path / "clean",
        mapping,
        stays=stays(2, died=[0, 1]),
        events={"stay_id": [1, 2], "time": [after(1), after(2)], "Na": [140.5, None], "K": [0.01, -4]},
        notes={"stay_id": [1], "time": [after(1)], "text": ["Seen.\nNo pain."]},
    )
    saved = {
        "stays": "Ward 4\n\nAGE;Stay ID;Patient ID;Admitted;Discharged;Died;Cost\n"
        "２１;1.0;001;2024/3/1 8:00;2024年3月6日 8时;否;9\n;;;;;;\n22;2.0;002;2024/3/1 8:00;2024年3月6日 8时;yes;9\n",
        "events": "stay_id\ttime\t k\tNA\n1.0\t1-Mar-2024 09:00\t<0,01\t140,5\n2.0\t1-Mar-2024 10:00\t(4)\t#DIV/0!\n",
        "notes": 'text,time,stay_id\n"Seen.\nNo\xa0pain.\xa0",2024-03-01T09:00,1\n',
    }
    for name, text in saved.items():
        (tmp_path / "clean" / "raw" / f"{name}.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (
        chartfuse.prepare("emr", tmp_path / "clean" / "raw", tmp_path / "s").fingerprint == clean.manifest.fingerprint
    )


def test_pooled_exports_are_hospitals_and_may_not_share_a_stay(tmp_path):
    east, west = (
        write_export(tmp_path / n, stays=stays(2, stay_id=ids)) for n, ids in (("east", [1, 2]), ("west", [3, 4]))
    )
    chartfuse.prepare("emr", [east, west], tmp_path / "store")
    assert Store(tmp_path / "store").stays["site"].to_list() == ["east", "east", "west", "west"]
    with pytest.raises(InputError, match="Stay 1 is in two of the exports"):
        chartfuse.prepare("emr", [east, east], tmp_path / "other")


def test_units_are_converted_or_asked_for(tmp_path):
    events = EVENTS | {"name": ["T"] * 3, "value": [37.0, 98.6, 38.0], "unit": ["C", "F", "c"]}
    with pytest.raises(InputError, match=r"row 3, column unit holds 'F': the variable 'T' has several units.*`units"):
        export_store(tmp_path, stays=stays(), events=events)
    mapping = {"events": {"units": {"T": {"C": 1, "F": [5 / 9, -160 / 9]}}}}
    assert [row[3] for row in rows(export_store(tmp_path, mapping, stays=stays(), events=events))] == [37, 37, 38]


def test_what_has_only_a_date_is_known_from_the_next_midnight(tmp_path):
    notes = {"stay_id": [1, 2], "time": ["2024年3月1日", "2024年3月1日 9时30分"], "text": ["甲", "乙"]}
    assert items(export_store(tmp_path, stays=stays(), notes=notes), "notes")["known"].to_list() == [
        after(16),
        after(1.5),
    ]


def test_unusable_rows_are_counted_by_reason(tmp_path):
    odd = stays(4, discharged=[after(9), after(-30), after(9), after(9)], age=["50", "60", "old", "70"])
    events = {
        "stay_id": [1, 99, 1, 1],
        "time": [after(1), after(1), None, after(2)],
        "name": "x",
        "value": [*"123", "hi"],
    }
    store = export_store(tmp_path, stays=odd, events=events)
    assert store.manifest.dropped == {
        "stays discharged before admission": 1,
        "event rows of unknown stays": 1,
        "event rows without a time": 1,
    }
    assert store.manifest.noted["text in the number column age, read as missing"] == 1
    assert [row[2:] for row in rows(store)] == [("x", 1), ("x=hi", 1)]


@pytest.mark.parametrize(
    ("mapping", "table", "message"),
    [
        ({"events": {"file": "absent.csv"}}, stays(), "absent.csv does not exist"),
        ({}, stays().drop("admitted"), "stays.csv has no column admitted"),
        ({"stays": {"static": ["died"]}}, stays(), "as an input it would decide the label"),
        ({"stays": {"statics": ["age"]}}, stays(), "unknown key stays.statics. Did you mean stays.static"),
        ({}, stays(3, died=["0", "1", "maybe"]), "row 4, column died holds 'maybe'"),
        ({}, stays(3, stay_id=[1, 2, 1]), "row 4, column stay_id holds '1': an earlier row of that stay differs"),
        ({}, stays(3, admitted=pl.lit("01/02/2024")), "Set `date_order`"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_store(tmp_path, mapping, table, message):
    with pytest.raises(InputError, match=message):
        export_store(tmp_path, mapping, stays=table, events=EVENTS)
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]


def test_an_item_has_the_time_of_its_measurement_and_the_time_it_became_known(tmp_path):
    times = [
        ("2024-03-01 09:00", "2024-03-01 11:00"),
        ("2024-03-01 10:00", "2024-03-01 09:30"),
        ("2024-03-01", "2024-03-01 12:00"),
        ("2024-03-01 13:00", "2024-03-01"),
        ("2024-03-01 14:00", None),
        ("2024-03-01 15:00", "9999-12-31 00:00"),
    ]
    table = pl.DataFrame(times, ["time", "filed"], orient="row").with_columns(
        stay_id=1, name=pl.lit("x"), value=1, text=pl.lit("Seen.")
    )
    mapping = {kind: {"columns": {"known": "filed"}} for kind in ("events", "notes")}
    store = export_store(tmp_path, mapping, stays=stays(), events=table, notes=table)
    expected = [(after(time), after(known)) for time, known in ((-8, 4), (1, 3), (2, 2), (5, 16))]
    assert [items(store, kind).select("time", "known").drop_nulls().rows() for kind in mapping] == [expected] * 2
    assert store.manifest.dropped == {"event rows not yet known": 2, "notes not yet known": 2}


@pytest.mark.parametrize("other", [after(40), after(41), None])
def test_a_midnight_is_a_date_whatever_other_rows_hold(tmp_path, other):
    events = {"stay_id": [1, 2], "time": [after(16), other], "name": "x", "value": 1}
    store = export_store(tmp_path, stays=stays(), events=events)
    assert items(store, "events").filter(id="1")["time", "known"].row(0) == (after(16), after(40))
    assert any("next midnight" in note for note in store.manifest.noted)
    store = export_store(tmp_path, {"events": {"midnight": "time"}}, stays=stays(), events=events)
    assert items(store, "events").filter(id="1")["known"].item() == after(16)


def test_placeholders_and_admissions_with_only_a_date_are_pointed_out(tmp_path):
    table = stays(
        3,
        admitted=["2024-03-01", "2024-03-01 08:00", "2024-03-01 08:00"],
        discharged=["9999-12-31", "2050-12-31", "2024-03-09"],
    )
    store = export_store(tmp_path, stays=table)
    assert store.stays["discharged"].to_list() == [None, None, after(184)]
    assert store.manifest.noted == {
        "placeholder dates in the column discharged, read as missing": 2,
        "admissions with only a date, whose hours count from its midnight": 1,
    }


def test_the_store_states_its_clock_and_its_units(tmp_path):
    table = stays(1, admitted=["2024-03-01T08:00+08:00"]).drop("discharged")
    events = results([5.5, 99], "glucose", time="2024-03-01T09:00+08:00", unit=["mmol/l", "MG/DL"])
    mapping = {"events": {"units": {"Glucose": {"mmol/L": 18, "mg/dL": 1}}}}
    store = export_store(tmp_path, mapping, stays=table, events=events)
    assert (store.manifest.timezone, store.manifest.zoned, store.manifest.noted) == ("UTC", True, {})
    assert (store.manifest.units, rows(store)) == ({"glucose": "mg/dL"}, [("1", after(-7), "glucose", 99)] * 2)
    store = export_store(tmp_path, mapping | {"timezone": "Asia/Shanghai"}, stays=table, events=events)
    assert (store.manifest.timezone, store.manifest.zoned, rows(store)[0][1]) == ("Asia/Shanghai", False, after(1))


def test_each_file_shows_its_own_order_of_dates(tmp_path):
    table = stays(1, admitted=["01/03/2024 08:00"], discharged=["16/03/2024 08:00"])
    events = results([1], time="03/01/2024 09:00")
    with pytest.raises(InputError, match=r"events\.csv.*date_order"):
        export_store(tmp_path, stays=table, events=events)
    store = export_store(tmp_path, {"events": {"date_order": "month-first"}}, stays=table, events=events)
    assert (store.stays["admitted"].item(), rows(store)[0][1]) == (after(0), after(1))


def test_static_codes_and_blanks_keep_their_spelling(tmp_path):
    codes = ["038.9", "38.9", "410.10", "2E45", "None", "-", "N", "NA"]
    table = stays(len(codes), code=codes)
    with pytest.raises(InputError, match=r"row 2, column code holds '038\.9'.*`categories`"):
        export_store(tmp_path, {"stays": {"static": "code"}}, stays=table)
    store = export_store(tmp_path, {"stays": {"static": "code", "categories": "code"}}, stays=table)
    assert static(store, "code") == [(None, code.lower()) for code in codes[:-1]]
    store = export_store(tmp_path, {"stays": {"static": "kg", "amounts": "kg"}}, stays=stays(2, kg=["070.50", "-"]))
    assert static(store, "kg") == [(70.5, "70.5")]


def test_a_full_stop_or_a_loose_accent_makes_no_other_word(tmp_path):
    events = results(["Positive.", "positive"], ["CULTURE.", "Culture"])
    notes = {"stay_id": [1], "time": [after(1)], "text": ["Fie\u0300vre."]}
    store = export_store(tmp_path, stays=stays(1), events=events, notes=notes)
    assert [row[2] for row in rows(store)] == ["Culture=positive"] * 2
    assert items(store, "notes")["text"].item() == "Fi\xe8vre."


def test_prose_under_static_is_pointed_out(tmp_path):
    table = stays(story=[f"fell {n} hours ago" for n in range(60)], ward=[*"abc"] * 20)
    store = export_store(tmp_path, {"stays": {"static": ["story", "ward"]}}, stays=table)
    assert store.manifest.noted == {"values of story too rare to be categories: prose belongs in a table of notes": 60}


def test_a_dash_is_a_result_unless_its_variable_holds_only_amounts(tmp_path):
    names = ["lactate", "Lactate", "protein", "PROTEIN", "protein", "icd", "icd"]
    events = results(["2", "-", "-", "++", "30", "038.9", "38.9"], names)
    store = export_store(tmp_path, {"events": {"categories": "ICD"}}, stays=stays(), events=events)
    assert [row[2].lower() for row in rows(store)] == [
        "lactate",
        "protein=-",
        "protein=++",
        "protein",
        "icd=038.9",
        "icd=38.9",
    ]
    assert store.manifest.dropped == {"event rows without a value": 1}

    new = write_export(
        tmp_path / "new", stays=stays(), events=results(["-", "30", "-"], ["protein", "protein", "lactate"])
    )
    found = open_stays("emr", [new], tmp_path / "read", reading=store.manifest.reading)
    assert [row[2] for row in rows(found)] == ["protein=-", "protein"]


def test_raw_files_are_read_for_a_model_of_format_1_as_they_were(tmp_path):
    table = stays(4, code=["038.9", "1.0", "Yes", "None"])
    events = results(["1", "2", "-"], ["HR", "hr", "protein"], time=[after(16), after(17), after(18)])
    raw = write_export(
        tmp_path / "raw", {"stays": {"static": "code", "categories": "code"}}, stays=table, events=events
    )
    store = open_stays("emr", [raw], tmp_path / "read", reading=None)
    assert static(store, "code") == [(None, "38.9"), (None, "1"), (None, "1")]
    assert rows(store) == [("1", after(16), "HR", 1), ("1", after(17), "hr", 2)]


@pytest.mark.parametrize(("value", "factor"), [("1e39", 1), ("-1e999", 1), ("1e38", 18)])
def test_a_value_too_large_to_store_is_refused(tmp_path, value, factor):
    mapping = {"events": {"units": {"x": {"g": factor}}}}
    with pytest.raises(InputError, match=r"row 3, column value.*too large"):
        export_store(tmp_path, mapping, stays=stays(), events=results(["1", value], unit="g"))


def test_pooled_exports_have_one_name_and_one_unit_for_a_variable(tmp_path):
    east = {"events": results([99], "Glucose", unit="mg/dL")}
    west = {"events": results([5.5], "GLUCOSE", unit="mmol/L", stay_id=2)}
    with pytest.raises(InputError, match=r"west.*'mmol/L'.*several units, and is in 'mg/dL'"):
        pooled(tmp_path, east, west)
    store = pooled(tmp_path, east, west | {"mapping": {"events": {"units": {"glucose": {"mg/dl": 1, "mmol/L": 18}}}}})
    assert [row[2:] for row in rows(store)] == [("Glucose", 99)] * 2


def test_pooled_exports_share_a_clock(tmp_path):
    berlin, london = ({"mapping": {"timezone": f"Europe/{city}"}} for city in ("Berlin", "London"))
    store = pooled(tmp_path, berlin, london | {"events": results([1], stay_id=2)})
    assert (store.stays["admitted"].to_list(), items(store, "events")["known"].max()) == (
        [after(0), after(1)],
        after(2),
    )
    with pytest.raises(InputError, match="Set `timezone` in each"):
        pooled(tmp_path, berlin, {})


def test_one_patient_id_in_two_exports_is_one_person_or_two_or_asked_about(tmp_path):
    def patients(east=None, west=None, **columns):
        hospital = columns.pop("hospital", pl.lit(None))
        later = stays(1, stay_id=2, admitted=after(500), discharged=after(600), hospital=hospital, **columns)
        store = pooled(
            tmp_path, {"stays": stays(1, hospital=hospital), "mapping": east}, {"stays": later, "mapping": west}
        )
        return store.stays["patient_id"].to_list()

    with pytest.raises(InputError, match=r"Patient 1 is in two.*`patient_prefix`"):
        patients()
    assert patients(age=80) == ["east/1", "west/1"]
    assert patients(hospital=pl.lit("General")) == ["1", "1"]
    assert patients({"patient_prefix": ""}, {"patient_prefix": ""}) == ["1", "1"]
    assert patients({"patient_prefix": "e"}, {"patient_prefix": "w"}) == ["e1", "w1"]


def test_physionet_loads_as_it_is(real_data, tmp_path):
    manifest = chartfuse.prepare("emr", real_data / "physionet2012" / "set-a", tmp_path / "store")
    assert (manifest.kept["stays"], manifest.dropped) == (4000, {})
    assert Store(tmp_path / "store").stays["died"].sum() == 554


def test_a_variables_marker_of_missing_values_is_a_value_of_other_variables(tmp_path):
    events = results([-1, 90, -1], ["Glucose", "Glucose", "base excess"], unit=["mg/dL", "mg/dL", None])
    mapping = {"events": {"missing": {"glucose": -1}, "units": {"glucose": {"mmol/L": 1, "mg/dL": 0.5}}}}
    store = export_store(tmp_path, mapping, stays=stays(1), events=events)
    assert [row[2:] for row in rows(store)] == [("Glucose", 45), ("base excess", -1)]
    assert store.manifest.dropped == {"event values that the mapping lists as missing": 1}


def test_the_manuals_mapping_reads_the_tongji_export(real_data, tmp_path):
    (workbook,) = (real_data / "tongji").glob("*.xlsx")
    folder = write_export(tmp_path / "raw", stays=stays())
    (folder / workbook.name).symlink_to(workbook)
    (folder / "mapping.yaml").write_text(code_block("emr.md", workbook.name))
    chartfuse.prepare("emr", folder, tmp_path / "store")
    store = Store(tmp_path / "store")
    assert (store.stays.height, store.stays["died"].sum()) == (375, 174)
    assert items(store, "events")["name"].n_unique() >= 73
    assert not (items(store, "events")["value"] == -1).any()
