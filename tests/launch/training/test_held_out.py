"""Nothing is learned from a test patient, by any shipped recipe with its own model, blend and calibration."""

import json
from datetime import timedelta
from functools import cache
from importlib.util import find_spec

import polars as pl
import pytest

import chartfuse
from chartfuse.data.record import INPUTS, Ledger
from chartfuse.data.store import Store, write_store
from chartfuse.data.tasks.settings import SplitSettings
from chartfuse.data.tasks.splits import split_stays
from support.runs import weight_gap

SIZES = {"emr": 140, "mimic3": 200, "neiss": 600}


def other_items(column, **fields):
    return pl.col(column).list.eval(pl.element().struct.with_fields(**fields))


def with_other_test_patients(store, folder):
    """Other inputs and outcomes, more items, and stays that now end too early to count. NEISS splits by its labels."""
    tested = split_stays(store, SplitSettings())["split"] == "test"
    renamed = other_items("events", name=pl.field("name").str.to_uppercase(), value=pl.field("value") + 50)
    changes = {
        "static": other_items("static", number=pl.field("number") + 30, category=pl.field("category") + "?"),
        "events": pl.concat_list(renamed, other_items("events", name=pl.lit("new"))),
        "notes": other_items("notes", text="Quite other words. " + pl.field("text").str.reverse()),
        "died": ~pl.col("died"),
        "discharged": pl.when(pl.int_range(pl.len()) % 4 == 0)
        .then(pl.min_horizontal("discharged", pl.col("admitted") + timedelta(hours=1)))
        .otherwise(pl.col("discharged") + timedelta(days=20)),
    }
    stays = store.stays.drop("row").with_columns(store.inputs(column, store.stays["row"]) for column in INPUTS)
    stays = stays.with_columns(
        pl.when(tested).then(changed).otherwise(name).alias(name) for name, changed in changes.items()
    )
    kept = store.manifest.model_dump(include={"wording", "timezone", "units", "descriptions", "reading"})
    folder.mkdir()
    write_store(folder, store.manifest.corpus, [stays], Ledger(folder, **kept))
    return folder


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    @cache
    def both(corpus):
        folder = tmp_path_factory.mktemp(corpus)
        raw = chartfuse.synth(corpus, SIZES[corpus], folder / "raw", note_words=None if corpus == "neiss" else 10)
        chartfuse.prepare(corpus, raw, folder / "store")
        return folder / "store", with_other_test_patients(Store(folder / "store"), folder / "other")

    return both


def learned(run):
    """All of the saved model but its weights and the fingerprint of its store."""
    files = {path.name: json.loads(path.read_text()) for path in run.glob("model/*.json")}
    files.get("model.json", {}).pop("store", None)
    return files


@pytest.mark.parametrize(
    ("recipe", "corpus", "setting"),
    [
        ("emr-mortality", "emr", {}),
        ("mimic3-mortality", "mimic3", {"series.fill": "contextual"}),
        ("neiss-hybrid", "neiss", {}),
        ("adapt-notes", "emr", {}),
        pytest.param("mimic3-mortality", "mimic3", {}, marks=pytest.mark.slow),
        pytest.param("neiss-paper", "neiss", {}, marks=pytest.mark.slow),
        pytest.param("emr-long-stay", "emr", {}, marks=pytest.mark.slow),
        pytest.param("emr-study", "emr", {}, marks=pytest.mark.slow),
        pytest.param("emr-retrospective", "emr", {}, marks=pytest.mark.slow),
        pytest.param("t-mag-paper", "emr", {"text.layers": 1}, marks=pytest.mark.slow),
    ],
)
def test_other_test_patients_give_the_same_model(stores, lm, tmp_path, recipe, corpus, setting):
    if recipe == "t-mag-paper" and not find_spec("gensim"):  # the Transformer-XL alone
        setting = setting | {"model.modalities": ["static_table", "temporal_table", "temporal_notes"]}
    command = chartfuse.adapt if recipe == "adapt-notes" else chartfuse.train
    brief = {"text.model": lm("llama"), "train.max_steps": 2, "train.batch_size": 8, "report.enabled": False}
    runs = tmp_path / "one", tmp_path / "other"
    one, other = (
        command(recipe, brief, setting, store=store, out=run) for store, run in zip(stores(corpus), runs, strict=True)
    )
    assert weight_gap(*runs) == 0
    assert learned(runs[0]) == learned(runs[1])
    assert one["validation"] == other["validation"]
    assert one["test"] != other["test"]
