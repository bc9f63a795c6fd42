import json
import sys
from contextlib import contextmanager

import datasets
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import chartfuse
from chartfuse import InputError
from chartfuse.launch import fitting
from chartfuse.launch.recipe import load_recipe
from support.runs import as_words, resume_from, weights
from support.visits import visits

VISITS = visits()
NEW = visits(60, seed=1)
TABLES_ONLY = {"model.fusion": "tables", "model.blend": 0, "train.max_steps": 2, "report.enabled": False}


@pytest.fixture(scope="module")
def brief(lm):
    settings = {"text.model": lm("llama"), "text.layers": 2, "lora.rank": 2, "model.width": 16, "model.members": 1}
    return settings | {"train.max_steps": 4, "train.precision": "fp32", "report.subsample": 10}


@pytest.fixture(scope="module")
def run(brief, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "run"
    chartfuse.fit(VISITS.to_pandas(), brief, label="admitted", site="hospital", out=out)
    return out


@pytest.fixture(scope="module")
def model(run):
    return chartfuse.load(run)


@contextmanager
def files_touched():
    touched = []
    watching = [True]

    def hook(event, arguments):
        if watching and event in ("open", "os.mkdir"):
            touched.append(arguments[0])

    sys.addaudithook(hook)
    yield touched
    watching.clear()


def test_a_loaded_model_gives_the_runs_predictions_in_the_order_of_its_input(run, model):
    shuffled = VISITS.sample(fraction=1, shuffle=True, seed=0)
    predicted = model.predict(shuffled)
    assert predicted["id"].to_list() == shuffled["visit_id"].to_list()
    scored = pl.read_parquet(run / "predictions.parquet")
    assert_frame_equal(scored.select("id").join(predicted, "id", maintain_order="left"), scored, abs_tol=1e-5)
    assert "predicts the column admitted" in (run / "report.html").read_text()


def test_every_form_of_new_data_gives_the_same_predictions(model, tmp_path):
    NEW.write_csv(tmp_path / "new.csv", separator=";", decimal_comma=True)
    expected = model.predict(tmp_path / "new.csv")["probability"]
    assert expected.n_unique() == NEW.height

    inputs = NEW.drop("visit_id", "mrn", "hospital", "seen", "admitted")
    respelled = inputs.with_columns(pl.col("sex").str.to_lowercase(), pl.col("smoker") == "yes").rename(str.upper)
    for form in (NEW, NEW.to_pandas(), datasets.Dataset.from_polars(NEW), inputs.to_dicts(), respelled):
        np.testing.assert_allclose(model.predict(form)["probability"], expected, atol=1e-5)
    one_by_one = [model.predict(row)["probability"].item() for row in inputs[:5].to_dicts()]
    np.testing.assert_allclose(one_by_one, expected[:5], atol=1e-5)
    renamed = model.predict(inputs.rename({"pulse": "hr"}), columns={"pulse": "hr"})
    np.testing.assert_allclose(renamed["probability"], expected, atol=1e-5)


def test_a_frame_or_a_dict_is_scored_without_the_disk(model):
    tables = NEW, NEW.row(0, named=True)
    for table in tables:
        model.predict(table)  # the LM is loaded on first use
    with files_touched() as touched:
        for table in tables:
            model.predict(table)
    assert touched == []


def test_every_row_gets_a_prediction_even_if_it_is_empty_or_repeated(model):
    predicted = model.predict(pl.concat([NEW[:1], NEW.clear(1), NEW[:1]]))
    assert predicted["id"].to_list() == [NEW["visit_id"][0], "row 2", NEW["visit_id"][0]]
    assert predicted["probability"][0] == pytest.approx(predicted["probability"][2], abs=1e-6)


def test_an_input_is_never_missing_in_silence(model, capsys):
    with pytest.raises(InputError, match=r"has no column pulse.*--map"):
        model.predict(NEW.drop("pulse"))
    with pytest.raises(InputError, match="has no column"):
        model.predict({"height": 170})
    model.predict(NEW.drop("pulse").row(0, named=True))
    assert "read as missing: pulse" in capsys.readouterr().err
    model.predict(NEW.row(0, named=True) | {"pulse": "fast", "sex": "X"})
    said = capsys.readouterr().err
    assert "text in the number column pulse" in said
    assert "a category of sex that the model does not know" in said


def test_evaluate_leaves_out_the_patients_that_were_trained_on(run, model):
    tested = json.loads((run / "metrics.json").read_text())["test"]["n"]
    assert model.evaluate(pl.concat([VISITS, NEW]))["external"]["n"] == tested + NEW.height
    with pytest.raises(InputError, match="no labels in a column admitted"):
        model.evaluate(NEW.drop("admitted"))


def test_a_store_that_read_a_column_otherwise_is_refused(model, tmp_path):
    chartfuse.prepare("table", VISITS, tmp_path / "store", label="admitted", category="age")
    with pytest.raises(InputError, match="read age otherwise"):
        model.predict(tmp_path / "store")


def test_the_commands_take_a_table(run, brief, cli, tmp_path):
    VISITS.write_csv(tmp_path / "visits.csv")
    NEW.write_csv(tmp_path / "new.csv")
    fit = "fit", "visits.csv", "--label", "admitted", "--site", "hospital", "--out", run, *as_words(brief)
    status, printed, said = cli(*fit)
    assert (status, "auroc" in printed, "already finished" in said) == (0, True, True)
    status, _, said = cli(*fit, "--ignore", "age")
    assert (status, "other column options" in said) == (1, True)

    assert cli("evaluate", run, "new.csv", "--out", "external")[0] == 0
    assert pl.read_parquet("external/predictions.parquet")["label"].to_list() == NEW["admitted"].to_list()
    assert cli("explain", run, NEW["visit_id"][3], "--data", "new.csv", "--out", "row.html")[0] == 0
    assert NEW["complaint"][3] in (tmp_path / "row.html").read_text()


def test_fit_resumes_and_is_prepare_and_train(tmp_path):
    settings = TABLES_ONLY | {"train.checkpoint_steps": 1}
    chartfuse.prepare("table", VISITS, tmp_path / "store", label="pulse", time="seen")
    chartfuse.train("table", settings, store=tmp_path / "store", out=tmp_path / "trained")

    chartfuse.fit(VISITS, settings, label="pulse", time="seen", out=tmp_path / "fitted")
    resume_from(tmp_path / "fitted", step=1)
    model = chartfuse.fit(VISITS, settings, label="pulse", time="seen", out=tmp_path / "fitted")
    for name, tensor in weights(tmp_path / "trained").items():
        np.testing.assert_allclose(weights(tmp_path / "fitted")[name], tensor, atol=1e-6)
    assert 60 < model.predict(NEW.row(0, named=True))["prediction"].item() < 110


def test_rows_without_ids_are_known_again_in_another_order(tmp_path):
    table = VISITS.drop("visit_id", "mrn")
    model = chartfuse.fit(table, TABLES_ONLY, label="admitted", out=tmp_path / "run")
    tested = json.loads((tmp_path / "run/metrics.json").read_text())["test"]["n"]
    assert model.evaluate(pl.concat([NEW.select(table.columns), table.reverse()]))["external"]["n"] == tested + 60


def test_without_a_gpu_the_lm_is_a_small_one(brief, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(fitting, "CPU_LM", str(brief["text.model"]))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    settings = {key: value for key, value in brief.items() if key != "text.model"}
    chartfuse.fit(VISITS, settings, "model.blend=0", "report.enabled=false", label="admitted", out=tmp_path / "run")
    assert f"There is no GPU, so the LM is {fitting.CPU_LM}" in capsys.readouterr().err
    assert load_recipe(tmp_path / "run/config.yaml").text.model == fitting.CPU_LM


def test_fit_leaves_a_users_folder_alone_and_can_be_tried_again_after_a_mistake(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        chartfuse.fit(VISITS, label="admitted", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]

    with pytest.raises(InputError, match="too few to leave out"):
        chartfuse.fit(VISITS, TABLES_ONLY, label="admitted", site="sex", out=tmp_path / "run")
    model = chartfuse.fit(VISITS, TABLES_ONLY, label="admitted", out=tmp_path / "run")
    assert model.predict(NEW).height == NEW.height
