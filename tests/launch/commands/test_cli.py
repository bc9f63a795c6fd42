import json
import os
import shlex
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
import typer

import chartfuse
from chartfuse.data.base.console import progress
from chartfuse.launch.cli import app
from support.runs import as_words, command


def test_the_commands_lead_from_raw_files_to_predictions(cli, small, tmp_path):
    settings = [*as_words(small), "store=store", "report.enabled=true"]
    adapting = [word for word in settings if not word.startswith("model.")]
    (tmp_path / "plan.yaml").write_text("recipe: neiss-paper\ngrid: {seed: [0, 1]}")
    for words, printed in [
        (("synth", "neiss", "--size", 400, "--out", "raw"), "400 generated cases"),
        (("synth", "neiss", "--size", 50, "--seed", 1, "--out", "new"), "50 generated cases"),
        (("prepare", "neiss", "raw", "--out", "store"), "no diagnosis marker"),
        (("recipes",), "neiss-paper"),
        (("recipes", "neiss-paper"), "cap_splits: all"),
        (("inspect", "neiss-paper", *settings), "57 fracture"),
        (("inspect", "neiss-paper", *settings, "--record", 220000001), "chunks"),
        (("featurize", "neiss-paper", *settings), "store.cache"),
        (("train", "neiss-paper", *settings, "out=run"), "macro_f1"),
        (("predict", "run", "new", "--out", "p.csv"), "50 predictions"),
        (("evaluate", "run", "new", "--out", "external"), "On the same inputs"),
        (("explain", "run", 220000001, "--out", "case.html"), "holds a patient's notes"),
        (("sweep", "plan.yaml", *settings, "report.enabled=false", "out=sweep"), "best.yaml"),
        (("submit", "--dry-run", "train", "neiss-paper", *settings, "out=queued"), "#SBATCH --nodes=1"),
        (("glossary", "adapt-notes", *adapting, "--out", "terms.txt"), "fewer"),
        (("adapt", "adapt-notes", *adapting, "text.glossary=terms.txt", "out=adapted"), "as sensitive as"),
        (("merge", "adapted", "--out", "merged"), "merged LM"),
    ]:
        code, out, err = cli(*words)
        assert code == 0, err
        assert printed in out
    assert pl.read_csv("p.csv").columns[:4] == ["id", "at", "prediction", "p_48"]
    assert json.loads(cli("inspect", "neiss-paper", *settings, "--json")[1])["stays"] == 400


def test_a_column_is_mapped_wherever_raw_files_are_read(cli, neiss_run, neiss_cases, tmp_path):
    neiss_cases[:30].write_csv(tmp_path / "usual.csv")
    neiss_cases[:30].rename({"Narrative_1": "what happened"}).write_csv(tmp_path / "own.csv")
    mapped = ("--map", "narrative=what happened")
    assert "--map narrative=HEADER" in cli("predict", neiss_run, "own.csv", "--out", "p.csv")[2]
    assert cli("prepare", "neiss", "own.csv", *mapped, "--out", "store")[0] == 0
    for name, words in (("usual", ["usual.csv"]), ("own", ["own.csv", *mapped]), ("stored", ["store"])):
        assert cli("predict", neiss_run, *words, "--out", f"p-{name}.csv")[0] == 0
        assert pl.read_csv(f"p-{name}.csv").equals(pl.read_csv("p-usual.csv"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("prepare neiss absent.csv --out store", "absent.csv does not exist"),
        ("prepare nies . --out store", "Did you mean neiss"),
        ("prepare neiss {store} --map narrative --out store", "write NAME=HEADER"),
        ("predict {run} {store} --map id=case --out p.csv", "--map is for raw files"),
        ("train neiss-hybird", "Did you mean neiss-hybrid"),
        ("train neiss-hybrid out=run", "Set store="),
        ("train neiss-hybrid out=run store={lm}", "is not a store"),
        ("train neiss-hybrid out={store}/run store={store}", "inside the store"),
        ("train neiss-hybrid out=run store={store} text.model=./absent", "text.model=./absent is not a folder"),
        ("train neiss-hybrid out=run store={store} text.model={lm} text.layers=9", "this LM has 2 layers"),
        ("train neiss-hybrid out=run store={store} text.model={lm} text.fields=agee", "Did you mean age"),
        ("train neiss-hybrid out=run store={store} train.zero_stage=2", "needs DeepSpeed"),
        ("inspect neiss-hybrid store={store} text.model={lm} --record 1", "is no record 1"),
        ("prepare emr {store}/manifest.json --out store", "chartfuse draft emr"),
        ("train neiss-hybrid out=run store={store} text.model={lm} split.file={lm}", "is a folder, where a file"),
        ("predict {store} {store} --out p.csv", "holds no model"),
        ("predict {run} {store} --out p.txt", "must end in .csv or .parquet"),
    ],
)
def test_a_mistake_ends_in_one_message(cli, neiss_store, neiss_run, lm, tmp_path, words, message):
    code, _, err = cli(*words.format(store=neiss_store, lm=lm("llama"), run=neiss_run).split())
    assert code == 1
    assert message in err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_each_commands_help_has_an_example_that_parses(cli, name):
    own = typer.main.get_command(app).commands[name]
    assert f"Example: chartfuse {name}" in cli(name, "--help")[1]
    assert own.make_context(name, shlex.split(own.epilog.partition(" > ")[0])[3:]).params


@pytest.mark.parametrize("words", [["--help"], ["train", "neiss-hybrid", "train.epoch=1"]])
def test_help_and_settings_errors_load_nothing_heavy(words):
    done = command(sys.executable, "-X", "importtime", "-m", "chartfuse", *words)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "polars", "numpy", "transformers"}
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_an_lms_libraries_are_imported_only_with_an_lm():
    modules = "chartfuse.launch.training.train, chartfuse.launch.inference.predictor"
    imported = command(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout.split()
    assert "torch" in imported
    assert not {"transformers", "peft", "torch._dynamo", "lightgbm", "sklearn"} & set(imported)


@pytest.mark.slow
def test_with_no_network_a_local_lm_works_quietly_and_a_hub_name_gets_the_remedy(small, tmp_path):
    words = "env", "HF_HUB_OFFLINE=1", f"HF_HOME={tmp_path}/hub", "chartfuse", "train", "neiss-hybrid"
    local = command(*words, *as_words(small), "report.enabled=true", f"out={tmp_path}/run")
    assert (local.returncode, "warn" in local.stderr.lower()) == (0, False), local.stderr
    (line,) = command(*words, f"store={small['store']}", f"out={tmp_path}/other").stderr.splitlines()
    assert all(remedy in line for remedy in ("hf auth login", "give its folder"))


def test_a_bar_within_another_is_a_plain_line_in_a_log(capsys):
    with progress("training", 2, "step"), progress("scoring", 2, " batches") as inner:
        inner.refresh()
    assert [line[:8] for line in capsys.readouterr().err.splitlines()] == ["scoring:"]


@pytest.mark.slow
def test_the_demo_learns_with_a_pretrained_lm(tmp_path):
    out = Path(os.environ.get("CHARTFUSE_TEST_DEMO", tmp_path))  # CI has trained it already, on the newest Python
    done = command("chartfuse", "demo", "--out", out)
    assert done.returncode == 0, done.stderr
    assert str(out / "run") in done.stdout
    assert json.loads((out / "run" / "metrics.json").read_text())["test"]["auroc"] > 0.8


def test_a_gpu_that_runs_out_of_memory_is_told_with_its_remedy(cli, monkeypatch):
    def allocate(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(chartfuse, "demo", allocate)
    with pytest.raises(torch.OutOfMemoryError, match=r"train\.token_budget"):
        cli("demo")
