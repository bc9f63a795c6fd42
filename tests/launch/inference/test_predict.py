import json
import shutil

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from support import tiny
from support.runs import probabilities


@pytest.fixture(scope="module")
def model(neiss_run):
    return chartfuse.load(neiss_run)


def predict(model, cases, folder):
    cases.write_csv(folder / "cases.csv")
    return model.predict(folder / "cases.csv")


def test_a_prediction_does_not_depend_on_the_other_cases(model, neiss_cases, neiss_store, tmp_path):
    among_all = probabilities(model.predict(neiss_store))
    for rows in ([17], [400, 3, 17]):
        assert np.abs(probabilities(predict(model, neiss_cases[rows], tmp_path)) - among_all[rows]).max() < 1e-6


def test_every_case_is_scored_and_its_diagnosis_plays_no_part(model, neiss_cases, tmp_path):
    marked = neiss_cases.filter(pl.col("Narrative_1").str.contains(" DX: "))
    bare = marked.drop("Diagnosis").with_columns(pl.col("Narrative_1").str.replace(" DX: .*", ""))
    with_label, without = predict(model, marked, tmp_path), predict(model, bare, tmp_path)
    assert "label" not in without.columns
    assert with_label.drop("label").equals(without)
    assert predict(model, neiss_cases.with_columns(Narrative_1=None), tmp_path).height == neiss_cases.height


def test_evaluate_leaves_out_the_runs_own_patients_and_scores_as_train_did(model, neiss_run, neiss_raw, tmp_path):
    scores = model.evaluate(neiss_raw, tmp_path / "out")
    assert scores["external"] == json.loads((neiss_run / "metrics.json").read_text())["test"]
    assert "report_error" not in scores
    assert scores == json.loads((tmp_path / "out" / "metrics.json").read_text())


def test_a_class_that_the_model_lacks_counts_as_a_miss(model, neiss_cases, tmp_path):
    unknown = pl.Series(["41", "42"] * 300)
    neiss_cases.with_columns(CPSC_Case_Number="9" + pl.col("CPSC_Case_Number"), Diagnosis=unknown).write_csv(
        tmp_path / "cases.csv"
    )
    scores = model.evaluate(tmp_path / "cases.csv")
    assert scores["external"]["top3"] == 0
    assert scores["external"]["n"] + scores["excluded"]["no diagnosis marker in the narrative"] == 600


def test_a_file_is_not_replaced_unasked_and_formulas_stay_text(model, neiss_cases, tmp_path):
    neiss_cases[:1].with_columns(CPSC_Case_Number=pl.lit("=SUM(A1)")).write_csv(tmp_path / "cases.csv")
    model.predict(tmp_path / "cases.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=SUM(A1),")
    with pytest.raises(InputError, match="--overwrite"):
        model.predict(tmp_path / "cases.csv", tmp_path / "out.csv")


def test_a_moved_base_lm_is_accepted_and_another_is_refused(neiss_run, neiss_store, lm, model, tmp_path):
    moved = shutil.copytree(lm("llama"), tmp_path / "moved")
    assert chartfuse.load(neiss_run, lm=moved).predict(neiss_store).equals(model.predict(neiss_store))
    with pytest.raises(InputError, match="other weights"):
        chartfuse.load(neiss_run, lm=tiny.save_lm(tmp_path / "other", "llama", seed=1))


@pytest.mark.parametrize("fusion", ["hybrid", "late"])
def test_inspect_shows_what_the_model_reads(small, neiss_raw, neiss_cases, tmp_path, fusion):
    case = {"Age": "70", "Sex": "2", "Race": "0", "Hispanic": "2", "Location": "1", "Body_Part": "75", "Alcohol": "0"}
    for name, value in (case | {"Product_1": "4076", "Narrative_1": "70YOF ROLLED OUT OF BED. DX: CHI"}).items():
        neiss_cases[0, name] = value
    neiss_cases.write_csv(tmp_path / "cases.csv")
    chartfuse.prepare("neiss", [tmp_path / "cases.csv", neiss_raw / "NEISS_FMT.TXT"], tmp_path / "store")
    settings = {"store": tmp_path / "store", "model.fusion": fusion, "text.fields": None}
    (sample,) = chartfuse.inspect("neiss-hybrid", small, settings, record=neiss_cases[0, 0])["samples"]
    words = "female elderly home head beds: " if fusion == "hybrid" else ""
    assert sample["notes"][0]["chunks"] == [f"{words}rolled out of bed"]
    assert sample["categories"]["body_part"] == "75"
