"""The pages, read as files and opened in a real browser."""

import json
import os
import re
import shutil
import subprocess
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.launch.report.groups import masks
from chartfuse.launch.scoring.calibration import fit_lines
from support.manual import card_prediction
from support.runs import probabilities, weight_gap

MARKER, SCRIPT, FORMULA = "Zq7Marker", "<script>document.title='run'</script>", "=SUM(A1)"
STAY, MARKED = pl.col("住院号"), "100003"


def rewrite(path, **columns):
    pl.read_csv(path).with_columns(**columns).write_csv(
        path, compression="gzip" if path.suffix == ".gz" else "uncompressed"
    )


@pytest.fixture(scope="module")
def settings(stays, tmp_path_factory):
    raw = chartfuse.synth("emr", 400, tmp_path_factory.mktemp("report") / "raw", note_words=10)
    marked = pl.when(int(MARKED) == STAY)
    rewrite(
        raw / "stays.csv", 性别=marked.then(pl.lit(MARKER)).when(STAY % 4 == 0).then(pl.lit(SCRIPT)).otherwise("性别")
    )
    rewrite(raw / "notes.csv", 内容=marked.then(pl.lit(f"{MARKER} {SCRIPT} ") + pl.col("内容")).otherwise("内容"))
    rewrite(raw / "events.csv.gz", 项目=pl.col("项目").replace("钠", FORMULA))
    chartfuse.prepare("emr", raw, raw.parent / "store")
    own = {"store": raw.parent / "store", "report.enabled": True, "split.test": 0.3, "task.at": ["48h", "24h"]}
    return stays | own | {"text.layers": 1, "text.chunk_tokens": 128}


@pytest.fixture(scope="module")
def run(settings):
    chartfuse.train("emr-mortality", settings, out=(out := settings["store"].with_name("run")))
    return out


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def in_browser(page, folder):
    if not (browser := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CHARTFUSE_TEST_SYSTEM") else pytest.skip)("it needs chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--dump-dom", f"--print-to-pdf={folder}/page.pdf"]
    return subprocess.run(
        [browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    ).stdout


def test_the_model_and_its_network_are_each_compared_with_the_baseline(stays, stays_run, tmp_path):
    scores = chartfuse.train("mimic3-mortality", stays, "report.enabled=true", "model.blend=0.5", out=tmp_path)
    for name in ("auroc", "auprc"):
        alone = metrics(stays_run)["test"][name]
        assert scores["network"]["scores"][name] == pytest.approx(alone)
        for part, score in (("baseline", scores["test"][name]), ("network", alone)):
            compared = scores[part]["differences"][name]
            assert compared["difference"] == pytest.approx(score - scores["baseline"]["scores"][name])
            assert compared["interval"][0] <= compared["difference"] <= compared["interval"][1]


def test_the_report_has_its_parts_and_loads_nothing(run):
    page, scores = (run / "report.html").read_text(), metrics(run)
    assert "predicts death in hospital, from what was known 48h after admission" in page
    low, high = scores["intervals"]["test"]["auroc"]
    assert low < scores["test"]["auroc"] < high
    assert f"95%: {low:.3f} to {high:.3f}" in page
    assert scores["baseline"]["test"] > 0.6
    assert "These data are generated" in page
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page))
    figures = "flow", "roc", "precision-recall", "calibration", "decision-curve", "training-loss", "variables"
    tables = "characteristics", "missingness", "confusion", "classes", "by-time", "subgroups", "modalities", "audit"
    tables += ("baseline",)
    assert {*(f"{n}.svg" for n in figures), *(f"{n}.csv" for n in tables)} < {
        path.name for path in (run / "report").iterdir()
    }


def test_table_one_gives_the_first_measurement_in_its_own_units(run, settings):
    raw = settings["store"].with_name("raw")
    trained = pl.read_parquet(run / "split.parquet").filter(split="train")["id"].cast(int)
    stays = pl.read_csv(raw / "stays.csv", try_parse_dates=True).filter(STAY.is_in(trained.implode()))
    cutoff = pl.col("入院时间") + pl.duration(hours=48)
    events = pl.read_csv(raw / "events.csv.gz", try_parse_dates=True).join(stays, "住院号")
    known = events.filter(pl.col("时间") <= cutoff, pl.col("出院时间") > cutoff, 项目="收缩压")
    first = known.group_by(STAY).agg(pl.col("结果").sort_by("时间").first())["结果"]
    shown = dict(pl.read_csv(run / "report" / "table-1-train.csv")[:, :2].iter_rows())
    quartiles = [float(number) for number in re.findall(r"[\d.]+", shown["first 收缩压 (mmHg)"])]
    assert quartiles == pytest.approx(np.quantile(first, [0.5, 0.25, 0.75]), abs=0.06)
    assert shown["first 收缩压 (mmHg): missing"].startswith(f"{int(shown['samples']) - len(first)} (")


def test_the_flow_adds_up_and_small_groups_are_suppressed(run):
    excluded = pl.read_csv(run / "report" / "exclusions.csv").filter(step="cohort")["count"].sum()
    sizes = [int(size.replace(",", "")) for size in pl.read_csv(run / "report" / "characteristics.csv").row(0)[1:]]
    assert excluded + sum(sizes) == 2 * 400
    subgroups = pl.read_csv(run / "report" / "subgroups.csv")
    assert "< 11 patients" in subgroups["samples"]
    assert all(size in ("< 11 patients", "withheld") or int(size) >= 11 for size in subgroups["samples"])
    sexes = pl.read_csv(run / "report" / "characteristics.csv").filter(pl.first().str.starts_with("sex: "))
    for size, cells in zip(sizes, sexes[:, 1:], strict=True):
        assert size - cells.str.extract(r"^(\d+) \(").cast(int).sum() not in range(1, 11)


@pytest.mark.parametrize(
    ("sizes", "masked"),
    [
        ({"a": 50, "b": 20, "c": 0}, {}),
        ({"a": 50, "b": 20, "c": 3}, {"b": "withheld", "c": "< 11 patients"}),
        ({"a": 50, "b": 8, "c": 7}, {"b": "< 11 patients", "c": "< 11 patients"}),
        ({"a": 50, "b": 2, "c": 3}, {"a": "withheld", "b": "< 11 patients", "c": "< 11 patients"}),
        ({"a": 50, "b": 20, None: 3}, {"b": "withheld"}),
        ({"a": 4}, {"a": "< 11 patients"}),
    ],
)
def test_no_small_count_follows_from_the_total(sizes, masked):
    people = pl.DataFrame({"group": [name for name, size in sizes.items() for _ in range(size)]})
    assert masks(people.with_row_index("patient_id"), {name: pl.col("group") == name for name in "abc"}) == masked


def test_one_patients_text_is_in_no_shared_output(settings, tmp_path, capsys):
    chartfuse.train(
        "emr-mortality", settings, {"train.max_steps": 1, "cache": tmp_path / "cache"}, out=(run := tmp_path / "run")
    )
    files = [run / "log.jsonl", run / "report.html", run / "metrics.json", *run.glob("model/*"), *run.glob("report/*")]
    assert not any(MARKER.lower().encode() in path.read_bytes().lower() for path in files)
    assert MARKER.lower() not in "".join(capsys.readouterr()).lower()


def test_a_script_stays_text_in_the_card_whose_call_takes_chinese_names(run):
    card = (run / "model" / "README.md").read_text()
    assert r"\<script>document.title='run'\</script>" in card
    assert re.search(r"\| 收缩压 \| number over time \| mmHg \| \d", card)
    assert card_prediction(run)["at"].to_list() == ["48h", "24h"]


def test_a_formula_stays_text_in_the_tables(run):
    assert f"\n'{FORMULA}," in (run / "report" / "variables.csv").read_text()


@pytest.mark.slow
def test_pages_show_chinese_and_scripts_as_text_in_a_browser_and_print(run, tmp_path):
    chartfuse.explain(run, MARKED, tmp_path / "stay.html")
    for page, chinese in ((run / "report.html", "sex: 男"), (tmp_path / "stay.html", "评估")):
        shown = in_browser(page, tmp_path)
        assert chinese in shown
        assert "&lt;script&gt;document.title" in shown
        assert "<script" not in shown
        assert (tmp_path / "page.pdf").stat().st_size > 20_000
    assert "holds a patient's notes" in shown


def test_predict_applies_the_saved_calibration_and_threshold(run, settings):
    calibration = json.loads((run / "model" / "model.json").read_text())["calibration"]
    own, again = (
        pl.read_parquet(run / "predictions.parquet"),
        chartfuse.predict(run, settings["store"], embeddings=True),
    )
    again = own.select("id", "at").join(again, ["id", "at"], maintain_order="left")
    assert again["prediction"].equals((own["probability"] >= calibration["thresholds"][0]).cast(pl.Int8))
    validation = again.filter(split="validation")
    slope, intercept = calibration["slopes"][0], calibration["intercepts"][0]
    uncalibrated = (logit(validation.select("probability").to_numpy()) - intercept) / slope
    refitted = fit_lines(uncalibrated, validation.select("label").to_numpy(), np.array([True]), shrunk=True)
    assert intercept != 0
    assert [*refitted.slopes, *refitted.intercepts] == pytest.approx([slope, intercept], abs=1e-4)
    assert again.select("^embedding_.*$").n_unique() == again.height


def test_an_explanation_is_of_the_prediction_and_its_effects_are_those_of_edited_files(run, settings, tmp_path):
    model = chartfuse.load(run)
    whole = shutil.copytree(settings["store"].with_name("raw"), tmp_path / "whole")
    for name in ("stays.csv", "notes.csv", "events.csv.gz"):
        own = pl.read_csv(whole / name).filter(int(MARKED) == STAY)
        own.write_csv(whole / name, compression="gzip" if name.endswith(".gz") else "uncompressed")

    def risk(name=None, **columns):
        raw = shutil.copytree(whole, tmp_path / "edited", dirs_exist_ok=True)
        if name:
            rewrite(raw / name, **columns)
        return model.predict(raw).filter(at="24h")["probability"].item()

    def fall(name, **columns):
        return pytest.approx(found.value - risk(name, **columns), abs=1e-6)

    found = model.explain(MARKED, tmp_path / "stay.html", at="24h")
    assert found.value == pytest.approx(risk(), abs=1e-6)
    pulse = next(variable for variable in found.variables if variable.name == "心率")
    assert pulse.effect == fall("events.csv.gz", 结果=pl.when(项目="心率").then(pulse.median).otherwise("结果"))
    is_second = pl.int_range(pl.len()) == 1
    assert found.text.notes[1].effect == fall("notes.csv", 内容=pl.when(~is_second).then("内容"))
    passage = next(passage for passage in found.text.passages if passage.startswith("无"))
    without_passage = pl.col("内容").str.replace_all(passage, "", literal=True)
    assert found.text.passages[passage] == fall("notes.csv", 内容=without_passage)

    admitted = pl.read_csv(whole / "stays.csv", try_parse_dates=True)["入院时间"].item()
    measured = pl.read_csv(whole / "events.csv.gz", try_parse_dates=True).filter(项目="心率").sort("时间")
    known = measured.filter(pl.col("时间") <= admitted + timedelta(hours=24))["结果"]
    assert pulse.values == pytest.approx(known.to_list())
    assert f"<b>心率</b>, last {known[-1]:g} 次/分" in (tmp_path / "stay.html").read_text()

    attention = found.attention
    assert sum(attention.windows) == pytest.approx(1)
    assert sum(note.share for note in attention.notes if note.step is not None) == pytest.approx(1)
    assert all(sum(share for _, share in note.chunks) == pytest.approx(1) for note in attention.notes)
    with pytest.raises(InputError, match="has no prediction at 7h"):
        model.explain(MARKED, at="7h")


def test_evaluate_reports_what_is_new_missing_and_shifted(run, tmp_path):
    raw = chartfuse.synth("emr", 120, tmp_path / "raw", seed=1, note_words=10)
    rewrite(raw / "stays.csv", 科室=pl.col("科室").replace("心内科", "老年科"))
    rewrite(raw / "events.csv.gz", 结果=pl.when(项目="体温").then(pl.col("结果") * 1.8 + 32).otherwise("结果"))
    scores = chartfuse.evaluate(run, raw, tmp_path / "out")
    assert scores["shifts"]["missing_variables"] == [FORMULA]
    assert list(scores["shifts"]["shifted_variables"]) == ["体温"]
    assert [row[:2] for row in scores["shifts"]["unseen_categories"]] == [["unit", "老年科"]]
    assert scores["baseline"]["interval"]
    assert "老年科" in (tmp_path / "out" / "report.html").read_text()


def test_a_failing_report_costs_nothing_and_is_made_by_the_next_run(stays, stays_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("chartfuse.launch.report.figures.lines", None)
        assert "report_error" in chartfuse.train("mimic3-mortality", stays, "report.enabled=true", out=tmp_path)
    assert weight_gap(tmp_path, stays_run) == 0
    assert np.array_equal(
        *(probabilities(pl.read_parquet(run / "predictions.parquet")) for run in (tmp_path, stays_run))
    )
    assert "report_error" not in chartfuse.train("mimic3-mortality", stays, "report.enabled=true", out=tmp_path)
    assert "Too few events for any claim" in (tmp_path / "report.html").read_text()


def test_neiss_gets_survey_weighted_scores(small, tmp_path):
    scores = chartfuse.train("neiss-hybrid", small, "report.enabled=true", out=tmp_path)
    tested = (
        pl.read_parquet(tmp_path / "predictions.parquet").filter(split="test").join(Store(small["store"]).stays, "id")
    )
    expected = np.average(tested["label"] == tested["prediction"], weights=tested["weight"])
    assert scores["survey_weighted"]["test"]["top1"] == pytest.approx(expected)
