"""T-MAG on generated stays, from raw files to predictions."""

import json
import shutil
from datetime import timedelta

import meds
import numpy as np
import polars as pl
import pyarrow.parquet
import pytest
import torch

import chartfuse
from chartfuse.data.batching.batch import Batcher
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.cache import Features
from chartfuse.data.store import Store
from chartfuse.fusion.networks.modalities import without
from chartfuse.launch.scoring.outcomes import scoring_of
from support.exports import as_meds, write_meds
from support.runs import log, probabilities, resume_from, weight_gap, weights

MODALITIES = ["static_table", "static_notes", "temporal_table", "temporal_notes"]


def train(settings, out, *others, recipe="mimic3-mortality"):
    return chartfuse.train(recipe, settings, *others, out=out)


def predictions(run):
    return pl.read_parquet(run / "predictions.parquet")


def edited(raw, folder, table, change):
    folder = folder if folder.exists() else shutil.copytree(raw, folder)
    rows = change(pl.read_csv(raw / f"{table}.csv.gz", infer_schema=False))
    rows.write_csv(folder / f"{table}.csv.gz", compression="gzip")
    return folder


def _share_with_most_attention_on_the_finding(run):
    model = chartfuse.load(run)
    on_the_finding = []
    for stay in predictions(run).filter(split="test", label=1)["id"][:20]:
        for note in model.explain(stay).attention.notes:
            if any("Has cancer" in text for text, _ in note.chunks):
                on_the_finding.append("Has cancer" in max(note.chunks, key=lambda chunk: chunk[1])[0])
    return np.mean(on_the_finding)


@pytest.mark.slow
@pytest.mark.long
def test_each_modality_and_the_later_chunks_add_signal_and_shuffled_labels_give_chance(tmp_path, lm):
    chartfuse.prepare("mimic3", chartfuse.synth("mimic3", 4000, tmp_path / "raw", note_words=10), tmp_path / "store")
    settings = {
        "store": tmp_path / "store",
        "split.test": 0.25,
        "report.enabled": False,
        "task.at": "24h",
        "text": {"model": lm("llama"), "layers": 1},
        "model": {"width": 32, "members": 1, "dropout": 0.1, "blend": 0},
        "train": {"epochs": 6, "batch_size": 32, "adapter_lr": 0.003, "lr": 0.003, "precision": "fp32"},
    }

    def auroc(name, *others):
        return train(settings, tmp_path / name, *others)["test"]["auroc"]

    whole = auroc("all")
    assert _share_with_most_attention_on_the_finding(tmp_path / "all") >= 0.8
    for absent in MODALITIES:
        assert auroc(absent, {"model.modalities": [name for name in MODALITIES if name != absent]}) < whole - 0.02
    assert auroc("first chunk", "text.max_chunks=1") < whole - 0.08
    Store(tmp_path / "store").stays.select(stay_id="id", label=pl.col("died").shuffle(0)).write_csv(tmp_path / "y.csv")
    assert auroc("shuffled", f"task.labels={tmp_path}/y.csv", "train.epochs=2") == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    "setting",
    [
        "model.static_main=table",
        "model.temporal_main=table",
        "model.backtracking=false",
        "model.summaries=false",
        "model.modality_dropout=0.5",
        "augment.reorder=1",
        "model.fusion=hybrid",
        "model.modalities=static_notes",
        "model.modalities=temporal_notes",
        "model.modalities=static_table",
        "series.fill=contextual",
        "text.first_of_day=true",
        "text.static_kinds=Nursing",
    ],
)
def test_each_variant_trains_and_its_saved_model_gives_its_predictions(stays, stays_run, tmp_path, setting):
    train(stays, tmp_path, setting)
    own = predictions(tmp_path)
    again = own.select("id").join(chartfuse.predict(tmp_path, stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5
    assert np.abs(probabilities(predictions(stays_run)) - probabilities(own)).max() > 1e-4


def test_a_prediction_does_not_depend_on_the_other_stays_or_need_outcomes(stays_run, stays_raw, tmp_path):
    model = chartfuse.load(stays_run)
    among_all = model.predict(stays_raw)[[3, 40]]
    outcomes = ["DISCHTIME", "DEATHTIME", "HOSPITAL_EXPIRE_FLAG"]
    two = pl.col("HADM_ID").is_in(among_all["id"].implode())
    alone = model.predict(
        edited(stays_raw, tmp_path / "raw", "ADMISSIONS", lambda rows: rows.filter(two).drop(outcomes))
    )
    assert np.abs(probabilities(alone) - probabilities(among_all)).max() < 1e-6


def test_slicing_a_stay_over_the_token_budget_keeps_the_gradients(stays, stays_run, tmp_path):
    train(stays, tmp_path, "train.token_budget=64")
    assert weight_gap(tmp_path, stays_run) < 1e-5


def test_a_dropped_modality_reads_as_one_that_was_never_recorded(stays_run, stays_raw, stays, tmp_path):
    model, features = chartfuse.load(stays_run), Features(chartfuse.featurize("mimic3-mortality", stays))
    batch = Batcher(features.arrays, features.spec, model._model.layout).collate(MicroBatch(np.arange(8), 1))
    with torch.no_grad():
        dropped = model._model.eval()(without(batch, torch.tensor([[False, True, False, True]] * 8)))
    dropped = scoring_of(features.spec.target).values(dropped.numpy(), model._saved.info.calibration)
    unrecorded = model.predict([path for path in stays_raw.glob("*.gz") if "NOTE" not in path.name])
    assert np.abs(probabilities(features.samples[:8].join(unrecorded, "id")) - dropped).max() < 1e-6


def test_an_interrupted_run_ends_like_an_uninterrupted_one(stays, stays_run, tmp_path):
    train(stays, tmp_path, "train.checkpoint_steps=4")
    train(stays, resume_from(tmp_path, 4))
    assert weight_gap(tmp_path, stays_run) == 0


@pytest.mark.parametrize(("pooling", "lora"), [("max", {"lora.share": 0.25}), ("mean", {"lora.rank": 0})])
def test_a_frozen_lm_reads_each_chunk_once_for_all_runs_with_the_same_result(stays, tmp_path, pooling, lora):
    frozen = lora | {"text.pooling": pooling, "train.batch_size": 64, "cache": tmp_path / "cache"}
    train(stays, tmp_path / "kept", frozen)
    parts = set((tmp_path / "cache").glob("*-vectors-*/part-*"))
    assert all(line["tokens_saved"] == 1 for line in log(tmp_path / "kept")[:6])

    train(stays, tmp_path / "other", frozen, "train.lr=0.011")
    assert len({part.parent for part in (tmp_path / "cache").glob("*-vectors-*/part-*")}) == 1
    assert len(set((tmp_path / "cache").glob("*-vectors-*/part-*")) - parts) <= 1  # the test split's, if it needs none

    train(stays, tmp_path / "read", frozen, "train.kept_states_gb=0")
    assert all(line["tokens_saved"] < 1 for line in log(tmp_path / "read"))
    assert weight_gap(tmp_path / "kept", tmp_path / "read") < 1e-5
    gap = predictions(tmp_path / "kept")["probability"] - predictions(tmp_path / "read")["probability"]
    assert gap.abs().max() < 1e-5


def test_a_corpus_without_notes_loads_no_lm(stays, stays_raw, tmp_path):
    chartfuse.prepare(
        "mimic3", [path for path in stays_raw.glob("*.gz") if "NOTE" not in path.name], tmp_path / "store"
    )
    train(stays, tmp_path / "run", {"store": tmp_path / "store", "text.model": "/no/such/model"})
    assert not any(name.startswith("encoder") for name in weights(tmp_path / "run"))


def test_chinese_notes_train_and_several_times_are_scored_apart(stays, tmp_path):
    chartfuse.prepare("emr", chartfuse.synth("emr", 200, tmp_path / "raw", note_words=10), tmp_path / "store")
    settings = {"store": tmp_path / "store", "task.at": ["24h", "72h"], "text.chunk_tokens": 64, "train.max_steps": 2}
    scores = train(stays, tmp_path / "run", settings, recipe="emr-long-stay")
    tested = predictions(tmp_path / "run").filter(split="test")
    assert scores["test"] == scores["by_time"]["24h"]["test"]
    assert [scores["by_time"][at]["test"]["n"] for at in ("24h", "72h")] == [
        (tested["at"] == at).sum() for at in ("24h", "72h")
    ]


def test_the_retrospective_protocol_says_so_in_its_scores(stays, tmp_path):
    train(stays, tmp_path, "train.max_steps=1", recipe="emr-retrospective")
    assert "not those of a forecast" in json.loads((tmp_path / "metrics.json").read_text())["caution"]


AGE = pl.col("age")


@pytest.mark.parametrize(
    ("columns", "settings", "name", "least"),
    [
        ({"label": AGE > 64}, {}, "auroc", 0.95),
        (
            {"label": pl.when(AGE < 55).then(pl.lit("a")).when(AGE < 70).then(pl.lit("b")).otherwise(pl.lit("c"))},
            {},
            "top1",
            0.8,
        ),
        ({"old": AGE > 70, "ccu": pl.col("unit") == "CCU"}, {"task.columns": ["old", "ccu"]}, "auroc", 0.95),
        ({"label": 1000 + AGE * 2.5}, {}, "r2", 0.9),
    ],
)
def test_a_label_table_gives_a_task_of_its_kind(stays, tmp_path, columns, settings, name, least):
    Store(stays["store"]).stays.select(stay_id="id", **columns).write_csv(labels := tmp_path / "labels.csv")
    quick = {"model": {"modalities": "static_table", "dropout": 0}, "train": {"max_steps": 150, "patience": None}}
    scores = train(
        stays,
        tmp_path / "run",
        settings,
        quick,
        {"task.labels": labels, "train.adam_epsilon": 1e-8},
        "report.enabled=true",
    )
    assert min(scores["test"][name], scores["intervals"]["test"][name][1]) > least
    assert scores["baseline"]["interval"]
    assert chartfuse.evaluate(tmp_path / "run", stays["store"], labels=labels)["external"] == pytest.approx(
        scores["test"]
    )


def test_meds_goes_in_with_its_splits_and_labels_and_predictions_come_out(stays, tmp_path):
    source = Store(stays["store"])
    subjects = source.stays.with_columns(subject_id=pl.col("id").cast(pl.Int64))
    names = {0: meds.held_out_split, 1: meds.tuning_split}
    splits = subjects.select("subject_id", split=(pl.col("row") % 5).replace_strict(names, default=meds.train_split))
    chartfuse.prepare("meds", write_meds(tmp_path / "raw", as_meds(source), splits), tmp_path / "store")
    labels = subjects.select("subject_id", prediction_time=pl.col("admitted") + timedelta(days=1), boolean_value="died")
    pyarrow.parquet.write_table(meds.LabelSchema.align(labels.to_arrow()), table := tmp_path / "labels.parquet")

    train(stays, tmp_path / "run", {"store": tmp_path / "store", "task.labels": table}, recipe="emr-mortality")
    held_out = pl.read_parquet(tmp_path / "run" / "meds-test.parquet").sort("subject_id")
    assert held_out.select(labels.columns).equals(labels.gather_every(5))
    meds.LabelSchema.validate(held_out.select(labels.columns).to_arrow())
    again = (
        chartfuse.predict(tmp_path / "run", tmp_path / "raw", labels=table, meds=True)
        .sort("subject_id")
        .gather_every(5)
    )
    assert (again["predicted_boolean_probability"] - held_out["predicted_boolean_probability"]).abs().max() < 1e-5
    assert Store(tmp_path / "store").manifest.kept["notes"] == source.manifest.kept["notes"]
