import polars as pl
import pytest
import yaml

import chartfuse
from chartfuse import InputError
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
    return items(store, "events").rows()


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
    with pytest.raises(InputError, match=r"row 3, column unit holds 'F': T has several units.*`units"):
        export_store(tmp_path, stays=stays(), events=events)
    mapping = {"events": {"units": {"T": {"C": 1, "F": [5 / 9, -160 / 9]}}}}
    assert [row[3] for row in rows(export_store(tmp_path, mapping, stays=stays(), events=events))] == [37, 37, 38]


def test_what_has_only_a_date_is_known_from_the_next_midnight(tmp_path):
    notes = {"stay_id": [1, 2], "time": ["2024年3月1日", "2024年3月1日 9时30分"], "text": ["甲", "乙"]}
    assert items(export_store(tmp_path, stays=stays(), notes=notes), "notes")["time"].to_list() == [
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


def test_a_drafted_mapping_loads(tmp_path):
    raw = chartfuse.synth("emr", 30, tmp_path / "raw", note_words=20)
    own = chartfuse.prepare("emr", raw, tmp_path / "own")
    (raw / "mapping.yaml").write_text(drafted := chartfuse.draft("emr", raw))
    assert "总费用" not in yaml.safe_load(drafted)["stays"]["static"]
    assert chartfuse.prepare("emr", raw, tmp_path / "drafted").kept["events"] == own.kept["events"]


def test_physionet_loads_as_it_is(real_data, tmp_path):
    manifest = chartfuse.prepare("emr", real_data / "physionet2012" / "set-a", tmp_path / "store")
    assert (manifest.kept["stays"], manifest.dropped) == (4000, {})
    assert Store(tmp_path / "store").stays["died"].sum() == 554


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
