"""`train.init`, on generated exports of two hospitals and on tables."""

import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn.metrics import brier_score_loss, roc_auc_score

import chartfuse
from chartfuse import InputError
from chartfuse.data.features.featurizer import Featurizer
from chartfuse.fusion.classical.model import SAVED_AS
from chartfuse.launch.preparation.first_run import FirstRun
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.runs.saved_model import SavedModel
from chartfuse.launch.training.scored_network import ScoredNetwork
from chartfuse.launch.training.train import run_recipe
from support import exports
from support.runs import checksums, probabilities, resume_from, weight_gap, weights
from support.visits import visits

FIRST = {
    "task.at": "12h",
    "series.window": "3h",
    "text.layers": 1,
    "lora.rank": 2,
    "lora.share": 1,
    "model.width": 8,
    "model.members": 1,
    "train.adapter_lr": 0.05,
    "train.lr": 0.02,
}
BRIEF = {
    "task.at": "12h",
    "split.validation": 0.2,
    "split.test": 0.3,
    "train.max_steps": 4,
    "train.precision": "fp32",
    "report.enabled": False,
    "report.subsample": 10,
}
UNMOVED = {"train.init_rate": 1e-30}


def hospital(folder, seed, wards, fields, variables, drugs, unit="mmol/L"):
    """Death follows lactate. A tenth of the stays lack the age and the ward, and most windows have one variable."""
    rng = np.random.default_rng(seed)
    count = 200
    ids = np.arange(1, count + 1)
    lactate = rng.normal(3, 1, count)
    is_blank = rng.random(count) < 0.1
    admitted = [exports.ADMITTED + timedelta(days=int(days)) for days in rng.integers(3000, size=count)]
    stays = exports.stays(count).with_columns(
        admitted=pl.Series(admitted),
        discharged=pl.Series(admitted) + timedelta(days=5),
        died=pl.Series(rng.random(count) < special.expit(2 * (lactate - 3.3))).cast(pl.Int8),
        age=pl.Series(rng.integers(20, 90, count)).set(pl.Series(is_blank), None),
        ward=pl.Series(rng.choice(wards, count)).set(pl.Series(is_blank), None),
        **{name: rng.normal(70, 9, count) for name in fields},
    )

    def timed(**columns):
        hours = pl.Series([timedelta(hours=hour) for hour in rng.uniform(0, 12, count)])
        return pl.DataFrame({"stay_id": ids, "time": stays["admitted"] + hours}).with_columns(**columns)

    events = [timed(name=pl.lit("lactate"), value=lactate, unit=pl.lit(unit))]
    events += [timed(name=pl.lit(name), value=rng.normal(9, 2, count), unit=pl.lit("U")) for name in variables]
    for _ in range(3):
        given = np.where(lactate + rng.normal(size=count) > 3.5, drugs[0], rng.choice(drugs, count))
        events.append(timed(name=pl.Series(given), value=pl.lit(None, pl.Float64), unit=pl.lit(None, pl.String)))
    notes = timed(kind=pl.lit("nursing"), text=pl.Series(np.where(lactate > 3.5, "In shock now.", "At ease now.")))
    mapping = {"stays": {"static": ["age", "ward", *fields]}, "events": {"valueless": drugs}}
    return exports.export_store(folder, mapping, stays=stays, events=pl.concat(events), notes=notes).path


@pytest.fixture(scope="module")
def first(lm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    store = hospital(folder, 0, ["east", "west"], ["weight"], ["pulse", "urea"], ["dopamine", "heparin", "saline"])
    chartfuse.train("emr-mortality", BRIEF, FIRST, {"text.model": lm("llama")}, store=store, out=folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def untouched(first):
    return checksums(first)


@pytest.fixture(scope="module")
def local(first, untouched, tmp_path_factory):
    """Settings for the second hospital, whose new names sort before and between the first's."""
    wards = ["central", "east", "north"]
    drugs = ["dopamine", "aspirin", "insulin", "saline"]
    store = hospital(tmp_path_factory.mktemp("local"), 1, wards, ["height"], ["PULSE", "albumin"], drugs)
    return BRIEF | {"store": store, "train.init": first}


@pytest.fixture(scope="module")
def tuned(local, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned") / "run"
    own = {"report.enabled": True, "train.checkpoint_steps": 2, "train.lr": 0.05, "lora.share": 0.5}
    return out, own, chartfuse.train("emr-mortality", local, own, out=out)


def test_step_0_is_the_first_runs_network_whatever_the_recipe_and_the_new_inputs(first, local, tmp_path):
    chartfuse.train("emr-mortality", local, UNMOVED, {"train.max_steps": 1}, out=tmp_path / "run")
    before, start = (chartfuse.predict(run, local["store"], embeddings=True) for run in (first, tmp_path / "run"))

    vectors = pl.col("^embedding_.*$")
    assert before.select(vectors).to_numpy().std(axis=0).max() > 0.05
    assert np.abs(before.select(vectors).to_numpy() - start.select(vectors).to_numpy()).max() < 1e-5
    assert any("lora_B" in name and tensor.any() for name, tensor in weights(tmp_path / "run").items())
    recipe = load_recipe(tmp_path / "run" / "config.yaml")
    assert (recipe.text.layers, recipe.lora.rank, recipe.model.width, recipe.series.window) == (1, 2, 8, "3h")


def test_known_inputs_keep_their_scales_absent_ones_stay_and_new_ones_are_learned(first, tuned):
    before, after = (SavedModel.load(run / "model") for run in (first, tuned[0]))
    old, new = before.featurizer.spec, after.featurizer.spec
    assert list(new.series.variables) == ["lactate", "pulse", "urea", "albumin"]
    assert list(new.static.numbers) == ["age", "weight", "height"]
    assert new.codes == ["dopamine", "heparin", "saline", "aspirin", "insulin"]
    assert new.static.categories == {"ward": ["central", "east", "north", "west"]}
    assert all(new.series.variables[name] == scale for name, scale in old.series.variables.items())
    assert new.static.numbers["age"] == old.static.numbers["age"]
    assert after.info.expected.units.keys() == {"lactate", "pulse", "urea", "albumin"}

    assert tuned[2]["training"]["best_step"] > 0
    name = "members.0.code_tower.embedding.weight"
    heparin, aspirin = 2, 4
    assert after.weights[name][heparin].equal(before.weights[name][heparin])
    assert after.weights[name][aspirin].any()
    assert any("No sample has weight, urea" in caution for caution in tuned[2]["cautions"])


def test_before_is_what_the_first_run_predicts_and_after_what_the_saved_model_does(first, local, tuned):
    out, _, metrics = tuned
    tested = pl.read_parquet(out / "predictions.parquet").filter(split="test")
    scores = metrics["before_and_after"]["scores"]
    for version, run in (("before", first), ("after", out)):
        rows = chartfuse.predict(run, local["store"]).join(tested, "id", "semi")
        assert scores["brier"][version] == pytest.approx(brier_score_loss(rows["label"], rows["probability"]), abs=1e-6)
        assert scores["auroc"][version] == pytest.approx(roc_auc_score(rows["label"], rows["probability"]))
    low, high = scores["brier"]["intervals"]["difference"]
    assert low < scores["brier"]["difference"] < high
    assert "Before and after" in (out / "report.html").read_text()


def test_the_new_run_remembers_the_patients_of_both_hospitals(first, local, tuned):
    for store, run in ((first.parent / "store", first), (local["store"], tuned[0])):
        tested = pl.read_parquet(run / "predictions.parquet").filter(split="test")
        assert chartfuse.evaluate(tuned[0], store)["external"]["n"] == tested.height


def test_it_resumes_and_never_changes_the_first_run(first, untouched, local, tuned, tmp_path):
    out, own, _ = tuned
    resumed = resume_from(shutil.copytree(out, tmp_path / "run"), 2)
    chartfuse.train("emr-mortality", local, own, {"report.enabled": False}, out=resumed)
    assert weight_gap(resumed, out) == 0

    with pytest.raises(InputError, match="overlaps the first run"):
        chartfuse.train("emr-mortality", local, out=first)
    with pytest.raises(InputError, match=r"holds a different run.*train\.init"):
        chartfuse.train("emr-mortality", local, own, {"train.init": resumed}, out=out)
    assert checksums(first) == untouched


def test_the_first_runs_patients_are_never_scored(first, local):
    settings = local | {"store": first.parent / "store", "split.seed": 1, "out": first.parent / "again"}
    folder = chartfuse.featurize("emr-mortality", settings)
    held_out = pl.read_parquet(folder / "samples.parquet").filter(pl.col("split") != "train")
    assert held_out.height
    assert set(held_out["id"]) <= set(pl.read_parquet(first / "split.parquet").filter(split="test")["id"])


def test_mistakes_are_refused_before_any_training(local, tmp_path):
    other_unit = hospital(tmp_path, 2, ["east"], [], [], ["saline"], unit="mg/dL")
    mistakes = {
        "unit of lactate is mg/dL here": {"store": other_unit},
        "Too few local events to fine-tune": {"task.max_age": 24},
        "Too few local events to score the change.*raise split.test": {"split.test": 0.02},
        r"trained with task.at=\[12h\]": {"task.at": "6h"},
        "holds no model": {"train.init": tmp_path},
    }
    for message, settings in mistakes.items():
        with pytest.raises(InputError, match=message):
            chartfuse.train("emr-mortality", local, settings, out=tmp_path / "run")
        assert not (tmp_path / "run" / "log.jsonl").exists()


def test_a_cap_on_classes_and_the_words_of_new_fields_change_nothing_at_step_0(small, tmp_path):
    """The first run's trees have a tree for each class, and its outputs are shifted to undo its cap."""
    settings = small | {"train.max_steps": 1, "model.members": 1, "split.test": 0, "report.calibrate": False}
    first = tmp_path / "first"
    chartfuse.train("neiss-hybrid", settings, {"task.cap": 20, "model.blend": 0.5, "text.fields": None}, out=first)
    before = SavedModel.load(first / "model")
    assert np.ptp(before.featurizer.spec.target.shift) > 0.3

    chartfuse.prepare("neiss", chartfuse.synth("neiss", 400, tmp_path / "raw", seed=1), tmp_path / "store")
    local = {"store": tmp_path / "store", "out": tmp_path / "run", "train.init": first}
    recipe = load_recipe("neiss-hybrid", [settings, local, UNMOVED])
    run_recipe(recipe, conclude=False)  # its conclusion may replace the trees, and moves their share
    featurizer = Featurizer.load(chartfuse.featurize(recipe))
    assert featurizer.spec.sizes.categories > before.featurizer.spec.sizes.categories
    assert not any(featurizer.spec.target.shift)

    trees = dict(FirstRun(first).classical(featurizer.spec).named_buffers(SAVED_AS))
    network = ScoredNetwork.load(RunFolder(tmp_path / "run").network).weights
    SavedModel(before.info, featurizer, network | trees).save(tmp_path / "start", card="")
    expected, given = (chartfuse.predict(run, tmp_path / "store") for run in (first, tmp_path / "start"))
    assert np.abs(probabilities(expected) - probabilities(given)).max() < 1e-5


def test_fit_reads_a_table_as_the_first_run_read_its_own(tmp_path):
    settings = {"model.fusion": "tables", "model.blend": 0, "train.max_steps": 2, "report.enabled": False}
    settings |= {"model.width": 8, "model.members": 1}
    outcome = pl.col("admitted").replace_strict({1: "kept", 0: "home"})
    options = {"label": "admitted", "patient": "mrn", "ignore": ["note", "complaint"]}
    table = visits().with_columns(outcome, grade=pl.col("age") // 3)
    first = chartfuse.fit(table, settings, **options, category="grade", positive="home", out=tmp_path / "first")

    local = visits(seed=1).with_columns(outcome, grade=pl.col("age") // 3, weight=pl.col("age") * 1.5).drop("pulse")
    tuned = chartfuse.fit(local, settings, UNMOVED, {"train.init": tmp_path / "first"}, **options, out=tmp_path / "run")
    assert tuned.predict(local)["label"].to_list() == (local["admitted"] == "home").to_list()
    assert "weight" in SavedModel.load(tmp_path / "run" / "model").featurizer.spec.static.numbers
    whole = table.with_columns(weight=70)
    before, start = (model.predict(whole, embeddings=True).select("^embedding_.*$") for model in (first, tuned))
    assert np.abs(before.to_numpy() - start.to_numpy()).max() < 1e-5

    chartfuse.prepare("table", local, tmp_path / "store", **options, positive="kept")
    with pytest.raises(InputError, match="counts home as yes"):
        chartfuse.train("table", {"train.init": tmp_path / "first"}, store=tmp_path / "store", out=tmp_path / "other")
