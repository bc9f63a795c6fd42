"""A survival time, from a table or a label table to a model. The data are generated."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.training_cohort import training_cohort
from support.exports import after, export_store, stays
from support.runs import COMPARABLE, weights

COLUMNS = {"label": "died", "followed": "days", "id": "case"}
STAGES = "early", "advanced", "widespread"
ROW = pl.int_range(pl.len())
DAYS = pl.col("days")


def patients(size=400, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 10, size).round()
    stage = rng.integers(3, size=size)
    event = rng.exponential(1500 / np.exp((age - 60) / 12 + stage - 1))
    censoring = rng.uniform(0, 3000, size)
    return pl.DataFrame(
        {
            "case": [f"c{seed}-{number}" for number in range(size)],
            "age": age,
            "note": [
                f"At {n} o'clock the scan showed that the disease is {STAGES[s]} now." for n, s in enumerate(stage)
            ],
            "died": (event < censoring).astype(int),
            "days": np.minimum(event, censoring),
        }
    )


PATIENTS = patients()


@pytest.fixture(scope="module")
def brief(lm):
    settings = {"text.model": lm("llama"), "text.layers": 1, "lora.rank": 2, "model.width": 8, "model.members": 1}
    settings |= {"split.test": 0.3, "task.horizons": [1095, 365, 1825]}
    return settings | COMPARABLE | {"train.max_steps": 3, "report.subsample": 30}


@pytest.fixture(scope="module")
def run(brief, tmp_path_factory):
    out = tmp_path_factory.mktemp("survival") / "run"
    chartfuse.fit(PATIENTS, brief, out=out, **COLUMNS)
    return out


def cohort_of(table, folder, task=None, split=None, **options):
    chartfuse.prepare("table", table, folder / "store", overwrite=True, **COLUMNS | options)
    task = TaskSettings(name="column", at="0h", **task or {})
    return training_cohort(Store(folder / "store"), task, SplitSettings(**split or {}))


def test_a_run_scores_its_horizons_beside_cox_and_draws_its_curves(run):
    metrics = json.loads((run / "metrics.json").read_bytes())
    assert "report_error" not in metrics
    assert metrics["test"]["c_index"] > 0.68
    assert all(low < metrics["test"][name] < high for name, (low, high) in metrics["intervals"]["test"].items())
    assert list(metrics["by_horizon"]) == ["365", "1095", "1825"]
    assert metrics["by_horizon"][metrics["horizon"]]["test"]["horizon_auroc"] == metrics["test"]["horizon_auroc"]
    assert "calibration" not in metrics  # that of a yes-or-no label would take the censored for survivors
    assert metrics["baseline"]["model"] == "a penalised Cox model"
    assert (run / "report" / "calibration.svg").exists()
    assert pl.read_csv(run / "report" / "kaplan-meier.csv")["group"].n_unique() == 3


def test_the_saved_model_gives_the_run_s_predictions_without_the_outcome(run):
    held_out = pl.read_parquet(run / "predictions.parquet").drop("split", "label", "followed")
    predicted = chartfuse.predict(run, PATIENTS.drop("died", "days"))
    assert predicted.columns == ["id", "at", "prediction", "risk", "survival_365", "survival_1095", "survival_1825"]
    assert_frame_equal(held_out.select("id").join(predicted, "id", maintain_order="left"), held_out, abs_tol=1e-5)
    assert (predicted["survival_365"] > predicted["survival_1095"]).all()


def test_a_survival_model_is_evaluated_and_explained(run, tmp_path):
    model = chartfuse.load(run)
    new = patients(120, seed=1).with_columns(days=pl.when(ROW == 0).then(-1).otherwise(DAYS))
    metrics = model.evaluate(new)
    assert metrics["external"]["n"] == 119
    assert metrics["external"]["c_index"] > 0.68
    assert any("negative" in caution for caution in metrics["cautions"])
    with pytest.raises(InputError, match="needs its follow-up, in a column days"):
        model.evaluate(new.drop("days"))

    explanation = model.explain("c0-7", tmp_path / "page.html")
    assert explanation.value == pytest.approx(model.predict(PATIENTS[7])["risk"].item())
    assert "Risk of died by 1095 (days)" in (tmp_path / "page.html").read_text()

    sooner = model.explain("c0-7", outcome="365")
    age = next(field for field in sooner.fields if field.name == "age")
    before, after = (
        1 - model.predict(pl.concat([PATIENTS[7], PATIENTS[7].with_columns(age=age.median)]))["survival_365"]
    )
    assert (sooner.value, age.effect) == pytest.approx((before, before - after), abs=1e-6)
    assert age.effect * (age.value - age.median) > 0


def test_a_survival_run_is_compared_with_a_score(run, tmp_path):
    PATIENTS.write_csv(tmp_path / "scores.csv")
    compared = chartfuse.compare([run], tmp_path / "compared", scores=f"{tmp_path / 'scores.csv'}:age")
    scores = json.loads((run / "metrics.json").read_bytes())["test"]
    assert compared["scores"]["run"]["uno_c"] == pytest.approx(scores["uno_c"])
    assert 0.55 < compared["scores"]["age"]["c_index"] < scores["c_index"]
    assert (tmp_path / "compared" / "report" / "calibration.svg").exists()
    assert list(compared["differences"]["run"]["age"]) == ["c_index", "uno_c", "horizon_auroc"]
    assert ">age<" in (tmp_path / "compared" / "report" / "roc.svg").read_text()


def test_micro_batches_and_test_patients_change_nothing_that_is_learned(brief, run, tmp_path):
    tested = pl.col("case").is_in(pl.read_parquet(run / "predictions.parquet").filter(split="test")["id"].implode())
    changed = PATIENTS.with_columns(days=pl.when(tested).then(DAYS * 9).otherwise(DAYS))
    settings = {"train.token_budget": 130, "report.enabled": False}
    chartfuse.fit(changed, brief, settings, out=tmp_path / "run", **COLUMNS)
    for name, weight in weights(run).items():
        assert weights(tmp_path / "run")[name].numpy() == pytest.approx(weight.numpy(), abs=1e-5)
    assert (tmp_path / "run/model/features.json").read_text() == (run / "model/features.json").read_text()


def test_trees_learn_a_survival_time(tmp_path):
    model = chartfuse.fit(PATIENTS, {"model.fusion": "trees", "report.enabled": False}, out=tmp_path / "run", **COLUMNS)
    assert model.evaluate(patients(120, seed=1))["external"]["c_index"] > 0.65


def test_intervals_end_at_round_times_and_each_has_many_events(tmp_path):
    cohort, target = cohort_of(PATIENTS, tmp_path)
    events = cohort.samples.filter(split="train", label=1)["followed"]
    assert len(target.hazards.starts) > 3
    assert all(start == float(f"{start:.2g}") for start in target.hazards.starts)
    assert np.histogram(events, [*target.hazards.starts, np.inf])[0].min() >= 11


def test_default_horizons_are_within_what_every_fold_of_hospitals_follows(tmp_path):
    is_lasting = ROW % 3 == 0
    table = PATIENTS.with_columns(
        hospital=ROW % 3, days=pl.when(is_lasting).then(DAYS * 9).otherwise(DAYS.clip(0, 300))
    )
    for fold in (1, 2, 3):
        _, target = cohort_of(table, tmp_path, split={"folds": 3, "fold": fold}, site="hospital")
        assert max(target.hazards.horizons) == 180


def test_all_folds_have_the_same_horizons(tmp_path):
    on_the_edge = PATIENTS.with_columns(days=DAYS * 1826 / DAYS.top_k(40).min())
    targets = [cohort_of(on_the_edge, tmp_path, split={"folds": 3, "fold": fold})[1] for fold in (None, 1, 2, 3)]
    assert [target.hazards.horizons for target in targets] == [[1095, 365, 1825]] * 4


def test_columns_that_tell_the_follow_up_are_no_inputs(tmp_path):
    rng = np.random.default_rng(2)
    table = PATIENTS.with_columns(
        months=(DAYS / 30.4).round(),
        until_death=pl.when(died=1).then(DAYS),
        until_relapse=DAYS * pl.Series(np.where(rng.random(400) < 0.2, rng.random(400), 1)),
        age_at_end=(pl.col("age") + DAYS / 365).round(),
        band=pl.when(DAYS < 200).then(pl.lit("short")).when(DAYS < 700).then(pl.lit("fair")).otherwise(pl.lit("long")),
        state=pl.col("died").replace_strict({0: "well", 1: "gone"}),
        enrolled=2020 - (DAYS / 365).round() * (1 - pl.col("died")) - pl.col("died") * rng.integers(8, size=400),
    )
    manifest = chartfuse.prepare("table", table, tmp_path / "store", **COLUMNS)
    inputs = {column["name"] for column in manifest.reading["columns"] if column["role"] not in ("id", "left out")}
    assert inputs == {"age", "note", "enrolled"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"days": pl.when(ROW == 4).then(-3).otherwise(DAYS)}, {}, "row 5, column days .* cannot be negative"),
        ({"days": pl.lit("2021-03-04")}, {}, "not a number"),
        ({"days": 30}, {}, "the same follow-up"),
        ({"died": (ROW < 9).cast(int)}, {}, "Too few events"),
        ({"died": pl.col("died") + 1}, {}, "which value of died is the event"),
        ({"censored": 1 - pl.col("died")}, {"label": "censored"}, "which value of censored is the event"),
        ({}, {"followed": "dayz"}, "Did you mean days"),
        ({}, {"followed": "died"}, "both to --label and to --followed"),
        ({}, {"amount": "days"}, "days is the follow-up"),
        ({}, {"followed": None, "kind": "survival"}, "needs --followed"),
        ({}, {"task": {"horizons": 9000}}, "under 11 training patients are followed to 9000"),
        ({}, {"followed": None, "task": {"horizons": 365}}, "for a survival time"),
    ],
)
def test_a_mistake_is_explained_before_any_training(change, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cohort_of(PATIENTS.with_columns(**change), tmp_path, **options)


def test_the_event_may_be_any_value_and_no_one_need_be_censored(tmp_path):
    reversed_label = PATIENTS.with_columns(censored=1 - pl.col("died"))
    cohort, _ = cohort_of(reversed_label, tmp_path, label="censored", positive="0")
    assert cohort.samples["label"].to_list() == PATIENTS["died"].to_list()
    cohort, _ = cohort_of(PATIENTS.with_columns(died=1), tmp_path)
    assert cohort.samples["label"].sum() == 400


def test_a_label_table_s_follow_up_counts_from_each_prediction_time(tmp_path):
    store = export_store(tmp_path, stays=stays(90))
    ids = range(1, 91)
    labels = pl.DataFrame({"stay_id": ids, "label": [n % 2 for n in ids], "days": ids})
    labels.with_columns(ended=after(0) + DAYS * timedelta(days=1)).write_csv(tmp_path / "labels.csv")

    def drawn(**task):
        return training_cohort(store, TaskSettings(labels=tmp_path / "labels.csv", **task), SplitSettings())[0]

    cohort = drawn(followed_until="ended", at=["12h", "48h"])
    assert cohort.samples.filter(id="7")["followed"].to_list() == [6.5, 5]
    assert cohort.excluded == {"the follow-up had ended by the prediction time": 2}
    assert sorted(drawn(followed="days").samples["followed"]) == list(ids)
    with pytest.raises(InputError, match="cannot count from several times"):
        drawn(followed="days", at=["12h", "48h"])
    with pytest.raises(InputError, match=r"task\.followed=NAME"):
        drawn(kind="survival")
