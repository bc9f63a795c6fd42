"""Each effect is held against `predict` on a row that was edited by hand. The data are generated."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.text.passages import BETWEEN_SENTENCES, BETWEEN_WORDS, Passages
from support.exports import after
from support.manual import card_prediction
from support.stores import event, store_of
from support.visits import visits

VISITS = visits().drop("complaint", "seen", "hospital")
NEW = {"visit_id": "new", "age": 40, "pulse": 120, "sex": "F", "note": "Came in by café, and is in shock now."}
CLASSICAL = {"model.fusion": "logistic", "report.enabled": False}


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]*>", " ", page.read_text(), flags=re.S)).split())


def training_rows(run, table):
    return table.filter(
        pl.col("visit_id").is_in(pl.read_parquet(run / "split.parquet").filter(split="train")["id"].implode())
    )


@pytest.fixture(scope="module")
def run(lm, tmp_path_factory):
    """A blend of a network with a linear model and trees, calibrated."""
    out = tmp_path_factory.mktemp("explained") / "run"
    settings = {"text.model": lm("llama"), "text.layers": 1, "lora.rank": 0, "model.width": 8, "model.members": 1}
    settings |= {"train.max_steps": 20, "train.precision": "fp32", "report.enabled": False}
    chartfuse.fit(VISITS.with_columns(pulse=pl.format("{} bpm", "pulse")), settings, label="admitted", out=out)
    return out


@pytest.fixture(scope="module")
def model(run):
    return chartfuse.load(run)


def test_each_effect_is_what_predict_gives_for_the_edited_row(run, model):
    def fall(**changes):
        before, after = model.predict([NEW, NEW | changes])["probability"]
        return pytest.approx(before - after, abs=1e-6)

    explanation = model.explain("new", paths=NEW)
    assert explanation.value == pytest.approx(model.predict(NEW)["probability"].item(), abs=1e-6)
    assert explanation.effects == {
        "age": fall(age=training_rows(run, VISITS)["age"].median()),
        "pulse": fall(pulse=training_rows(run, VISITS)["pulse"].median()),
        "sex": fall(sex=None),
    }
    assert explanation.effects["pulse"] > 0.05
    assert explanation.text.effect == fall(note=None)
    assert explanation.text.passages["shock"] == fall(note="Came in by café, and is in now.")
    assert explanation.text.passages["in"] == fall(note="Came by café, and is shock now.")


def test_the_page_opens_with_the_risk_beside_the_cohorts_and_a_raising_bar_points_right(run, model, tmp_path):
    explanation = model.explain("new", page := tmp_path / "page.html", paths=NEW)
    trained = training_rows(run, VISITS)
    shown = text_of(page)
    assert shown.startswith("Risk of admitted = yes")
    assert f"This patient {explanation.value:.1%}" in shown
    assert f"The training cohort {trained['admitted'].mean():.1%}" in shown
    assert f"pulse: 120 bpm the median is {trained['pulse'].median():g} bpm raises the risk by " in shown
    assert f"raises the risk by {100 * explanation.effects['pulse']:.1f} points" in shown
    assert "Not recorded: smoker." in shown
    assert "trained on this record" not in shown
    assert re.search(r'<tr class="raises">\s*<td class="words">pulse', page.read_text())
    assert ".raises .bar { margin-left: 50%; }" in page.read_text()

    model.explain(trained["visit_id"][0], page, overwrite=True)
    assert "trained on this record" in text_of(page)
    with pytest.raises(InputError, match="predicts only admitted = yes"):
        model.explain("new", paths=NEW, outcome="no")


def test_the_telling_sentence_is_found_in_a_long_note(model, tmp_path):
    calm = [f"Round {number} went by." for number in range(300)]
    telling = "He is in shock now."
    row = NEW | {"note": " ".join([*calm[:170], telling, *calm[170:]])}
    passages = model.explain("new", page := tmp_path / "page.html", paths=row).text.passages
    before, after = model.predict([row, row | {"note": " ".join(calm)}])["probability"]
    assert len(passages) <= 96
    assert max(passages, key=passages.get) == telling
    assert passages[telling] == pytest.approx(before - after, abs=1e-6)
    assert re.search(rf'<mark class="raises"[^>]*>{telling}</mark>', page.read_text())


LEVELS = (pl.col("pulse") // 20).clip(3, 5).replace_strict({3: "calm", 4: "middling", 5: "rushed"})
SIGNS = pl.concat_str(
    pl.when(pl.col("pulse") > 90).then(pl.lit("fast")),
    pl.when(pl.col("age") > 60).then(pl.lit("old")),
    separator=";",
    ignore_nulls=True,
)


@pytest.mark.parametrize(
    ("label", "kind", "outcome", "column", "title", "in_cohort", "sign"),
    [
        (LEVELS, "multiclass", None, "p_rushed", "Probability of y = rushed", pl.col("y") == "rushed", 1),
        (LEVELS, "multiclass", "calm", "p_calm", "Probability of y = calm", pl.col("y") == "calm", -1),
        (SIGNS, "multilabel", None, "p_fast", "Probability of fast", pl.col("y").str.contains("fast"), 1),
        (200 - pl.col("pulse"), "regression", None, "prediction", "Predicted y", pl.col("y"), -1),
    ],
)
def test_each_kind_of_outcome_is_named_and_explained(label, kind, outcome, column, title, in_cohort, sign, tmp_path):
    noise = pl.Series(np.random.default_rng(0).normal(0, 8, VISITS.height)).round()
    table = VISITS.select("visit_id", "age", y=label, pulse=(pl.col("pulse") + noise).round())
    model = chartfuse.fit(table, CLASSICAL, label="y", kind=kind, out=(run := tmp_path / "run"))
    trained = training_rows(run, table)
    row = {"visit_id": "new", "age": 40, "pulse": 115}
    before, after = model.predict([row, row | {"pulse": trained["pulse"].median()}])[column]

    explanation = model.explain("new", page := tmp_path / "page.html", paths=row, outcome=outcome)
    assert (explanation.value, explanation.effects["pulse"]) == pytest.approx((before, before - after), abs=1e-4)
    assert np.sign(before - after) == sign
    shown = text_of(page)
    assert shown.startswith(title)
    assert ("raises", "lowers")[sign < 0] == re.search(r"pulse: 115 .*? (raises|lowers)", shown)[1]
    number, percent = re.search(r"The training cohort ([\d.]+)(%?)", shown).groups()
    assert float(number) / (100 if percent else 1) == pytest.approx(trained.select(in_cohort.mean()).item(), rel=0.01)


def test_a_neiss_case_is_explained_by_its_diagnosis_name_and_its_fields_words(neiss_run, neiss_cases, tmp_path):
    model = chartfuse.load(neiss_run)
    case = neiss_cases[:1]
    for name, rows in {"whole": case, "edited": case.with_columns(Body_Part=None)}.items():
        rows.write_csv(tmp_path / f"{name}.tsv", separator="\t")
    before, after = (model.predict(tmp_path / f"{name}.tsv")["p_57"].item() for name in ("whole", "edited"))

    explanation = model.explain(case["CPSC_Case_Number"].item(), outcome="57")
    assert explanation.outcome == "diagnosis = 57 fracture"
    assert explanation.effects["body_part"] == pytest.approx(before - after, abs=1e-6)
    assert abs(before - after) > 1e-5
    assert card_prediction(neiss_run, PATIENT_FILES=tmp_path / "whole.tsv")["p_57"].item() == pytest.approx(before)
    with pytest.raises(InputError, match="no class, label or horizon 5"):
        model.explain(case["CPSC_Case_Number"].item(), outcome="5")


def test_a_drug_that_is_always_recorded_as_1_is_taken_out_like_a_code(stays_run, tmp_path):
    def events(stay):
        return [event(1, "heart_rate", 120), event(2, "diuretic", 1)][:stay]

    store = store_of(tmp_path, 2, events=events, icu_entered=lambda stay: after(0)).path
    model = chartfuse.load(stays_run)
    without, given = model.predict(store).filter(at="48h")["probability"]
    explanation = model.explain("2", paths=store, at="48h")
    assert [code.name for code in explanation.codes] == ["diuretic"]
    assert explanation.effects["diuretic"] == pytest.approx(given - without, abs=1e-6)
    assert abs(given - without) > 1e-5


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_model_of_each_format_explains_the_prediction_that_it_gave_then(version, tmp_path):
    old = shutil.copytree(Path(__file__).parents[2] / "formats" / version, tmp_path / "old")
    given = pl.read_csv(old / "predictions.csv", schema_overrides={"id": pl.String}).row(0, named=True)
    model = chartfuse.load(old / "run" / "model", lm=old / "lm")
    explanation = model.explain(given["id"], tmp_path / "page.html", paths=old / "store", at=given["at"])
    assert explanation.value == pytest.approx(given["probability"], abs=1e-5)
    assert any(variable.effect for variable in explanation.variables)
    assert "Measurements Up to the prediction" in text_of(tmp_path / "page.html")


@pytest.mark.parametrize(
    ("text", "between", "passages", "without_second"),
    [
        ("Pain 7.5 today. No\nfever.\n\nPlan: rest", BETWEEN_SENTENCES, 3, "Pain 7.5 today.\n\nPlan: rest"),
        ("Hb: Low\nPlan: Go home. Rest.", BETWEEN_SENTENCES, 3, "Hb: Low\nPlan: Rest."),
        ("无发热。有休克。 复查。", BETWEEN_SENTENCES, 3, "无发热。复查。"),
        ("胸痛，气促 two days", BETWEEN_WORDS, 4, "胸痛，two days"),
    ],
)
def test_a_passage_goes_and_the_rest_stays(text, between, passages, without_second):
    note = Passages.of(text, between)
    assert note.without(()) == text
    assert len(note.texts) == passages
    assert note.without({list(note.texts)[1]}) == without_second


def test_the_card_lists_the_inputs_and_its_call_scores_a_row(run, model):
    card = (run / "model" / "README.md").read_text()
    low, high = map(float, re.search(r"\| pulse \| number \| bpm \| ([\d.]+) to ([\d.]+) \|", card).groups())
    pulses = training_rows(run, VISITS).unique("mrn", keep="last")["pulse"].sort()
    assert (low, high) == pytest.approx((pulses[1:12].mean(), pulses[-12:-1].mean()), rel=0.02)
    assert "| sex | category |  | f, m |" in card
    assert "| note | text |" in card
    assert 0 < card_prediction(run)["probability"].item() < 1


def test_the_cards_call_scores_a_stay_from_its_fields_measurements_and_notes(stays_run, capsys):
    card = (stays_run / "model" / "README.md").read_text()
    assert re.search(r"\| Prediction time \| 48h after first ICU entry", card)
    assert re.search(r"\| heart.rate \| number over time \| \S+ \| [\d.]+ to [\d.]+ \|", card)
    assert 0 < card_prediction(stays_run)["probability"].item() < 1
    assert "Left out" not in capsys.readouterr().err


def test_an_outcome_of_several_values_is_named_by_them_all(tmp_path):
    went = np.where(VISITS["admitted"], np.resize(["ward", "icu"], VISITS.height), "home")
    table = VISITS.select("visit_id", "pulse", went=went)
    chartfuse.fit(table, CLASSICAL, label="went", positive=["ward", "icu"], out=tmp_path / "run")
    assert "went = icu or ward" in (tmp_path / "run/model/README.md").read_text()
