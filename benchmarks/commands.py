"""Every command and its Python function, on generated data of one size and of ten times that."""

import gzip
import json
import shutil
import time
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl
from timing import measured, seconds

import chartfuse
from chartfuse.data.synth.notes import ENGLISH, NoteWriter
from chartfuse.launch.commands.display import show_table


def commands(options, folder: Path) -> None:
    """The time of each command and function, for --size stays and for --growth times as many."""
    sizes = sorted({options.size, options.growth * options.size})
    found = [_commands(options, folder / str(size), size) for size in sizes]
    header = [f"{way}, {size:,}" for size in sizes for way in ("command", "Python")]
    show_table(["seconds", *header], ([name, *(x for each in found for x in each[name])] for name in found[0]))


def one_row(options, folder: Path) -> None:
    """A loaded model's time for one dict with a generated note of 500 words, beside the LM's share of that time."""
    writer = NoteWriter(ENGLISH, copied=0, words=20, seed=0)
    rows = [{"age": 30 + n % 50, "note": writer.admission(n % 3 == 0), "ill": n % 3 == 0} for n in range(200)]
    model = chartfuse.fit(rows, *options.settings, "train.max_steps=2", label="ill", out=folder / "run")
    long_writer = NoteWriter(ENGLISH, copied=0, words=3000, seed=1)
    row = {"age": 70, "note": " ".join(long_writer.admission(True).split(" ")[:500])}
    model.predict(row)

    moments: list[float] = []
    model._model.lm.register_forward_pre_hook(lambda *_: moments.append(-time.perf_counter()))
    model._model.lm.register_forward_hook(lambda *_: moments.append(time.perf_counter()))
    whole = sum(seconds(lambda: model.predict(row)) for _ in range(options.steps))
    in_lm = sum(moments)
    show_table(
        ["ms a row", "ms in the LM", "ratio"],
        [[1000 * whole / options.steps, 1000 * in_lm / options.steps, whole / in_lm]],
    )


def prepare(options, folder: Path) -> None:
    """`prepare` for --size NEISS cases as TSV and Excel, and for MIMIC-III with 8 and 80 times as many chart rows."""
    if options.paths:  # real cases, repeated under new numbers
        cases = pl.read_csv(options.paths[0], infer_schema=False).sample(options.size, with_replacement=True, seed=0)
        cases = cases.with_columns(pl.int_range(pl.len()).alias(cases.columns[0]) + 140_000_000)
    else:
        raw = chartfuse.synth("neiss", options.size, folder / "neiss")
        cases = pl.read_csv(raw / "neiss2022.tsv", separator="\t", infer_schema=False)
    cases.write_csv(folder / "year.tsv", separator="\t")
    cases.write_excel(folder / "year.xlsx")
    rows = [
        [
            name,
            options.size,
            *measured("chartfuse", "prepare", "neiss", folder / name, "--out", folder / f"{name}-store"),
        ]
        for name in ("year.tsv", "year.xlsx")
    ]
    for times in (1, 10):
        raw = chartfuse.synth("mimic3", max(options.size * times // 100, 10), folder / f"mimic-{times}", note_words=20)
        with gzip.open(raw / "CHARTEVENTS.csv.gz") as file:
            count = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b"")) - 1
        rows.append(
            ["MIMIC-III", count, *measured("chartfuse", "prepare", "mimic3", raw, "--out", folder / f"store-{times}")]
        )
        shutil.rmtree(raw)
    show_table(["input", "rows", "seconds", "peak GB", "rows/s"], ([*row, round(row[1] / row[2])] for row in rows))


def _commands(options, folder: Path, size: int) -> dict[str, list]:
    raw = chartfuse.synth("mimic3", size, folder / "raw", note_words=20)
    found: dict[str, list] = {}
    for way in ("command", "Python"):
        own = folder / way
        store, run = own / "store", own / "run"
        settings = [*options.settings, f"store={store}", "train.epochs=1"]
        sweep = folder / "sweep.yaml"
        sweep.write_text("recipe: mimic3-mortality\ngrid: {seed: [0, 1]}")
        steps = {
            "prepare": (["mimic3", raw], store),
            "inspect": (["mimic3-mortality", *settings], None),
            "featurize": (["mimic3-mortality", *settings], None),
            "train": (["mimic3-mortality", *settings, f"out={run}"], None),
            "predict": ([run, raw], own / "predictions.csv"),
            "evaluate": ([run, raw], own / "external"),
            "explain": ([run, "100001"], own / "stay.html"),
            "adapt": (["adapt-notes", *settings, f"out={own / 'adapted'}"], None),
            "sweep": ([sweep, *settings, "report.enabled=false", f"out={own / 'sweep'}"], None),
        }
        for name, (words, out) in steps.items():
            began = time.time()
            if way == "command":
                spent, _ = measured("chartfuse", name, *words, *(["--out", out] if out else []))
            else:
                with redirect_stderr(StringIO()):
                    spent = seconds(lambda: getattr(chartfuse, name)(*words, *([out] if out else [])))  # noqa: B023
            found.setdefault(name, []).append(spent)
            if name == "train":
                lines = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
                first = (run / "config.yaml").stat().st_mtime - began + lines[0]["seconds"]
                found.setdefault("train, to the end of step 1", []).append(first)
                found.setdefault("train, share waiting for data", []).append(
                    np.mean([one["waiting_for_data"] for one in lines])
                )
    return found
