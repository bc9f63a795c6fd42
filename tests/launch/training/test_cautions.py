"""A run says what went wrong with it, and its report claims only what is so. All data here are generated."""

import json
import re

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.outcomes import scoring_of
from support.exports import after, export_store, stays

NETWORK = {"model.members": 1, "model.width": 16, "model.blend": 0, "report.enabled": False}
COUNT = 240
AGED = pl.when(pl.col("died") == 1).then(80).otherwise(30) + pl.col("stay_id") % 10


def train(folder, people, *settings, mapping=None, **tables):
    store = export_store(folder, mapping, stays=people, **tables)
    split = pl.Series(["train"] * 120 + ["validation"] * 60 + ["test"] * 60)
    people.select("patient_id", split=split).write_csv(folder / "split.csv")
    own = {"store": store.path, "split.file": folder / "split.csv", "out": folder / "run"}
    return chartfuse.train("emr-mortality", own, *settings)


def table(folder, name):
    return {row[0]: row[1:] for row in pl.read_csv(folder / "run/report" / f"{name}.csv", infer_schema=False).rows()}


def test_a_sound_run_has_no_caution(tmp_path):
    people = stays(COUNT, age=AGED + pl.col("stay_id") * 7 % 90)
    assert train(tmp_path, people, NETWORK, "model.blend=0.5", "train.epochs=60", "train.lr=0.01")["cautions"] == []


def test_a_network_that_learned_a_constant_is_told_from_behind_its_blend(tmp_path, capsys):
    starved = NETWORK | {"train.lr": 1e-7, "train.max_steps": 2, "model.blend": 0.5, "report.enabled": True}
    scores = train(tmp_path, stays(COUNT, age=AGED), starved)
    assert scores["test"]["auroc"] == 1
    assert scores["cautions"][0].startswith("The network learned a constant")
    assert capsys.readouterr().err.splitlines()[-len(scores["cautions"])] == f"Caution: {scores['cautions'][0]}"
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["cautions"] == scores["cautions"]
    for page in ("report.html", "model/README.md"):
        assert "The network learned a constant" in (tmp_path / "run" / page).read_text()


def test_the_shipped_recipes_network_learns_from_a_small_cohort(tmp_path):
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 90, 900)
    people = stays(900, age=ages.tolist(), died=(rng.random(900) < (ages - 20) / 100).astype(int).tolist())
    store, settings = export_store(tmp_path, stays=people), {"model.blend": 0, "report.enabled": False}
    scores = chartfuse.train(
        "emr-mortality", settings, "report.calibrate=false", store=store.path, out=tmp_path / "run"
    )
    assert scores["cautions"] == []
    assert pl.read_parquet(tmp_path / "run" / "predictions.parquet")["probability"].std() > 0.1  # it is 0.2 in truth


def test_inputs_and_files_that_reached_no_model_are_told(tmp_path):
    people = stays(COUNT, age=AGED, story=pl.format("fell off ladder number {}", "stay_id"))
    notes = people.select("stay_id", time=after(60), text=pl.lit("Seen on day three."))
    settings = {"model.fusion": "logistic", "report.enabled": False, "text.adapter": tmp_path}
    told = "\n".join(
        train(tmp_path, people, settings, mapping={"stays": {"static": ["age", "story"]}}, notes=notes)["cautions"]
    )
    assert all(re.search(word, told) for word in (r"\bnotes\b", "story", "text.adapter was not used"))
    assert "ladder" not in told


@pytest.mark.parametrize("fusion", ["logistic", "trees"])
def test_nothing_is_fitted_on_a_validation_split_without_events(tmp_path, fusion):
    died = pl.when(pl.col("stay_id").is_between(121, 180)).then(0).otherwise(pl.col("stay_id") % 2)
    people = stays(COUNT, died=died).with_columns(age=AGED)
    scores = train(tmp_path, people, f"model.fusion={fusion}")
    assert any("no calibration or threshold was fitted" in caution for caution in scores["cautions"])
    assert scores["test"]["brier"] < 0.02
    assert "fitted on validation" not in (tmp_path / "run" / "report.html").read_text()


def test_each_label_is_calibrated_only_if_it_has_events():
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.random(200) < 0.1, np.zeros(200), np.ones(200)])
    target = Target(kind="multilabel", classes=[*"abc"], prior=[0] * 3, shift=[0] * 3)
    found = scoring_of(target).fit_calibration(rng.normal(size=(200, 3)), labels)
    assert found.intercepts[0] < -1
    assert (found.slopes[1:], found.intercepts[1:], found.thresholds[1:]) == ([1, 1], [0, 0], [0.5, 0.5])


def test_the_report_gives_away_no_small_count_and_claims_no_discharges(tmp_path):
    number = pl.col("stay_id")
    died = pl.when(number <= 180).then(number % 3 == 0).otherwise(number > 233).cast(pl.Int8)
    sex = pl.when(number > 3).then(pl.when(number % 2 == 0).then(pl.lit("F")).otherwise(pl.lit("M")))
    people = stays(COUNT, died=died, sex=sex).drop("discharged")
    train(tmp_path, people, "model.fusion=logistic", mapping={"stays": {"static": ["age", "sex"]}})

    page, characteristics = (tmp_path / "run" / "report.html").read_text(), table(tmp_path, "characteristics")
    assert "still in hospital" not in page
    assert "under 11 of the patients have the rarer outcome" in page
    assert "any claim: under 11" in page
    assert characteristics["with the outcome"][2] == "< 11 patients"
    assert [row[0] for row in table(tmp_path, "classes").values()] == ["withheld", "< 11 patients"]
    assert not any(cell.isdigit() for row in table(tmp_path, "confusion").values() for cell in row)
    assert not {"calibration.csv", "roc.svg"} & {path.name for path in (tmp_path / "run" / "report").iterdir()}
    # Of 120 training patients 59 are women, 58 are men and 3 have no sex stated.
    sexes = [own[0] for name, own in characteristics.items() if name.startswith("sex: ")]
    assert sexes == ["59 (49.2%)", "about 56 (47%)", "< 11 patients"]
