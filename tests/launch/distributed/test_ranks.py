"""Several real ranks that take the CUDA branch: their results, their memory, their advice and their errors."""

import json
import re

import numpy as np
import pytest

import chartfuse
from support.cuda_branch import NAME, ON_RANKS
from support.manual import ROOT
from support.runs import as_words, command, launch, launcher, train_on_ranks, weight_gap

pytestmark = pytest.mark.slow

UNCOMPILED = {"train.compile": False}


@pytest.mark.long
def test_four_ranks_match_one_process_and_each_writes_its_own_vectors(stays, tmp_path):
    usual = stays | UNCOMPILED | {"train.max_steps": 3, "train.batch_size": 2, "model.members": 1}
    frozen = usual | {"lora.rank": 0, "text.pooling": "mean", "train.token_budget": 2048, "split.test": 0}
    frozen["train.batch_size"] = 128  # with one epoch or less, nothing is kept
    cases = {"ddp": (usual, 0), "zero-2": (usual, 2), "zero-3": (usual, 3), "frozen": (frozen, 2)}
    launched = [
        ("mimic3-mortality", settings | {"train.zero_stage": stage, "out": tmp_path / name, "cache": tmp_path / "four"})
        for name, (settings, stage) in cases.items()
    ]
    printed = train_on_ranks(launched, tmp_path, ranks=4, environment=ON_RANKS).stderr
    assert printed.count("Training with 4 ranks") == 4
    assert re.search(r"A batch of 2 uses 4 ranks like \d\.\d.*train\.batch_size=\d+", printed)
    assert re.search(r"ZeRO-2 saves each rank at most .* with 80 GB free.*train\.zero_stage=0", printed)
    for name, settings in {"one": usual, "one-frozen": frozen}.items():
        chartfuse.train("mimic3-mortality", settings, out=tmp_path / name)
    gaps = [weight_gap(tmp_path / name, tmp_path / ("one-frozen" if name == "frozen" else "one")) for name in cases]
    assert max(gaps) < 1e-5
    shares = [np.load(path) for path in tmp_path.glob("four/*-vectors-*/*/rows.npy")]
    assert len(shares) == 4
    assert len(set(np.concatenate(shares))) == sum(map(len, shares))


@pytest.mark.long
def test_the_check_runs_under_the_launcher(small, tmp_path):
    settings = small | UNCOMPILED | {"train.precision": "bf16", "train.zero_stage": 3, "out": tmp_path / "run"}
    words = "--use_deepspeed", "-m", "chartfuse", "check", "neiss-hybrid", *as_words(settings)
    done = command(*launcher(), *words, environment=ON_RANKS)
    expected = f"2 x {NAME}", "ZeRO-3", "fused variable-length attention", "Wasteful", "The check passed."
    assert [words for words in expected if words not in done.stdout] == [], done.stderr[-3000:]
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_no_trial_of_a_zero_sweep_keeps_its_lm(small, tmp_path):
    (plan := tmp_path / "plan.yaml").write_text(
        "recipe: neiss-hybrid\ngrid: {train.zero_stage: [2, 3], text.layers: [1, 2], lora.targets: [q_proj, absent]}"
    )
    settings = as_words(small | {"train.max_steps": 1, "out": tmp_path / "sweep"})
    done = launch("--use_deepspeed", ROOT / "tests" / "support" / "sweep_memory.py", plan, *settings)
    alive = [json.loads(line)[0] for line in re.findall(r"TRIAL (\[.*?\])", done.stdout)]
    assert alive == [0] * 16, done.stderr[-3000:]


def test_an_error_on_the_second_rank_is_printed_and_a_shared_one_only_once(small, tmp_path):
    (script := tmp_path / "second_rank_fails.py").write_text(
        "import os\n"
        "from chartfuse.launch import cli\n"
        "from chartfuse.launch.distributed.engine import Engine\n"
        "if os.environ['RANK'] == '1':\n"
        "    Engine.step = lambda *_: open('/no/such/shard')\n"
        "cli.main()\n"
    )
    alone = launch("--multi_gpu", script, "train", "neiss-hybrid", *as_words(small), f"out={tmp_path}/run")
    assert "Error: [Errno 2] No such file or directory: '/no/such/shard' (rank 1)" in alone.stderr
    shared = launch("--multi_gpu", "-m", "chartfuse", "train", "neiss-hybird")
    assert shared.stderr.count("Did you mean neiss-hybrid") == 1
