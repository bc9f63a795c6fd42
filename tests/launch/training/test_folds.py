import inspect
import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import f1_score, roc_auc_score

import chartfuse
from chartfuse import InputError
from chartfuse.data.base.errors import StoppedError
from chartfuse.data.batching.columns import Columns
from chartfuse.data.features.cache import Features
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.training_cohort import training_cohort
from chartfuse.fusion.classical.baseline import Baseline, Labelled
from chartfuse.fusion.outcomes import LEARNERS
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.launch.distributed.signals import STOP_FILE
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.runs.run_folder import RunFolder
from chartfuse.launch.training.parts import run_part
from support.runs import log, probabilities
from support.visits import visits

QUICK = {"model.members": 1, "model.width": 8, "train.max_steps": 4, "split.folds": 3}
BRIEFEST = QUICK | {"train.max_steps": 1, "model.blend": 0, "report.enabled": False, "split.folds": 2}
COLUMNS = {"label": "admitted", "id": "visit_id", "patient": "mrn"}
FIELDS = visits().drop("note", "complaint", "seen", "hospital")


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def predictions_of(run):
    return pl.read_parquet(run / "predictions.parquet")


def stored(table, folder, **options):
    chartfuse.prepare("table", table, folder / "store", **COLUMNS | options)
    return folder / "store"


def cohorts(store, **split):
    """Each fold's samples and target."""
    task = TaskSettings(name="column", at="0h")
    folds = range(1, split["folds"] + 1)
    return [training_cohort(Store(store), task, SplitSettings(**split, fold=fold)) for fold in folds]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("folds") / "run"
    chartfuse.fit(FIELDS, QUICK, out=out, **COLUMNS)
    return out


def test_an_explanation_is_of_the_model_of_everyone_and_gives_the_folds_prediction_too(run, tmp_path):
    in_fold = predictions_of(run).row(0, named=True)
    explanation = chartfuse.explain(run, in_fold["id"], tmp_path / "page.html")
    assert explanation.value == pytest.approx(chartfuse.predict(run, FIELDS[0])["probability"].item(), abs=1e-6)
    assert f"held this record out gave {in_fold['probability']:.1%}" in (tmp_path / "page.html").read_text()


def test_each_sample_has_one_row_from_the_fold_whose_model_never_saw_its_patient(run):
    predictions = predictions_of(run)
    assert predictions["id"].to_list() == FIELDS["visit_id"].to_list()
    assert set(predictions["split"]) == {"test"}
    assert predictions["fold"].value_counts()["count"].to_list() == [100] * 3
    for (fold,), rows in predictions.group_by("fold"):
        held_out = FIELDS.join(rows, left_on="visit_id", right_on="id", how="semi", maintain_order="left")
        again = chartfuse.predict(run / f"folds/fold-{fold}", held_out)
        assert set(again["split"]) == {"test"}
        assert again["prediction"].to_list() == rows["prediction"].to_list()
        assert np.abs(probabilities(again) - probabilities(rows)).max() < 1e-5


def test_the_scores_and_the_report_are_of_the_pooled_predictions(run):
    metrics = metrics_of(run)
    predictions = predictions_of(run)
    assert metrics["test"]["auroc"] == pytest.approx(roc_auc_score(predictions["label"], predictions["probability"]))
    assert metrics["test"]["f1"] == pytest.approx(f1_score(predictions["label"], predictions["prediction"]))
    for scores in metrics["cross_validation"]["folds"]:
        rows = predictions.filter(fold=scores["fold"])
        assert scores["auroc"] == pytest.approx(roc_auc_score(rows["label"], rows["probability"]))
    low, high = metrics["intervals"]["test"]["auroc"]
    assert 0.6 < low < metrics["test"]["auroc"] < high
    assert metrics["baseline"]["test"] + metrics["baseline"]["difference"] == pytest.approx(metrics["test"]["auroc"])

    page = (run / "report.html").read_text()
    assert "Cross-validated in 3 folds by patient" in page
    assert "On 300 test samples of 150 patients" in page
    confusion = pl.read_csv(run / "report/confusion.csv")
    assert confusion[:, 2].cast(int).sum() == predictions["prediction"].sum()  # by each fold's own threshold
    pulses = pl.read_csv(run / "report/table-1-test.csv").filter(pl.nth(0).str.starts_with("pulse"))
    assert float(pulses[0, "outcome"].split()[0]) == pytest.approx(FIELDS.filter(admitted=1)["pulse"].median(), abs=0.3)
    assert pl.read_csv(run / "report/variables.csv")[0, 0] == "pulse"


def test_pooled_operating_points_use_each_folds_own_threshold(run):
    predictions = predictions_of(run)
    _, point, *_ = metrics_of(run)["operating_points"]["test"]
    models = [json.loads((run / f"folds/fold-{fold}/model/model.json").read_text()) for fold in (1, 2, 3)]
    thresholds = [next(iter(model["calibration"]["sensitivity_thresholds"].values())) for model in models]
    assert point["fold_thresholds"] == thresholds
    assert len(set(thresholds)) == 3
    alerts = predictions["probability"].to_numpy() >= np.take(thresholds, predictions["fold"] - 1)
    assert point["ppv"] == pytest.approx(predictions["label"].to_numpy()[alerts].mean())


def test_the_saved_model_is_calibrated_on_what_the_folds_held_out(run):
    saved = json.loads((run / "model/model.json").read_text())
    share = saved["recipe"]["model"]["blend"]
    halves = [np.load(run / f"folds/fold-{fold}/test-outputs.npz") for fold in (1, 2, 3)]
    outputs = np.concatenate([(1 - share) * half["network"] + share * half["classical"] for half in halves])[:, 0]
    calibration = saved["calibration"]
    risks = expit(outputs * calibration["slopes"] + calibration["intercepts"])
    truth = predictions_of(run).sort("fold", maintain_order=True)["label"].to_numpy()

    best_f1 = max(f1_score(truth, risks >= risk) for risk in risks[truth == 1])
    assert f1_score(truth, risks >= calibration["thresholds"]) == pytest.approx(best_f1)
    caught = (risks >= calibration["sensitivity_thresholds"]["0.9"])[truth == 1].sum()
    assert caught == np.ceil(0.9 * truth.sum())


def test_the_saved_model_trains_for_as_long_as_the_median_fold_improved(run, tmp_path):
    overfitting = {"split.folds": 3, "train.max_steps": 12, "train.validate_steps": 1, "train.lr": 0.3}
    chartfuse.train("table", BRIEFEST | overfitting, store=run / "table-store", out=tmp_path)
    best_steps = []
    for fold in (1, 2, 3):
        scores = [line["validation"]["log_likelihood"] for line in log(tmp_path / f"folds/fold-{fold}")]
        best_steps.append(np.argmax(scores) + 1)
    assert len(log(tmp_path)) == np.median(best_steps) < 12


def test_the_saved_linear_model_is_that_of_all_the_samples(run):
    features = Features(chartfuse.featurize(run / "config.yaml"))
    assert features.spec.target.prior == pytest.approx([logit(FIELDS["admitted"].mean())])
    columns = Columns.from_arrays(features.arrays, np.arange(300), features.spec, None)
    samples = Labelled(columns, features.arrays["labels"][:])
    fitted = Baseline.fit_on_all(samples, features.samples["tunes"].to_numpy(), LEARNERS["binary"], "linear")
    residuals = expit(fitted.outputs(columns)) - samples.labels
    assert abs(residuals.mean()) < 1e-3  # as for any logistic regression, on the very samples that it was fitted on


def test_the_saved_model_has_seen_everyone_and_evaluate_knows(run):
    assert set(pl.read_parquet(run / "split.parquet")["split"]) == {"train"}
    with pytest.raises(InputError, match="Nothing to score"):
        chartfuse.evaluate(run, FIELDS)
    assert chartfuse.evaluate(run, visits(seed=1))["external"]["auroc"] > 0.6


def test_a_label_of_pure_noise_with_several_rows_a_patient_scores_as_chance(tmp_path):
    """A patient's rows are nearly alike, so trees that had seen any of them would know the label."""
    rng = np.random.default_rng(0)
    patients = np.arange(1200) // 6
    traits = rng.normal(size=(200, 4))[patients] + rng.normal(0, 0.01, (1200, 4))
    table = pl.DataFrame(traits.round(3)).with_columns(mrn=patients, admitted=rng.integers(2, size=200)[patients])
    settings = {"model.fusion": "trees", "split.folds": 2, "report.enabled": False}
    chartfuse.fit(table, settings, label="admitted", patient="mrn", out=tmp_path / "patients")
    chartfuse.fit(table.drop("mrn"), settings, label="admitted", out=tmp_path / "rows")
    assert abs(metrics_of(tmp_path / "patients")["test"]["auroc"] - 0.5) < 0.1  # 2.5 standard errors
    assert metrics_of(tmp_path / "rows")["test"]["auroc"] > 0.8


def test_a_stopped_run_keeps_its_finished_folds_and_all_fits_share_one_read(small, tmp_path, monkeypatch):
    settings = small | {"lora.rank": 0, "model.fusion": "late", "split.folds": 2, "train.max_steps": 2}
    settings |= {"cache": tmp_path / "cache", "out": (run := tmp_path / "run"), "train.batch_size": 512}
    read = []
    forward = Backbone.forward
    end = RunFolder.end

    def counting(lm, pack):
        if any(frame.function == "_batches" for frame in inspect.stack(0)):
            read.append(len(pack.path_starts))
        return forward(lm, pack)

    def stopping(folder, metrics):
        end(folder, metrics)
        (tmp_path / "stop").touch()

    monkeypatch.setattr(Backbone, "forward", counting)
    monkeypatch.setenv(STOP_FILE, str(tmp_path / "stop"))
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "end", stopping)
        with pytest.raises(StoppedError):
            chartfuse.train("neiss-hybrid", settings)
    finished = log(run / "folds/fold-1")
    assert not (run / "metrics.json").exists()

    (tmp_path / "stop").unlink()
    chartfuse.train("neiss-hybrid", settings)
    assert log(run / "folds/fold-1") == finished
    features = Features(chartfuse.featurize("neiss-hybrid", settings))
    assert predictions_of(run)["id"].equals(features.samples["id"])
    assert sum(read) == len(features.arrays.chunks)
    second = predictions_of(run).filter(fold=2)
    again = second.select("id").join(
        chartfuse.predict(run / "folds/fold-2", small["store"]), "id", maintain_order="left"
    )
    assert np.abs(probabilities(again) - probabilities(second)).max() < 1e-5


def test_a_label_that_is_too_rare_for_a_fold_is_neither_scored_nor_calibrated(tmp_path):
    fast = pl.when(pl.col("pulse") > 85).then(pl.lit("fast"))
    rare = pl.when(pl.int_range(300) % 17 == 0).then(pl.lit("rare"))
    table = FIELDS.with_columns(admitted=pl.concat_str(fast, rare, separator=";", ignore_nulls=True))
    chartfuse.fit(table, BRIEFEST, {"model.fusion": "logistic"}, kind="multilabel", out=tmp_path / "run", **COLUMNS)
    assert "p_rare" not in predictions_of(tmp_path / "run").columns
    assert "neither scored nor calibrated: rare" in metrics_of(tmp_path / "run")["cautions"][0]
    calibration = json.loads((tmp_path / "run/model/model.json").read_text())["calibration"]
    assert calibration["slopes"][0] > 1 == calibration["slopes"][1]


def test_check_rehearses_a_fold_and_refuses_what_would_stop_any(run, tmp_path):
    recipe = load_recipe(run / "config.yaml", [{"out": tmp_path / "run", "train.max_steps": None, "train.epochs": 1}])
    assert chartfuse.check(recipe).steps == np.ceil(200 * 0.85 / 16)
    with pytest.raises(InputError, match=r"Fold \d of 3: The validation split is empty"):
        chartfuse.check(recipe, "split.validation=0.002")


def test_an_adapter_must_be_each_folds_own(adapting, adapter_run, stays, tmp_path):
    brief = {"split.folds": 2, "train.max_steps": 1}
    training = stays | brief | {"out": tmp_path / "run"}
    with pytest.raises(InputError, match=r"has seen .* of this run's validation or test patients"):
        chartfuse.train("mimic3-mortality", training, {"text.adapter": adapter_run})
    assert not (tmp_path / "run").exists()

    chartfuse.adapt("adapt-notes", adapting, brief, out=tmp_path / "adapted")
    training["text.adapter"] = tmp_path / "adapted"
    scripts = chartfuse.submit("train", "mimic3-mortality", training, dry_run=True).scripts
    assert "read.sbatch" not in [script.path.name for script in scripts]
    (tmp_path / "adapted/folds/fold-2").rename(tmp_path / "elsewhere")  # so it falls back on the adapter of everyone
    with pytest.raises(InputError, match=r"Fold 2 of 2: The adapter .* has seen"):
        chartfuse.train("mimic3-mortality", training)


def test_folds_by_hospital_hold_out_each_stay_once_and_learn_nothing_from_its_hospital_or_patient(tmp_path):
    table = visits().drop("note", "complaint", "seen")
    table = table.with_columns(hospital=pl.when(pl.int_range(300) % 20 > 0).then("hospital").otherwise(pl.lit("H3")))
    held_out = []
    for cohort, _ in cohorts(stored(table, tmp_path, site="hospital"), folds=4):
        test = cohort.samples.filter(split="test")
        learned = cohort.samples.filter(pl.col("split") != "test")
        assert not set(test["site"]) & set(learned["site"])
        assert not set(test["patient_id"]) & set(learned["patient_id"])
        held_out += test["id"].to_list()
    assert sorted(held_out) == sorted(table["visit_id"])


def test_every_fold_has_the_same_classes_in_one_spelling(tmp_path):
    labels = ["Sprain", "sprain"] * 50 + ["cut"] * 100 + ["burn"] * 17 + ["bite"] * 30
    table = visits(len(labels)).select("visit_id", "pulse", mrn="visit_id", admitted=pl.Series(labels))
    folds = cohorts(stored(table, tmp_path), folds=3)
    assert len({tuple(target.classes) for _, target in folds}) == 1
    assert [name.lower() for name in sorted(folds[0][1].classes, key=str.lower)] == ["bite", "cut", "sprain"]
    assert [cohort.samples.filter(split="test", label="bite").height for cohort, _ in folds] == [10, 10, 10]


@pytest.mark.parametrize(
    ("table", "options", "setting", "message"),
    [
        (FIELDS.with_columns(admitted=pl.int_range(300) < 8), {}, "seed=0", "5 patients with the outcome.* has 4"),
        (visits().drop("note", "complaint", "seen"), {"site": "hospital"}, "split.folds=11", "a hospital for each"),
        (visits().drop("note", "complaint", "hospital"), {"time": "seen"}, "seed=0", "--time, which folds would mix"),
        (FIELDS, {}, "split.test_from=2021-01-01", "not by date"),
        (FIELDS, {}, "split.test_hospitals=H1", "every hospital in turn"),
    ],
)
def test_folds_that_cannot_be_made_are_refused_before_any_training(tmp_path, table, options, setting, message):
    with pytest.raises(InputError, match=message):
        chartfuse.fit(table, "split.folds=5", setting, out=tmp_path / "run", **COLUMNS, **options)
    assert not list(tmp_path.rglob("log.jsonl"))


def test_a_small_run_suggests_folds_and_a_sweep_can_use_them(run, tmp_path, capsys):
    (plan := tmp_path / "plan.yaml").write_text("recipe: table\ngrid: {split.folds: [null, 2]}")
    settings = BRIEFEST | {"store": run / "table-store"}
    del settings["split.folds"]
    trials = chartfuse.sweep(plan, settings, out=tmp_path / "sweep").trials
    assert trials["test_n"][0] < trials["test_n"][1] == 300
    assert capsys.readouterr().err.count("split.folds=5 would score them all") == 1


def test_submitted_folds_are_tasks_of_an_array_after_one_read_of_the_notes(small, tmp_path):
    settings = small | {"split.folds": 3, "out": tmp_path / "run", "cache": tmp_path / "cache"}
    scripts = chartfuse.submit("train", "neiss-hybrid", settings, dry_run=True).scripts
    assert [script.path.stem for script in scripts] == ["featurize", "read", "train", "conclude", "everyone", "pool"]
    assert [script.options.get("array") for script in scripts] == [None, None, "1,2,3", "1,2,3", None, None]


def test_the_tasks_of_an_array_may_end_in_any_order_and_only_the_rest_are_submitted_again(run, tmp_path, monkeypatch):
    recipe = load_recipe(run / "config.yaml", [BRIEFEST, {"out": tmp_path}])

    def work(task):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        run_part(recipe, "fold-network")
        run_part(recipe, "fold-conclusion")

    work(2)
    for part in ("network", "conclusion"):
        with pytest.raises(InputError, match="fold-1 has not been trained"):
            run_part(recipe, part)
    assert chartfuse.submit("train", recipe, dry_run=True).scripts[0].options["array"] == "1"
    work(1)
    run_part(recipe, "network")
    run_part(recipe, "conclusion")
    assert predictions_of(tmp_path)["id"].equals(predictions_of(run)["id"])
