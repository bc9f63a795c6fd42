"""How whole runs scale: with the notes, with ranks, with a frozen LM, and in each rank's memory under ZeRO-3."""

import json
import socket
import sys
from pathlib import Path

import numpy as np
from timing import measured

import chartfuse
from chartfuse.launch.commands.display import show_table

RANK = """
import json, os, sys, psutil, chartfuse
from chartfuse.launch.distributed import zero
from chartfuse.launch.training.prediction import Prediction
idle = psutil.Process().memory_info().rss
def initialise(self, resumed):
    self.loaded = self._engine.peak_memory()
def finish(self, best, lm_changed, run, stop):
    peaks = self._engine.ranks.gather([idle, self.loaded, self._engine.peak_memory()])
    return {"peaks": peaks}
Prediction.conclude = staticmethod(lambda inputs, run: {})
Prediction.initialise, Prediction.finish = initialise, finish
chartfuse.train(*sys.argv[1:])
"""


def long_stays(options, folder: Path) -> None:
    """Peak memory and time per token for stays with some notes, and with ten times as much."""
    rows = []
    for words in (options.note_words, 10 * options.note_words):
        store = _stays(folder / str(words), 40, words)
        lines = _log(options, store, "mimic3-mortality", "train.batch_size=2", "split.test=0", "split.validation=0.05")
        speed = np.median([line["tokens_per_second"] for line in lines[1:] if "tokens_per_second" in line])
        rows.append([words, lines[-1]["peak_memory_gb"], round(speed)])
    show_table(["words in a note", "peak GB", "tokens/s"], rows)


def frozen(options, folder: Path) -> None:
    """An epoch with a frozen LM: the first, which reads the notes, and a later one."""
    store = _stays(folder, 100, options.note_words)
    settings = "mimic3-mortality", "lora.rank=0", "train.max_steps=null", "train.epochs=3", "split.test=0"
    first, again = (_timed_log(options, store, f"seed={seed}", *settings) for seed in (0, 1))
    epoch = (again[1][-1]["seconds"] - again[1][0]["seconds"]) / (len(again[1]) - 1) * len(again[1]) / 3
    show_table(["epoch", "seconds"], [["first", first[0] - again[0] + epoch], ["later", epoch]])


def ranks(options, folder: Path) -> None:
    """Two ranks of one thread each, against one such rank, on NEISS files or generated cases."""
    chartfuse.prepare(
        "neiss", options.paths or chartfuse.synth("neiss", 3000, folder / "raw"), store := folder / "store"
    )
    spent = {}
    options.settings.insert(0, "train.batch_size=64")
    for count, stage in ((1, 0), (2, 0), (2, 2)):
        settings = (
            "neiss-hybrid",
            f"train.zero_stage={stage}",
            "split.test=0",
            "split.validation=0.003",
        )
        lines = _log(options, store, *settings, ranks=count)
        spent[f"{count} ranks, stage {stage}"] = (lines[-1]["seconds"] - lines[1]["seconds"]) / (len(lines) - 2)
    show_table(
        ["layout", "seconds a step", "speed-up"], [[n, s, next(iter(spent.values())) / s] for n, s in spent.items()]
    )


def zero3(options, folder: Path) -> None:
    """Each rank's peak memory, loading included, with the LM whole and partitioned."""
    chartfuse.prepare("neiss", chartfuse.synth("neiss", 400, folder / "raw"), store := folder / "store")
    (script := folder / "rank.py").write_text(RANK)
    rows = []
    for stage in (2, 3):
        own = f"store={store}", f"out={folder}/{stage}", f"train.zero_stage={stage}", "train.precision=bf16"
        small = "train.max_steps=3", "train.batch_size=2", "text.chunk_tokens=64", "split.validation=0.03"
        measured(*_launcher(2), script, "neiss-hybrid", *options.settings, *own, *small)
        peaks = json.loads((folder / str(stage) / "metrics.json").read_text())["peaks"]
        rows += [[f"ZeRO-{stage}, rank {rank}", *(size / 1e9 for size in sizes)] for rank, sizes in enumerate(peaks)]
    show_table(["GB", "libraries alone", "peak once loaded", "peak in training"], rows)


def _stays(folder: Path, size: int, note_words: int) -> Path:
    chartfuse.prepare(
        "mimic3", chartfuse.synth("mimic3", size, folder / "raw", note_words=note_words), folder / "store"
    )
    return folder / "store"


def _launcher(count: int) -> tuple[object, ...]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return "accelerate", "launch", "--use_deepspeed", "--num_processes", count, "--main_process_port", port


def _log(options, store: Path, *settings: str, ranks: int | None = None) -> list[dict]:
    return _timed_log(options, store, "seed=0", *settings, ranks=ranks)[1]


def _timed_log(options, store: Path, seed: str, recipe: str, *settings: str, ranks: int | None = None):
    out = store.with_name(f"run-{len(list(store.parent.iterdir()))}")
    words = (
        recipe,
        f"train.max_steps={options.steps + 2}",
        "report.enabled=false",
        *options.settings,
        *settings,
        seed,
        f"store={store}",
        f"out={out}",
    )
    chartfuse.featurize(*words)
    if ranks:
        spent, _ = measured(*_launcher(ranks), "-m", "chartfuse", "train", *words, OMP_NUM_THREADS="1")
    else:
        spent, _ = measured(Path(sys.executable).name, "-m", "chartfuse", "train", *words)
    return spent, [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
