"""An export's offsets, events without a value, and histories."""

from datetime import timedelta

import polars as pl
import pytest
import yaml

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import draw_samples
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.splits import split_stays
from support.exports import after, export_store, items, stays, write_export
from support.manual import code_block

MINUTES = {"unit": "min", "origin": "admitted"}
UNDATED = {"stays": {"zero": "admitted", "offsets": MINUTES}}
SECOND = timedelta(seconds=1)


def timeline(store, *columns):
    return items(store, "events").drop_nulls("name").select(columns or ("id", "name", "time", "known")).rows()


def pulses(times, **columns):
    return pl.DataFrame({"time": times} | columns).with_columns(stay_id=1, name=pl.lit("pulse"), value=70)


def undated_stays(count=20, **columns):
    return stays(count, **{"discharged": 7200} | columns).drop("admitted")


def readmissions(**columns):
    """Patient 7 stays from hour 0 to 120 and from 1000 to 1120. Patient 8 has one stay."""
    times = {"admitted": [after(0), after(1000), after(0)], "discharged": [after(120), after(1120), after(120)]}
    return stays(3, patient_id=[7, 7, 8], **times | columns)


@pytest.mark.parametrize(
    ("unit", "written", "hours"),
    [("ms", 5_400_000, 1.5), ("s", -7200, -2), ("min", "1,440.0", 24), ("h", 16, 16), ("d", -0.25, -6)],
)
def test_an_offset_counts_from_its_origin_and_knows_no_midnight(tmp_path, unit, written, hours):
    mapping = {"events": {"offsets": {"unit": unit, "origin": "icu_entered"}}}
    store = export_store(tmp_path, mapping, stays=stays(1, icu_entered=after(24)), events=pulses([written]))
    assert timeline(store, "time", "known") == [(after(24 + hours), after(24 + hours))]


def test_whole_days_are_known_at_their_end_and_an_entry_offset_is_what_counts(tmp_path):
    days = {"offsets": {"unit": "d", "origin": "admitted"}}
    store = export_store(tmp_path, {"events": days}, stays=stays(1), events=pulses([1]))
    assert timeline(store, "time", "known") == [(after(24), after(48))]

    events = pulses([60, 120, 180], known=[90, 0, None])
    store = export_store(tmp_path, {"events": {"offsets": MINUTES}}, stays=stays(1), events=events)
    assert timeline(store, "time", "known") == [(after(1), after(1.5)), (after(2), after(2))]
    assert store.manifest.dropped == {"event rows not yet known": 1}


def test_an_origin_may_be_any_time_of_the_stay_and_itself_an_offset(tmp_path):
    mapping = {
        "stays": {"origins": "incision", "offsets": {"unit": "h", "origin": "admitted", "columns": "incision"}},
        "events": {"offsets": {"unit": "min", "origin": "incision"}},
    }
    events = pulses([-30, -30]).with_columns(stay_id=pl.Series([1, 2]))
    store = export_store(tmp_path, mapping, stays=stays(2, incision=[10, None]), events=events)
    assert timeline(store, "id", "time") == [("1", after(9.5))]
    assert store.manifest.dropped == {"event rows without a time": 1}


def test_hours_since_a_day_may_be_from_its_last_minute(tmp_path):
    mapping = {"stays": {"origins": "operated"}, "events": {"offsets": {"unit": "h", "origin": "operated"}}}
    store = export_store(tmp_path, mapping, stays=stays(1, operated=["2024-03-02"]), events=pulses([2]))
    assert timeline(store, "time", "known") == [(after(18), after(42))]


def test_no_rule_about_dates_applies_to_an_export_without_them(tmp_path):
    mapping = {"stays": {"zero": "icu_entered", "offsets": {"unit": "h", "origin": "icu_entered"}}}
    table = stays(20, admitted=[5, *range(-19, 0)], discharged=[0, 24, *[100] * 18])
    store = export_store(tmp_path, mapping, stays=table)
    assert store.manifest.dropped == {"stays discharged before admission": 1}
    assert not store.manifest.noted
    with pytest.raises(InputError, match="has only offsets"):
        split_stays(store, SplitSettings(by="date"))

    labels = tmp_path / "labels.csv"
    labels.write_text("stay_id,label\n2,1\n3,0\n")
    task = TaskSettings(labels=labels, at="30h", anchor="icu")
    assert "2" not in draw_samples(store.stays, task, store.manifest).samples["id"]
    labels.write_text("stay_id,prediction_time,label\n2,2000-07-01 09:00,1\n")
    with pytest.raises(InputError, match="has no dates"):
        draw_samples(store.stays, task, store.manifest)


def test_exports_without_dates_cannot_tell_their_patients_apart(tmp_path):
    east = write_export(tmp_path / "east", UNDATED, stays=undated_stays())
    west = write_export(tmp_path / "west", UNDATED, stays=undated_stays(stay_id=pl.col("stay_id") + 100))
    with pytest.raises(InputError, match="patient_prefix"):
        chartfuse.prepare("emr", [east, west], tmp_path / "store")
    with pytest.raises(InputError, match="one has dates and one has none"):
        chartfuse.prepare("emr", [east, write_export(tmp_path / "north", stays=stays())], tmp_path / "store")


@pytest.mark.parametrize(
    ("mapping", "table", "events", "message"),
    [
        ({}, stays(1), pulses([90]), "set `offsets`"),
        ({}, undated_stays(), pulses([90]), "no column admitted.*`zero`"),
        ({}, stays(1), pulses([after(1)]).drop("value"), "valueless: true"),
        ({}, stays(1), pulses([after(1)]).rename({"stay_id": "patient_id"}), "history: true"),
        (UNDATED, undated_stays(), pulses([after(1)]), "events.csv has times in the column time"),
        (UNDATED | {"events": {"history": True}}, undated_stays(), pulses([1]), "one clock"),
        ({"events": {"offsets": MINUTES}}, stays(1), pulses([after(1)]), "row 2, column time.*not a number"),
        ({"events": {"offsets": MINUTES}}, stays(1), pulses([1e12]), "Check the unit"),
        ({"events": {"offsets": MINUTES | {"origin": "icu_entered"}}}, stays(1), pulses([1]), "no column icu_entered"),
        ({"events": {"offsets": MINUTES | {"origin": "surgery"}}}, stays(1), pulses([1]), "under origins"),
        ({"stays": {"offsets": MINUTES | {"columns": "admitted"}}}, stays(1), pulses([1]), "counts from itself"),
        (
            {"events": {"offsets": MINUTES, "history": True}},
            stays(1),
            pulses([1]).rename({"stay_id": "patient_id"}),
            "may have several stays",
        ),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, mapping, table, events, message):
    with pytest.raises(InputError, match=message):
        export_store(tmp_path, mapping, stays=table, events=events)


def test_an_event_has_no_value_only_where_the_mapping_says_so(tmp_path):
    events = {
        "stay_id": [1] * 5,
        "time": [after(hour) for hour in range(1, 6)],
        "name": ["038.9", "038.9", "038.9", "Na", "Na"],
        "value": [None, 5, None, None, 140],
        "title": ["Septicemia", "A typo", "Septicemia", None, "Sodium"],
    }
    mapping = {"events": {"valueless": ["038.9"], "columns": {"description": "title"}}}
    store = export_store(tmp_path, mapping, stays=stays(1), events=events)
    assert timeline(store, "name", "value") == [("038.9", None)] * 3 + [("Na", 140)]
    assert store.manifest.dropped == {"event rows without a value": 1}
    assert store.manifest.descriptions == {"038.9": "Septicemia", "Na": "Sodium"}


@pytest.mark.parametrize(
    ("settings", "time", "known"),
    [
        ({}, "2024-03-01 08:00", after(120) + SECOND),
        ({}, "2024-03-01", after(120) + SECOND),
        ({}, "2024-03-03", after(120) + SECOND),
        ({}, "2024-03-01 09:00", after(1)),
        ({}, "2024-02-01", after(-28 * 24 - 8)),
        ({"known_at": "time"}, "2024-03-01 08:00", after(0)),
        ({"known_at": "discharge"}, "2024-03-01 09:00", after(120) + SECOND),
        ({"columns": {"known": "time"}}, "2024-03-01 08:00", after(0)),
        ({"at": "admitted"}, None, after(120) + SECOND),
    ],
)
def test_a_code_that_may_have_been_assigned_at_discharge_waits_for_it(tmp_path, settings, time, known):
    events = {"stay_id": [1], "time": [time], "name": ["R57.0"]}
    store = export_store(tmp_path, {"events": {"valueless": True, **settings}}, stays=stays(1), events=events)
    assert timeline(store, "known") == [(known,)]


def test_the_codes_of_a_stay_that_has_not_ended_are_not_known(tmp_path):
    events = {"stay_id": [1, 2], "time": [after(0), after(1000)], "name": ["I10", "R57.0"]}
    mapping = {"events": {"valueless": True, "history": True}}
    store = export_store(tmp_path, mapping, stays=readmissions().drop("discharged"), events=events)
    assert timeline(store, "id", "name", "known") == [("1", "I10", after(1000)), ("2", "I10", after(1000))]
    assert store.manifest.dropped == {"event rows known only at discharge, of stays that have not ended": 1}


def test_a_history_reaches_each_stay_of_its_patient_up_to_the_cut_off(tmp_path):
    events = {
        "patient_id": ["007", "7", "7", "7", "7", "9"],
        "time": ["2019-05-04", "2024-03-01", "2024-03-20", "2024-04-12", "2030-01-01", "2019-05-04"],
        "name": ["old", "first stay", "between", "second stay", "after", "stranger"],
    }
    notes = {"patient_id": [8], "time": ["2020-01-01 10:00"], "text": ["Seen in clinic."]}
    mapping = {"events": {"valueless": True, "history": True}, "notes": {"history": True}}
    store = export_store(tmp_path, mapping, stays=readmissions(), events=events, notes=notes)

    cutoffs = {"1": after(48), "2": after(1048)}
    seen = [(stay, name) for stay, name, _, known in timeline(store) if known <= cutoffs[stay]]
    assert seen == [("1", "old"), ("2", "old"), ("2", "first stay"), ("2", "between")]
    assert items(store, "notes").drop_nulls("text")["id"].to_list() == ["3"]
    assert store.manifest.dropped == {
        "event rows of unknown patients": 1,
        "events of a history from after the patient's last stay": 1,
    }


def test_a_history_of_measurements_keeps_its_blank_results(tmp_path):
    events = {"patient_id": [7, 7], "time": [after(-50), after(-40)], "name": ["protein"] * 2, "value": ["-", "trace"]}
    store = export_store(tmp_path, {"events": {"history": True}}, stays=readmissions(), events=events)
    assert timeline(store, "id", "name") == [(stay, name) for stay in "12" for name in ("protein=-", "protein=trace")]


def drafted_store(folder):
    (folder / "mapping.yaml").write_text(chartfuse.draft("emr", folder))
    chartfuse.prepare("emr", folder, folder / "store")
    return Store(folder / "store")


def test_a_draft_finds_offsets(tmp_path):
    undated_stays(1, discharged=3).rename({"discharged": "discharge_offset_days"}).write_csv(tmp_path / "stays.csv")
    pulses([-30]).rename({"time": "minutes_since_admission"}).write_csv(tmp_path / "a.csv")
    store = drafted_store(tmp_path)
    ((admitted, discharged),) = store.stays.select("admitted", "discharged").rows()
    assert discharged - admitted == timedelta(days=3)
    assert timeline(store, "time") == [(admitted - timedelta(minutes=30),)]


def test_a_draft_finds_drugs_diagnoses_and_histories(tmp_path):
    readmissions(days_to_death=3, cost=900).write_csv(tmp_path / "stays.csv")
    (tmp_path / "diagnoses.csv").write_text("stay_id,icd_code,long_title\n1,I10,Hypertension\n")
    (tmp_path / "drugs.csv").write_text("patient_id,date,drug,dose\n8,2024-03-01,heparin,5000\n")
    store = drafted_store(tmp_path)
    assert timeline(store, "id", "name", "value", "known") == [
        ("1", "I10", None, after(120) + SECOND),
        ("2", "I10", None, after(120) + SECOND),
        ("3", "heparin", None, after(16)),
    ]
    assert store.manifest.descriptions == {"I10": "Hypertension"}


def test_the_manuals_mappings_are_read(tmp_path):
    tables = {
        "stays": undated_stays(1).with_columns(admitted=-300),
        "vitals": pulses([30]).rename({"time": "minute"}),
    }
    folder = write_export(tmp_path / "offsets", **tables)
    (folder / "mapping.yaml").write_text(code_block("emr.md", "zero:"))
    assert chartfuse.prepare("emr", folder, tmp_path / "undated").kept["events"] == 1

    tables = {
        "drugs": {"stay_id": [1], "time": [after(0)], "drug": ["heparin"]},
        "diagnoses": {"patient_id": [1], "time": ["2020-01-01"], "icd10": ["I10"], "title": ["Hypertension"]},
    }
    folder = write_export(tmp_path / "codes", stays=stays(1), **tables)
    mapping = {"stays": {"file": "stays.csv"}} | yaml.safe_load(code_block("emr.md", "valueless:"))
    (folder / "mapping.yaml").write_text(yaml.safe_dump(mapping))
    assert chartfuse.prepare("emr", folder, tmp_path / "coded").descriptions == {"ICD10/I10": "Hypertension"}
