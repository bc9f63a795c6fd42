"""The comparators, the paper's encoders and the imputers, on generated stays with a planted signal."""

import json
from dataclasses import replace
from importlib.util import find_spec
from typing import get_args

import numpy as np
import polars as pl
import pytest
import torch

import chartfuse
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.cache import Features
from chartfuse.fusion.settings import Classical, Network
from support.dense import dense
from support.exports import after, export_store, stays
from support.runs import COMPARABLE, command, probabilities, resume_from, train_on_ranks, weight_gap

CASES = {name: {"model.fusion": name} for name in (*get_args(Network), *get_args(Classical))}
CASES |= {name: {"series.fill": name} for name in ("msda", "gain")}
WITHOUT_DOC2VEC = {"model.modalities": ["static_table", "temporal_table", "temporal_notes"]}
CASES |= {"paper": {"text.encoder": "paper", **WITHOUT_DOC2VEC}, "blend": {"model.blend": 0.5}}
ONE_OF_EACH_KIND = ("lstm", "trees", "blend")
EACH_CASE = [pytest.param(case, marks=() if case in ONE_OF_EACH_KIND else pytest.mark.long) for case in CASES]
COUNT = 360


@pytest.fixture(scope="module")
def planted(tmp_path_factory, lm):
    """A patient dies who has a fast pulse or is in shock, so either modality alone gives an AUROC of under 0.88."""
    chance, folder = np.random.default_rng(0), tmp_path_factory.mktemp("planted")
    fast, shock = chance.random((2, COUNT)) < 0.3
    events = [
        {"stay_id": stay + 1, "time": after(hour + 0.5), "name": name, "value": level + chance.normal(0, 3)}
        for stay in range(COUNT)
        for name, level in (("pulse", 70 + 50 * fast[stay]), ("sodium", chance.normal(140, 20)))
        for hour in range(12)
        if chance.random() < 0.7
    ]
    notes = [
        {"stay_id": stay + 1, "time": after(hour), "text": text}
        for stay in range(COUNT)
        for hour, text in (
            (0.2, f"Came in with a {chance.choice(['rash', 'cough'])}."),
            (2.5, ["Stable.", "Has shock."][int(shock[stay])]),
        )
        if stay % 20 or shock[stay]
    ]
    notes.append({"stay_id": 1, "time": after(1), "text": "Zebediah came in."})
    store = export_store(
        folder, stays=stays(COUNT, died=(fast | shock).astype(int).tolist()), events=events, notes=notes
    )
    return {
        "store": store.path,
        "task.at": ["12h", "5h"],
        "split.test": 0.25,
        "series.window": "3h",
        "text": {"model": str(lm("llama")), "layers": 1},
        "lora.rank": 0,
        "model": {"width": 16, "dropout": 0.1},
        "train": {"batch_size": 32, "max_steps": 80, "validate_steps": 40, "lr": 0.01, "precision": "fp32"},
        "report.enabled": False,
    }


def train(settings, out, *others, recipe="emr-study"):
    return chartfuse.train(recipe, settings, *others, out=out)


def briefly(settings, case):
    return settings | CASES[case] | COMPARABLE | {"train.max_steps": 3, "train.batch_size": 5, "lora.rank": 2}


@pytest.fixture(scope="module")
def on_two_ranks(planted, tmp_path_factory, request):
    """Under ZeRO-3, which is the first to fail when ranks differ in their calls."""
    folder = tmp_path_factory.mktemp("ranks")
    chosen = [test.callspec.params["case"] for test in request.session.items if "on_two_ranks" in test.fixturenames]
    cases = [["emr-study", briefly(planted, case) | {"train.zero_stage": 3, "out": folder / case}] for case in chosen]
    train_on_ranks(cases, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("case", EACH_CASE)
def test_each_learns_a_planted_signal_ignores_padding_and_survives_saving_and_two_ranks(
    planted, on_two_ranks, tmp_path, case
):
    run = tmp_path / "run"
    assert train(planted, run, CASES[case])["test"]["auroc"] > 0.95

    model, own = chartfuse.load(run), pl.read_parquet(run / "predictions.parquet")
    again = own.select("id", "at").join(model.predict(planted["store"]), ["id", "at"], maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5
    assert model.explain(own["id"][0]).value == pytest.approx(own["probability"][0], abs=1e-5)
    assert {path.suffix for path in (run / "model").iterdir()} <= {".json", ".safetensors", ".md", ".txt"}
    assert not any(b"zebediah" in path.read_bytes().lower() for path in (run / "model").iterdir())

    features, network = Features(chartfuse.featurize("emr-study", planted, CASES[case])), model._model.eval()
    alone, among = (
        Batcher(features.arrays, features.spec, network.layout).collate(MicroBatch(rows, 1))
        for rows in (np.array([3]), np.arange(8))
    )
    assert alone.steps_S == 5
    padding = (torch.arange(12) >= 5)[:, None]
    values, counts = alone.series.values_STV.masked_fill(padding, 9), alone.series.counts_STV.masked_fill(padding, 1)
    with torch.no_grad():
        junk = network(replace(alone, series=replace(alone.series, values_STV=values, counts_STV=counts)))
        assert junk[0] == pytest.approx(network(among)[3], abs=1e-4)

    train(briefly(planted, case), tmp_path / "one")
    assert weight_gap(on_two_ranks / case, tmp_path / "one") < 1e-4


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("modality", ["static_table", "static_notes"])
def test_each_runs_on_one_modality(planted, tmp_path, case, modality):
    if (case, modality) == ("paper", "static_notes"):
        pytest.importorskip("gensim")
    assert train(planted, tmp_path, CASES[case], "train.max_steps=1", f"model.modalities={modality}")["test"]["n"]


def test_a_blend_is_the_mean_of_its_parts_resumes_and_leaves_comparators_alone(planted, tmp_path):
    def logits(name, *others):
        train(
            planted,
            tmp_path / name,
            "train.max_steps=4",
            "report.calibrate=false",
            "model.modalities=temporal_table",
            *others,
        )
        return torch.logit(torch.tensor(pl.read_parquet(tmp_path / name / "predictions.parquet")["probability"]))

    blend = "model.blend=0.5", "train.checkpoint_steps=2"
    expected = logits("blend", *blend)
    model = tmp_path / "blend" / "model"
    share = json.loads((model / "model.json").read_bytes())["recipe"]["model"]["blend"]
    classical = (expected - (1 - share) * logits("network")) / share
    assert 0 < share < 1
    assert torch.corrcoef(torch.stack([classical, logits("trees", "model.fusion=trees")]))[0, 1] > 0.9
    resume_from(tmp_path / "blend", 2)
    assert logits("blend", *blend) == pytest.approx(expected, abs=1e-3)
    assert logits("lstm", "model.fusion=lstm").equal(logits("also", "model.fusion=lstm", *blend))


def test_a_blend_yields_to_a_network_that_reads_what_counting_cannot(tmp_path, lm):
    texts = ["Has a rash. Not a shock.", "Has a shock. Not a rash."]  # the same words, and pairs of words
    notes = [{"stay_id": n + 1, "time": after(1), "text": f"Seen. {texts[n % 2]}"} for n in range(COUNT)]
    store = export_store(tmp_path, stays=stays(COUNT, died=[0, 1] * (COUNT // 2)), notes=notes).path
    settings = {"store": store, "text.model": lm("llama"), "report.enabled": False, "train.max_steps": 30}
    train(settings, run := tmp_path / "run", recipe="emr-mortality")
    assert json.loads((run / "model" / "model.json").read_bytes())["recipe"]["model"]["blend"] < 0.5
    own = pl.read_parquet(run / "predictions.parquet")
    assert (own["probability"] - own["label"]).abs().max() < 0.2
    again = own.select("id").join(chartfuse.predict(run, store), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_a_forest_gives_probabilities_and_a_report(planted, tmp_path):
    scores = train(planted, tmp_path, "model.fusion=forest", "report.enabled=true", "report.calibrate=false")
    assert scores["intervals"]["test"]["auroc"]
    assert pl.read_parquet(tmp_path / "predictions.parquet")["probability"].is_between(0.01, 0.99).all()


@pytest.mark.slow
def test_the_papers_recipe_reads_chinese_and_predicts_alike_in_another_process(tmp_path):
    raw = chartfuse.synth("emr", 120, tmp_path / "raw", note_words=20)
    chartfuse.prepare("emr", raw, tmp_path / "store")
    run = tmp_path / "run"
    settings = {"store": tmp_path / "store", "model.width": 16, "train.epochs": 1}
    train(settings, run, {} if find_spec("gensim") else WITHOUT_DOC2VEC, recipe="t-mag-paper")
    assert "休克" in json.loads((run / "model" / "tokenizer.json").read_bytes())["model"]["vocab"]
    assert command("chartfuse", "predict", run, raw, "--out", tmp_path / "again.parquet").returncode == 0
    own = pl.read_parquet(run / "predictions.parquet")
    again = own.select("id").join(pl.read_parquet(tmp_path / "again.parquet"), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_imputers_are_scored_on_the_same_hidden_values_and_beat_the_mean(planted, tmp_path):
    settings = {"store": planted["store"], "task.at": "12h", "train.epochs": 15, "grid.split.seed": 0}
    scores = chartfuse.sweep("imputation", settings, out=tmp_path).trials
    errors = dict(scores.select("series.fill", "test_mae").rows())
    assert scores["test_n"].n_unique() == 1
    assert all(0.05 < error < 0.75 * errors["mean"] for name, error in errors.items() if name != "mean"), errors


def test_a_hidden_value_is_scored_against_its_truth(planted, tmp_path):
    settings = {"store": planted["store"], "task.at": "12h", "series.fill": "carry"}
    scores = train(settings, tmp_path, recipe="emr-imputation")["test"]
    hiding = Features(chartfuse.featurize("emr-imputation", settings))
    whole = Features(chartfuse.featurize("emr-study", settings, "model.modalities=temporal_table"))
    rows = hiding.rows("test")
    hiding, whole = dense(hiding), dense(whole)
    shown = hiding["counts"] > 0
    hidden = ((whole["counts"] > 0) & ~shown)[rows]
    errors = np.abs(np.nan_to_num(hiding["series"]) - whole["series"])[rows][hidden]
    assert hidden.sum() / (whole["counts"][rows] > 0).sum() == pytest.approx(0.2, abs=0.05)
    assert (scores["n"], scores["mae"]) == (len(errors), pytest.approx(errors.mean()))
