"""The tutorials' commands, in their order, on generated files under the names that they use, with a tiny LM."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import chartfuse
from chartfuse.data.prepare import READERS
from chartfuse.data.store import Store
from chartfuse.fusion.model import FUSIONS
from support.exports import as_meds, write_meds
from support.manual import code_block, commands
from support.visits import visits

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(cli, lm):
    def run(page):
        assert commands(page)
        for words in commands(page):
            words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
            small = [f"text.model={lm('llama')}", "train.max_steps=2", "train.batch_size=4"]
            if words[0] in ("fit", "train", "adapt", "inspect", "glossary", "submit"):
                words += small
            if words[0] == "submit":  # tests/launch/cluster queues such jobs on a real SLURM
                words.insert(1, "--dry-run")
            code, out, err = cli(*words)
            assert code == 0, (words, err)
            assert "could not be made" not in err
            if target:
                Path(target).write_text(out)

    return run


def test_the_tutorial(follow, capsys):
    follow("tutorial.md")
    pages = "runs/admission/report.html", "compared/triage/report.html", "visit.html", "compared/notes/report.html"
    assert all(Path(page).is_file() for page in (*pages, "stay.html"))
    assert pl.read_csv("predictions.csv").height == 5
    exec(code_block("tutorial.md", "chartfuse.load"), {})
    assert "probability" in capsys.readouterr().out


def test_neiss(follow):
    for seed, (year, size) in enumerate({2022: 300, 2023: 200, 2024: 50}.items()):
        raw = chartfuse.synth("neiss", size, f"raw-{year}", seed=seed)
        pl.read_csv(raw / "neiss2022.tsv", separator="\t").write_excel(f"neiss{year}.xlsx")
    follow("neiss.md")
    assert pl.read_csv("predictions.csv").height == 50


def test_mimic_and_meds(follow, stays, stays_raw):
    shutil.copytree(stays_raw, "physionet.org/files/mimiciii/1.4")
    mimic4 = chartfuse.synth("mimic4", 100, "physionet.org/files/mimiciv/3.1", seed=1, note_words=10)
    Path("physionet.org/files/mimic-iv-note/2.2").mkdir(parents=True)
    shutil.move(mimic4 / "note", "physionet.org/files/mimic-iv-note/2.2")
    write_meds(Path("my-meds"), as_meds(store := Store(stays["store"])))
    Path("my-labels").mkdir()
    store.stays.select(
        subject_id=pl.col("id").cast(pl.Int64),
        prediction_time=pl.col("admitted") + timedelta(hours=12),
        boolean_value="died",
    ).write_parquet("my-labels/0.parquet")
    follow("mimic.md")
    follow("meds.md")
    assert pl.read_parquet("predictions.parquet")["predicted_boolean_probability"].count() == 300


def test_an_export_its_report_and_adaptation(follow):
    for seed, (name, size) in enumerate({"export": 300, "other-hospital": 120}.items()):
        chartfuse.synth("emr", size, name, seed=seed, note_words=10)
    Path("export/mapping.yaml").unlink()
    Path("notes").mkdir()
    Path("notes/one.txt").write_text("Seen today.")
    Path("notes.csv").write_text("mrn,note\n1,Seen today.\n")
    for page in ("emr.md", "report.md", "comparing.md", "explanations.md", "adaptation.md"):
        follow(page)
    assert all(map(Path.is_file, map(Path, ("runs/emr-elsewhere/report.html", "stay.html", "terms.txt"))))


def test_one_table(follow):
    visits().write_csv("visits.csv")
    visits(30, seed=1).write_csv("new.csv")
    follow("table.md")
    assert pl.read_csv("predictions.csv").height == 30


def test_a_corpus_and_a_fusion_can_be_added_as_the_manual_says(monkeypatch, tmp_path):
    added = {}
    for holding in ("def read_visits", "class Mean"):
        exec(code_block("extending.md", holding), added)
    monkeypatch.setitem(READERS, "visits", added["read_visits"])
    monkeypatch.setitem(FUSIONS, "dnn", added["Mean"])
    rows = [f"{n},2024-01-31,{20 + n % 60},{int(n % 60 > 30)}" for n in range(200)]
    (tmp_path / "visits.csv").write_text("\n".join(["visit,admitted,age,died", *rows, ",2024-01-31,50,0"]))
    assert chartfuse.prepare("visits", tmp_path / "visits.csv", tmp_path / "store").dropped == {
        "rows without a visit": 1
    }
    scores = chartfuse.train("emr-study", "model.fusion=dnn", store=tmp_path / "store", out=tmp_path / "run")
    assert scores["test"]["auroc"] > 0.95
