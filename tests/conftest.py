import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

import chartfuse
from chartfuse.launch.cli import main
from support import tiny
from support.runs import COMPARABLE
from support.stores import event, store_of

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("fuzz", deadline=None, database=None, derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("CHARTFUSE_TEST_EXAMPLES", "repeatable"))


def pytest_collection_modifyitems(items):
    """Files with many slow tests go first, so that both workers end together."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder. It gives the exit status and both streams."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["chartfuse", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CHARTFUSE_TEST_DATA"):
        pytest.skip("CHARTFUSE_TEST_DATA does not name the folder of real data")
    return Path(os.environ["CHARTFUSE_TEST_DATA"])


@pytest.fixture(scope="session")
def lm(tmp_path_factory):
    """The folder of a tiny LM, by its architecture."""
    return cache(lambda architecture: tiny.save_lm(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture(scope="session")
def neiss_raw(tmp_path_factory):
    return chartfuse.synth("neiss", 600, tmp_path_factory.mktemp("neiss") / "raw")


@pytest.fixture
def neiss_cases(neiss_raw):
    return pl.read_csv(neiss_raw / "neiss2022.tsv", separator="\t", infer_schema=False)


@pytest.fixture(scope="session")
def neiss_store(neiss_raw):
    chartfuse.prepare("neiss", neiss_raw, neiss_raw.parent / "store")
    return neiss_raw.parent / "store"


@pytest.fixture(scope="session")
def small(neiss_store, lm):
    """Settings for a training of a second or so, with dropout and clipping at work."""
    return {
        "store": neiss_store,
        "text.model": lm("llama"),
        "lora.rank": 4,
        "lora.share": 0.75,
        "model.width": 16,
        "model.blend": 0,
        "train.max_steps": 8,
        "train.lr": 0.01,
        "train.adapter_lr": 0.01,
        "train.clip": 0.3,
        "report.enabled": False,
        **COMPARABLE,
    }


@pytest.fixture(scope="session")
def neiss_run(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "run"
    chartfuse.train("neiss-hybrid", small, out=out)
    return out


@pytest.fixture(scope="session")
def stays_raw(tmp_path_factory):
    return chartfuse.synth("mimic3", 300, tmp_path_factory.mktemp("stays") / "raw", note_words=20)


@pytest.fixture(scope="session")
def stays(small, stays_raw):
    """Like `small`, for T-MAG on generated stays with all four modalities."""
    chartfuse.prepare("mimic3", stays_raw, stays_raw.parent / "store")
    return {
        **small,
        "store": stays_raw.parent / "store",
        "model.members": 2,
        "model.dropout": 0.3,
        "train.batch_size": 8,
    }


@pytest.fixture(scope="session")
def stays_run(stays, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "run"
    chartfuse.train("mimic3-mortality", stays, out=out)
    return out


@pytest.fixture(scope="session")
def histories(stays, tmp_path_factory):
    """Settings for stays that have only codes, or nothing."""

    def codes(stay):
        return [event(-stay * number, f"code {number}", None) for number in range(stay % 5)]

    store = store_of(tmp_path_factory.mktemp("histories"), events=codes)
    return stays | {"store": store.path, "train.batch_size": 3, "train.max_steps": 4, "split.test": 0.4}


@pytest.fixture(scope="session")
def adapting(stays, tmp_path_factory):
    """Settings for a brief adaptation to the generated stays' notes, with two added tokens."""
    (terms := tmp_path_factory.mktemp("glossary") / "terms.txt").write_text("Known lastname\nminutes past the hour\n")
    own = {key: value for key, value in stays.items() if not key.startswith("model.")}
    return own | {"text.glossary": terms, "text.chunk_tokens": 64}


@pytest.fixture(scope="session")
def adapter_run(adapting, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "run"
    chartfuse.adapt("adapt-notes", adapting, out=out)
    return out
