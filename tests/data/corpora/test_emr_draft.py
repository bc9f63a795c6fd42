"""A drafted mapping, used as it is or mended only where it says so."""

import polars as pl
import pytest
import yaml

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from support.exports import TIME, after, items, stays


def prepared(folder, mend=str):
    (folder / "mapping.yaml").write_text(mend(chartfuse.draft("emr", folder)))
    chartfuse.prepare("emr", folder, folder.with_suffix(".store"), overwrite=True)
    return Store(folder.with_suffix(".store"))


def written(folder, **tables):
    folder.mkdir()
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv", datetime_format=TIME)
    return folder


def twice(table):
    """Two rows for each stay, an hour apart."""
    return table.join(pl.DataFrame({"time": [after(1), after(2)]}), how="cross", maintain_order="left_right")


def test_a_drafted_mapping_loads(tmp_path):
    raw = chartfuse.synth("emr", 30, tmp_path / "raw", note_words=20)
    own = chartfuse.prepare("emr", raw, tmp_path / "own")
    (raw / "mapping.yaml").write_text(drafted := chartfuse.draft("emr", raw))
    assert "总费用" not in yaml.safe_load(drafted)["stays"]["static"]
    assert chartfuse.prepare("emr", raw, tmp_path / "drafted").kept["events"] == own.kept["events"]


def test_a_draft_of_a_laboratorys_table_has_its_items_and_both_times(tmp_path):
    stays().write_csv(tmp_path / "stays.csv")
    (tmp_path / "a.csv").write_text(
        "hadm_id,loinc,storetime,charttime,valuenum,flag\n1,2345-7,2024-03-01,2024-03-01,5,H"
    )
    (tmp_path / "b.csv").write_text("住院号,报告时间,凝血酶原时间,送检\n1,2024-03-01 09:00,12,2024-03-01 08:30")
    long, wide = yaml.safe_load(chartfuse.draft("emr", tmp_path))["events"]
    assert long["columns"] == {
        "stay_id": "hadm_id",
        "time": "charttime",
        "known": "storetime",
        "name": "loinc",
        "value": "valuenum",
    }
    assert (wide["columns"]["time"], wide["variables"]) == ("报告时间", ["凝血酶原时间"])


@pytest.mark.parametrize("long", [False, True])
def test_markers_of_missing_values_are_told_from_real_values(tmp_path, long):
    cycles = {
        "platelets": [-1, 150, 200],
        "Na": [-999, 9999, 140],
        "base excess": [-1, -9, -4],
        "sedation": [-1, 0, 1],
        "troponin": [999, 20, 1500],
    }
    results = twice(stays(6).select("stay_id")).hstack(
        pl.DataFrame({name: cycle * 4 for name, cycle in cycles.items()})
    )
    if long:
        results = results.unpivot(index=["stay_id", "time"], variable_name="name")
    store = prepared(written(tmp_path / "raw", stays=stays(12, height=[-1, 170, 180] * 4), results=results))

    values = dict(items(store, "events").drop_nulls("name").group_by("name").agg("value").iter_rows())
    expected = cycles | {"platelets": [150, 200], "Na": [140]}
    assert {name: set(values[name]) for name in values} == {name: set(expected[name]) for name in expected}
    assert store.manifest.dropped == {"event values that the mapping lists as missing": 12}
    assert set(items(store, "static").filter(name="height")["number"]) == {170, 180}


@pytest.mark.parametrize("merged_cells", [False, True])
def test_a_stays_cost_on_a_sheet_of_measurements_is_no_input(tmp_path, merged_cells):
    sheet = twice(stays(12, cost=pl.col("stay_id") * 900)).with_columns(pulse=pl.int_range(60, 84))
    if merged_cells:
        sheet = sheet.with_columns(pl.when(pl.col("time") == after(1)).then("cost"))
    folder = written(tmp_path / "raw", sheet=sheet)
    assert set(items(prepared(folder), "events")["name"]) == {"pulse"}
    wanted = prepared(folder, lambda draft: draft.replace('# - "cost"', '- "cost"'))
    assert set(items(wanted, "events")["name"]) == {"pulse", "cost"}


def test_outcomes_in_words_are_drafted_and_codes_are_asked_for(tmp_path):
    worded = written(tmp_path / "words", stays=stays(3, died=["治愈", "死亡", "Expired"]))
    assert prepared(worded).stays["died"].to_list() == [False, True, True]

    coded = written(tmp_path / "codes", stays=stays(2, died=[1, 5]))  # on a Chinese case's front page, 5 is death
    with pytest.raises(InputError, match=r"row 2, column died.*FILL IN.*`values"):
        prepared(coded)
    mended = prepared(coded, lambda draft: draft.replace("FILL IN", "0", 1).replace("FILL IN", "1"))
    assert mended.stays["died"].to_list() == [False, True]


def test_the_tongji_export_is_read_by_its_draft(real_data, tmp_path):
    (workbook,) = (real_data / "tongji").glob("*.xlsx")
    folder = written(tmp_path / "raw")
    (folder / workbook.name).symlink_to(workbook)
    store = prepared(folder)
    assert (store.stays.height, store.stays["died"].sum()) == (375, 174)
    events = items(store, "events").drop_nulls("name")
    assert (events["name"].n_unique(), events["value"].min()) == (73, 0)
    assert items(store, "static").filter(name="sex")["number", "category"].unique().sort("category").rows() == [
        (None, "1"),
        (None, "2"),
    ]
