"""`recalibrate`, at a generated site where the outcome is far commoner."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special
from sklearn.linear_model import LinearRegression

import chartfuse
from chartfuse import InputError
from chartfuse.data.tasks.target import Target
from chartfuse.launch.scoring.calibration import Calibration
from chartfuse.launch.scoring.outcomes import scoring_of
from support.runs import checksums, weight_gap
from support.visits import visits

HOME = visits(400).drop("note", "complaint")
RAISED = pl.Series(np.random.default_rng(0).random(800) < 0.5)
LOCAL = visits(800, seed=1).drop("note", "complaint").with_columns(pl.col("admitted") | RAISED.cast(pl.Int64))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("first") / "run"
    settings = {"model.fusion": "logistic", "report.enabled": False}
    chartfuse.fit(HOME, settings, label="admitted", patient="mrn", out=out)
    return out


def intercept(rows):
    """The shift of the logits at which the expected events are the observed ones."""
    logits = special.logit(rows["probability"].to_numpy())
    return optimize.brentq(lambda shift: special.expit(logits + shift).sum() - rows["label"].sum(), -9, 9)


def test_a_recalibrated_run_is_the_same_model_with_local_risks(cli, first, tmp_path):
    untouched = checksums(first)
    pl.concat([LOCAL, HOME]).rename({"pulse": "hr"}).write_csv(tmp_path / "local.csv")
    status, printed, errors = cli("recalibrate", first, "local.csv", "--map", "pulse=hr", "--out", "here")
    assert status == 0, errors
    here = tmp_path / "here"
    assert checksums(first) == untouched
    assert weight_gap(first, here) == 0

    written = pl.read_parquet(here / "predictions.parquet")
    learned_from = pl.read_parquet(first / "split.parquet").filter(pl.col("split") != "test")
    assert not set(written["id"]) & set(learned_from["id"])
    everyone = pl.concat([LOCAL, HOME])
    patients = written.join(everyone, left_on="id", right_on="visit_id")
    assert patients.group_by("mrn").agg(pl.col("split").n_unique())["split"].max() == 1

    tested = written.filter(split="test").sort("id")
    before, after = (chartfuse.predict(run, everyone).join(tested, "id", "semi").sort("id") for run in (first, here))
    assert np.allclose(after["probability"], tested["probability"])
    assert after["prediction"].equals(tested["prediction"])
    scores = json.loads((here / "metrics.json").read_text())["before_and_after"]["scores"]
    change = scores["calibration_intercept"]
    assert (change["before"], change["after"]) == pytest.approx((intercept(before), intercept(after)), abs=1e-4)
    assert change["before"] > 1 > 3 * abs(change["after"])
    assert change["intervals"]["difference"][1] < 0
    assert scores["auroc"]["intervals"]["difference"] == pytest.approx([0, 0])
    assert f"{change['before']:.3f}" in printed
    assert f"{change['before']:.3f}" in (here / "report.html").read_text()

    assert chartfuse.evaluate(here, everyone)["external"]["n"] == tested.height
    explanation = chartfuse.explain(here, tested["id"][0], tmp_path / "page.html")
    assert explanation.value == pytest.approx(tested["probability"][0], abs=1e-6)
    assert f"average prediction<b>{written['probability'].mean():.1%}" in (tmp_path / "page.html").read_text()
    compared = chartfuse.compare([first, here], out=tmp_path / "compared")
    assert compared["n"] == tested.join(pl.read_parquet(first / "predictions.parquet"), "id", "semi").height
    with pytest.raises(InputError, match="holds a different run"):
        chartfuse.train("table", store=first / "table-store", out=here)


def test_too_few_events_and_an_output_over_the_first_run_are_refused(first, tmp_path):
    with pytest.raises(InputError, match=r"Too few local events to recalibrate: of the 10 patients .* takes 11"):
        chartfuse.recalibrate(first, LOCAL[:40], tmp_path / "here")
    with pytest.raises(InputError, match="Too few local events to score"):
        chartfuse.recalibrate(first, LOCAL, tmp_path / "here", test=0.005)
    for out in (first, first / "model", first.parent):
        with pytest.raises(InputError, match="overlaps the first run"):
            chartfuse.recalibrate(first, LOCAL, out, overwrite=True)
    assert not list(tmp_path.iterdir())


def test_a_model_without_its_record_is_never_taken_to_have_one(first, tmp_path, monkeypatch):
    monkeypatch.setattr("chartfuse.launch.inference.recalibration.try_report", lambda *_: {})  # for speed alone
    chartfuse.recalibrate(shutil.copytree(first / "model", tmp_path / "sent"), LOCAL, tmp_path / "here")
    assert any("cannot tell" in caution for caution in chartfuse.evaluate(tmp_path / "here", HOME)["cautions"])


def test_a_survival_model_gets_the_local_hazard_by_either_way(tmp_path):
    """At the new site, events come three times as fast."""

    def followed(size, seed, pace):
        rng = np.random.default_rng(seed)
        age = rng.normal(size=size)
        times = rng.exponential(1000 / pace * np.exp(-age))
        ends = rng.uniform(200, 2000, size)
        return pl.DataFrame({"age": 60 + 10 * age, "died": (times <= ends) * 1, "days": np.minimum(times, ends)})

    settings = {"model.width": 8, "model.members": 1, "model.blend": 0, "train.max_steps": 2, "task.horizons": 365}
    first = tmp_path / "first"
    chartfuse.fit(followed(400, 0, 1), settings, {"report.enabled": False}, label="died", followed="days", out=first)
    local = followed(400, 1, 3)
    recalibrated = chartfuse.recalibrate(first, local, tmp_path / "here")
    tuning = {"train.init": first, "split.folds": 2, "split.validation": 0.4}
    model = chartfuse.fit(local, settings, tuning, label="died", out=tmp_path / "tuned")
    tuned = json.loads((tmp_path / "tuned" / "metrics.json").read_text())

    assert tuned["before_and_after"]["n"] == 400
    reaching = (local["days"] >= 365).mean()  # few are censored earlier
    expected = chartfuse.predict(first, local)["risk"].mean()
    assert tuned["before_and_after"]["scores"]["horizon_ratio"]["before"] == pytest.approx(
        (1 - reaching) / expected, rel=0.06
    )
    assert model.predict(local)["risk"].mean() == pytest.approx(1 - reaching, rel=0.15)
    for metrics in (recalibrated, tuned):
        ratio = metrics["before_and_after"]["scores"]["horizon_ratio"]
        assert ratio["before"] > 1.4
        assert ratio["after"] == pytest.approx(1, abs=0.2)
    with pytest.raises(InputError, match="in the unit of days"):
        chartfuse.fit(
            local.rename({"days": "months"}),
            settings,
            {"train.init": first},
            label="died",
            followed="months",
            out=tmp_path / "other",
        )


def test_classes_get_their_local_shares():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(3000, 3))
    classes = (outputs + np.array([2, 0, -1]) + rng.gumbel(size=outputs.shape)).argmax(axis=1)
    classes[:5] = -1
    scoring = scoring_of(Target(kind="multiclass", classes=list("abc"), prior=[0] * 3, shift=[0.5, 0, 0]))
    calibration = scoring.recalibration(outputs, classes, Calibration(slopes=[2]))
    shares = np.bincount(classes[5:]) / len(classes[5:])
    assert scoring.values(outputs, calibration).mean(axis=0) == pytest.approx(shares, abs=0.005)


def test_amounts_get_the_line_of_least_squares():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(200, 1))
    amounts = 30 + 4 * outputs + rng.normal(size=outputs.shape)
    scoring = scoring_of(Target(kind="regression", prior=[0], shift=[10], scale=5))
    calibration = scoring.recalibration(outputs, (amounts - 10) / 5, Calibration(slopes=[0.5], intercepts=[3]))
    assert scoring.values(outputs, calibration) == pytest.approx(
        LinearRegression().fit(outputs, amounts).predict(outputs)
    )


def test_a_label_without_local_events_keeps_its_calibration_and_threshold():
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.random(200) < 0.8, np.zeros(200)]).astype(np.float32)
    scoring = scoring_of(Target(kind="multilabel", classes=["aki", "sepsis"], prior=[0, 0], shift=[0, 0]))
    first = Calibration(slopes=[2, 3], intercepts=[-1, -2], thresholds=[0.1, 0.2])
    outputs = rng.normal(size=(200, 2))
    local = scoring.recalibration(outputs, labels, first)
    assert (local.slopes[1], local.intercepts[1], local.thresholds[1]) == (3, -2, 0.2)
    assert scoring.values(outputs, local)[:, 0].mean() == pytest.approx(labels[:, 0].mean(), abs=0.02)
