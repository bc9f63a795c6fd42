"""What chartfuse writes opens in every later release, is refused if it is not whole, and runs no one's code."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import chartfuse
from chartfuse import InputError
from chartfuse.data.text.lm_files import lm_fingerprint
from support.runs import probabilities, start, wait_until

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def old(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


def predict(old):
    return chartfuse.load(old / "run" / "model", lm=old / "lm").predict(old / "store")


def train_on(old):
    moved = {"store": old / "store", "text": {"model": old / "lm", "adapter": old / "adapted"}}
    return chartfuse.train(old / "run" / "config.yaml", moved, "train.max_steps=3", out=old / "run")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_old_store_and_model_give_the_same_predictions(old):
    expected, found = pl.read_csv(old / "predictions.csv", schema_overrides={"id": pl.String}), predict(old)
    assert found.select("id", "at", "prediction").rows() == expected.select("id", "at", "prediction").rows()
    assert np.abs(probabilities(found) - probabilities(expected)).max() < 1e-5 < expected["probability"].std()


@pytest.mark.parametrize("raw", sorted(Path(__file__).parent.glob("v*/raw")), ids=lambda raw: raw.parent.name)
def test_an_old_model_gives_the_same_predictions_on_its_raw_files(raw):
    found = chartfuse.load(raw.parent / "run" / "model", lm=raw.parent / "lm").predict(raw)
    assert np.abs(probabilities(found) - probabilities(pl.read_csv(raw.parent / "predictions.csv"))).max() < 1e-5


def test_an_old_checkpoint_resumes_and_an_old_adapter_merges(old, capsys):
    assert train_on(old)["training"]["steps"] == 3
    assert "Resuming from step 2" in capsys.readouterr().err
    assert (chartfuse.merge(old / "adapted", old / "merged", lm=old / "lm") / "model.safetensors").is_file()


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("store/manifest.json", predict),
        ("run/model/model.json", predict),
        ("run/checkpoints/*/progress.json", train_on),
        ("adapted/adapter/chartfuse.json", train_on),
    ],
)
def test_a_newer_format_is_refused_by_name(old, pattern, use):
    edit_json(path := next(old.glob(pattern)), format=99)
    with pytest.raises(InputError, match=f"{path.parent} has format 99.*Upgrade chartfuse"):
        use(old)


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-9], lambda data: data[:-9] + b"x" * 9, None], ids=["cut", "changed", "lost"]
)
def test_any_damaged_or_missing_file_of_a_store_or_model_is_named(old, harm):
    files = [path for path in (*old.glob("store/*"), *old.glob("run/model/*")) if path.suffix != ".md"]
    for path, whole in [(path, path.read_bytes()) for path in files if path.stat().st_size]:
        path.write_bytes(harm(whole)) if harm else path.unlink()
        with pytest.raises(InputError, match=path.name):
            predict(old)
        path.write_bytes(whole)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_sent_model_cannot_have_its_lms_pickle_or_code_run(old):
    lm, info, sprung = old / "lm", old / "run" / "model" / "model.json", old / "sprung"
    content = json.loads(info.read_text())
    content["recipe"]["text"]["trust_remote_code"] = True
    edit_json(info, recipe=content["recipe"], base=content["base"] | {"name": str(lm)})
    (lm / "own.py").write_text(f"import os\nos.mkdir({str(sprung)!r})")
    auto = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_json(lm / "config.json", auto_map=auto, attn_implementation="kernels that do not exist")
    assert chartfuse.predict(old / "run", old / "store").height == 50

    torch.save(load_file(lm / "model.safetensors") | {"trap": Trap(sprung)}, lm / "pytorch_model.bin")
    (lm / "model.safetensors").unlink()
    edit_json(info, base=content["base"] | {"name": str(lm), "fingerprint": lm_fingerprint(lm)})
    with pytest.raises(InputError, match="weights are a pickle"):
        chartfuse.predict(old / "run", old / "store")
    assert not sprung.exists()


def test_a_full_disk_leaves_the_earlier_store_and_predictions(stays_raw, neiss_store, neiss_run, tmp_path):
    store, table = shutil.copytree(neiss_store, tmp_path / "store"), tmp_path / "p.csv"
    table.write_text("earlier")
    before, usual, model = contents(store), resource.getrlimit(resource.RLIMIT_FSIZE), chartfuse.load(neiss_run)
    size = len(model.predict(store).write_csv())
    try:
        for most in (1000, size - 1):  # the features fail first, and then the table itself
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, usual[1]))
            with pytest.raises(OSError, match="File too large"):
                chartfuse.prepare("mimic3", stays_raw, store, overwrite=True)
            with pytest.raises(OSError, match="File too large"):
                model.predict(store, table, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (contents(store), table.read_text(), sorted(tmp_path.iterdir())) == (before, "earlier", [table, store])


@pytest.mark.slow
def test_kill_9_leaves_the_earlier_store_and_predictions(neiss_store, stays_raw, stays_run, tmp_path):
    store, table = shutil.copytree(neiss_store, tmp_path / "store"), tmp_path / "p.csv"
    table.write_text("earlier")
    for words, written in (
        (("prepare", "mimic3", stays_raw, "--out", store), ".store.*/new/*.arrow"),
        (("predict", stays_run, stays_raw, "--out", table), ".p.csv.*/arrays.json"),
    ):
        job = start("chartfuse", *words, "--overwrite")
        wait_until(lambda written=written: any(tmp_path.glob(written)), pause=0.005)
        job.kill()
        job.communicate()
        assert job.returncode == -signal.SIGKILL
    assert (contents(store), table.read_text()) == (contents(neiss_store), "earlier")
    assert not any(path.stat().st_mode & 0o007 for path in tmp_path.glob(".*.partial"))


def test_no_output_is_open_to_other_users_whatever_the_umask(small, neiss_raw, tmp_path):
    usual, store, run = os.umask(0), tmp_path / "store", tmp_path / "run"
    try:
        run.mkdir()
        chartfuse.prepare("neiss", neiss_raw, store)
        chartfuse.train("neiss-hybrid", small, "report.enabled=true", store=store, out=run)
        model = chartfuse.load(run)
        model.predict(neiss_raw, tmp_path / "p.csv")
        model.evaluate(neiss_raw, tmp_path / "external")
        model.explain("220000001", tmp_path / "case.html")
    finally:
        os.umask(usual)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_mode & 0o007] == []
