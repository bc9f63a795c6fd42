"""New data are held against what the model was trained on. All data here are generated."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from support.exports import after, export_store, stays, write_export

FIELDS = {"stays": {"static": ["age", "ward", "height"]}}
SODIUM = pl.col("name") == "sodium"


def hospital(count, first_id=1):
    """Sodium and creatinine are measured every six hours, and the last of them an hour before the prediction time."""
    rng = np.random.default_rng(first_id)
    people = stays(
        count,
        age=rng.integers(20, 90, count).tolist(),
        ward=(["renal", "stroke"] * count)[:count],
        height=rng.normal(170, 9, count).round().tolist(),
    )
    events = pl.DataFrame(
        {"stay_id": stay, "time": after(hour), "name": name, "value": round(rng.normal(*spread), 2), "unit": unit}
        for stay in people["stay_id"]
        for hour in range(5, 48, 6)
        for name, unit, spread in (("sodium", "mmol/L", (140, 4)), ("creatinine", "umol/L", (90, 20)))
    )
    return [table.with_columns(pl.col("^.*_id$") + first_id) for table in (people, events)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (people, events) = tmp_path_factory.mktemp("new"), hospital(150)
    people[0, "height"] = 231
    store = export_store(folder, FIELDS, stays=people, events=events)
    chartfuse.train("emr-mortality", "model.fusion=logistic", store=store.path, out=folder / "run")
    return folder / "run"


@pytest.fixture
def new():
    return hospital(40, first_id=1000)


@pytest.fixture
def cautions(run, tmp_path, capsys):
    def predict(people, events, mapping=FIELDS):
        capsys.readouterr()
        chartfuse.predict(run, write_export(tmp_path / "new", mapping, stays=people, events=events))
        return [line for line in capsys.readouterr().err.splitlines() if line.startswith("Caution: ")]

    return predict


def ongoing(people):
    return people.drop("discharged", "died")


def test_the_model_keeps_units_and_ranges_but_no_ones_extreme(run):
    expected = json.loads((run / "model" / "model.json").read_text())["expected"]
    assert expected["units"] == {"creatinine": "umol/L", "sodium": "mmol/L"}
    assert 150 < expected["ranges"]["height"]["low"] < 160
    assert 180 < expected["ranges"]["height"]["high"] < 190
    assert 135 < expected["ranges"]["sodium"]["low"] < 140 < expected["ranges"]["sodium"]["high"] < 145


def test_data_like_the_training_split_get_no_caution(cautions, new):
    people, events = new
    assert cautions(people, events) == []
    assert cautions(ongoing(people)[:1], events) == []
    respelled = events.with_columns(pl.col("name", "unit").str.to_uppercase())
    assert cautions(people.with_columns(pl.col("ward").str.to_uppercase()), respelled) == []


def test_another_unit_is_refused_with_the_key_that_converts_it(run, new, tmp_path):
    people, events = new
    other = events.with_columns(
        value=pl.when(SODIUM).then("value").otherwise(pl.col("value") / 88.4),
        unit=pl.when(SODIUM).then("unit").otherwise(pl.lit("mg/dL")),
    )
    export, model = write_export(tmp_path / "other", FIELDS, stays=people, events=other), chartfuse.load(run)
    for use in (model.predict, model.evaluate, lambda paths: model.explain("1001", paths=paths)):
        with pytest.raises(InputError, match=r'units: {"creatinine": {"umol/L": 1, "mg/dL": FACTOR}}'):
            use(export)
    converting = FIELDS | {"events": {"units": {"creatinine": {"umol/L": 1, "mg/dL": 88.4}}}}
    found = model.predict(write_export(tmp_path / "other", converting, stays=people, events=other))
    usual = model.predict(write_export(tmp_path / "usual", FIELDS, stays=people, events=events))
    assert found["probability"].to_list() == pytest.approx(usual["probability"].to_list(), abs=1e-5)


@pytest.mark.parametrize("changed", [1, 8, 40])
def test_another_unit_that_is_not_stated_shows_in_the_values(cautions, new, changed):
    people, events = new
    people = people[: 1 if changed == 1 else None]
    is_changed = pl.col("stay_id") <= 1000 + changed
    in_metres = people.with_columns(height=pl.col("height") / pl.when(is_changed).then(100).otherwise(1))
    in_mg = events.drop("unit").with_columns(pl.col("value") / pl.when(is_changed, ~SODIUM).then(88.4).otherwise(1))
    (caution,) = cautions(in_metres, in_mg)
    assert "far outside the training range" in caution
    assert [name in caution for name in ("height", "creatinine", "sodium", "age")] == [True, True, False, False]


def test_absent_and_scarce_inputs_are_named(cautions, new):
    people, events = new
    renamed = events.with_columns(pl.col("name").replace("sodium", "Na"))
    (caution,) = cautions(people, renamed, {"stays": {"static": ["age", "height"]}})
    assert "No sample has ward, sodium" in caution
    (caution,) = cautions(people, events.filter(~SODIUM | (pl.col("stay_id") <= 1010)))
    assert "sodium (25% of the samples, and 100% in training)" in caution


def test_a_new_category_is_named_only_if_many_have_it(cautions, new):
    people, events = new
    people[0, "ward"] = "Dr Quill's patient"
    (caution,) = cautions(people, events)
    assert "Under 11 of 40 patients have a category of ward" in caution
    (caution,) = cautions(people.with_columns(pl.col("ward").replace("stroke", "neuro")), events)
    assert "21 of 40 patients have a category of ward that the model does not know (neuro)" in caution


def test_stays_that_have_not_reached_the_prediction_time_are_counted(cautions, new):
    people, events = new
    later = pl.when(pl.col("stay_id") <= 1003).then(timedelta(hours=30)).otherwise(timedelta(0))
    events = events.with_columns(pl.col("time") + later).filter(pl.col("time") <= after(47))
    (caution,) = cautions(ongoing(people).with_columns(pl.col("admitted") + later), events)
    assert "The data end up to 31 hours before the prediction time of 3 of 40 samples" in caution


def test_an_export_of_first_days_only_is_pointed_out(cautions, new):
    people, events = new
    (caution,) = cautions(people, events.filter(pl.col("time") <= after(24)))
    assert "40 of 40 samples have nothing recorded" in caution


def test_evaluate_and_explain_keep_their_cautions(run, new, tmp_path, cli):
    people, events = new
    export = write_export(tmp_path / "new", FIELDS, stays=people, events=events.filter(~SODIUM))
    _, _, said = cli("evaluate", run, export, "--out", tmp_path / "out")
    (caution,) = json.loads((tmp_path / "out" / "metrics.json").read_text())["cautions"]
    assert caution.startswith("No sample has sodium")
    assert said.splitlines()[-1] == f"Caution: {caution}"
    chartfuse.explain(run, "1001", tmp_path / "stay.html", paths=export)
    assert all(caution in (tmp_path / page).read_text() for page in ("out/report.html", "stay.html"))
