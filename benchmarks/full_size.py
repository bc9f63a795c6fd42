"""Time, memory and disk for large corpora, at --size and at --growth times as much."""

import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from timing import measured

import chartfuse
from chartfuse.launch.commands.display import show_table

HISTORY_EVENTS = 5000
PREDICTION_TIMES = 20
CASES_A_YEAR = 350_000

type Writer = Callable[[Path, int], tuple[list[Path], list[str]]]
"""Writes raw files of some size into a folder. It returns their paths, and the settings that they need."""


def large_stays(options, folder: Path) -> None:
    """Generated MIMIC-IV stays, from the raw files to a report."""

    def write(raw: Path, size: int) -> tuple[list[Path], list[str]]:
        return [chartfuse.synth("mimic4", size, raw, note_words=options.note_words)], []

    _compare_sizes(options, folder, "mimic4", "mimic4-mortality", write)


def large_histories(options, folder: Path) -> None:
    """Generated MEDS subjects, each with 5,000 events in ten years and 20 prediction times."""
    _compare_sizes(options, folder, "meds", "meds-history", _write_histories)


def large_neiss(options, folder: Path) -> None:
    """NEISS cases in yearly files: those of a real file under new numbers, or generated ones."""
    real, *code_tables = options.paths or [chartfuse.synth("neiss", 20_000, folder / "cases") / "neiss2022.tsv"]
    cases = pl.read_csv(real, separator="\t" if real.suffix == ".tsv" else ",", infer_schema=False)
    number, day = cases.columns[:2]

    def write(raw: Path, size: int) -> tuple[list[Path], list[str]]:
        raw.mkdir(parents=True)
        for year, first in enumerate(range(0, size, CASES_A_YEAR), 2000):
            drawn = cases.sample(min(CASES_A_YEAR, size - first), with_replacement=True, seed=year)
            numbers = pl.int_range(pl.len()) + 100_000_000 + first
            drawn = drawn.with_columns(numbers.alias(number), pl.lit(f"{year}-06-15").alias(day))
            drawn.write_csv(raw / f"neiss{year}.tsv", separator="\t")
        return [raw, *code_tables], []

    _compare_sizes(options, folder, "neiss", "neiss-hybrid", write)


def _write_histories(raw: Path, size: int) -> tuple[list[Path], list[str]]:
    rng = np.random.default_rng(0)
    start = np.datetime64(datetime(2010, 1, 1), "us")

    def times(count: int) -> np.ndarray:
        return start + rng.integers(3650 * 24, size=count).astype("timedelta64[h]")

    (raw / "data").mkdir(parents=True)
    for shard, subjects in enumerate(np.array_split(np.arange(size), size // 1000 + 1)):
        count = len(subjects) * HISTORY_EVENTS
        events = pl.DataFrame({"subject_id": subjects.repeat(HISTORY_EVENTS), "time": times(count)})
        events = events.with_columns(code=rng.zipf(1.2, count) % 5000, number=rng.normal(size=count).astype(np.float32))
        is_test = pl.col("code") % 2 == 0
        events.select(
            "subject_id",
            "time",
            code=pl.when(is_test)
            .then(pl.format("LAB//{}", pl.col("code") % 200))
            .otherwise(pl.format("DX//{}", "code")),
            numeric_value=pl.when(is_test).then("number"),
        ).sort("subject_id", "time").write_parquet(raw / "data" / f"{shard}.parquet")

    count = size * PREDICTION_TIMES
    labels = {"subject_id": np.arange(size).repeat(PREDICTION_TIMES), "prediction_time": times(count)}
    labels = pl.DataFrame(labels).with_columns(boolean_value=rng.random(count) < 0.2)
    labels.unique(["subject_id", "prediction_time"]).write_parquet(raw / "labels.parquet")
    return [raw], [f"task.labels={raw / 'labels.parquet'}"]


def _compare_sizes(options, folder: Path, corpus: str, recipe: str, write: Writer) -> None:
    rows = []
    for size in sorted({options.size, options.growth * options.size}):
        own = folder / str(size)
        store, cache, run = own / "store", own / "cache", own / "run"
        paths, needed = write(own / "raw", size)
        settings = [*options.settings, *needed, f"store={store}", f"cache={cache}", f"train.max_steps={options.steps}"]

        prepared = measured("chartfuse", "prepare", corpus, *paths, "--out", store)
        rows.append([size, "prepare", *prepared, _gigabytes(store), None])
        featurized = measured("chartfuse", "featurize", recipe, *settings)
        rows.append([size, "featurize", *featurized, _gigabytes(cache), None])
        trained = measured("chartfuse", "train", recipe, *settings, f"out={run}")
        lines = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
        waiting = np.mean([line["waiting_for_data"] for line in lines[1:] or lines])
        rows.append([size, "train", *trained, _gigabytes(run), waiting])
    show_table(["size", "command", "seconds", "peak GB", "GB written", "waiting for data"], rows)


def _gigabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9
