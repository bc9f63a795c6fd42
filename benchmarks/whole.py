"""The whole command, from a raw file to a scored model, beside the ordinary way and a tuned one."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from timing import measured

import chartfuse
from chartfuse.data.features.cache import Features
from chartfuse.launch.commands.display import show_table
from chartfuse.launch.recipe import as_settings

AFTER_THE_REPORT = ("t_stage", "nodes_positive", "died", "followed_days")
LAYERS = (1, 2, 4, 8, 16)
SAME_QUALITY = 0.005


@dataclass
class Result:
    name: str
    seconds: float
    validation: float | None = None
    test: float | None = None
    curve: tuple[tuple[float, float], ...] = ()
    """Seconds since the start, and the validation score then."""


def whole_tcga(options, folder: Path) -> None:
    """`fit` on TCGA's reports (patient, site, cancer_type, age, sex, report, late_stage), beside two peers."""
    run = folder / "run"
    columns = ["--label", "late_stage", "--id", "patient", "--site", "site"]
    columns += [word for name in AFTER_THE_REPORT for word in ("--ignore", name)]
    seconds, _ = measured("chartfuse", "fit", *options.paths, *columns, "--out", run, *options.settings)

    reports = pl.read_csv(options.paths[0], schema_overrides={"site": pl.String}).drop_nulls("late_stage")
    splits = pl.read_parquet(run / "split.parquet").select("split", patient="id")
    fields = pl.concat_str("cancer_type", "sex", pl.col("age").cast(pl.Int64), separator=" ", ignore_nulls=True)
    text = (fields + ": " + pl.col("report").fill_null("")).str.to_lowercase()
    table = reports.join(splits, "patient").select("split", text=text, label=pl.col("late_stage").cast(pl.Int64))
    _compare(_ours(run, seconds, "auroc"), table, "AUROC", ["--batch-size", "8"], options, folder)


def whole_neiss(options, folder: Path) -> None:
    """`prepare` and `train neiss-paper` on NEISS files, beside two peers that read five terse fields and the text."""
    run = folder / "run"
    settings = [f"store={folder / 'store'}", *options.settings]
    paths = options.paths or [chartfuse.synth("neiss", 8 * options.size, folder / "raw")]
    seconds, _ = measured("chartfuse", "prepare", "neiss", *paths, "--out", folder / "store")
    seconds += measured("chartfuse", "train", "neiss-paper", *settings, f"out={run}")[0]

    features = Features(chartfuse.featurize("neiss-paper", *settings, "text.fields=[sex,age,race,location,body_part]"))
    arrays = features.arrays
    decode = features.featurizer.chunker.tokenizer.decode
    texts = []
    for sample in range(len(features.samples)):
        chunks = arrays.note_chunks.take(arrays.sample_notes[sample]).values
        texts.append(decode(arrays.chunks.take(chunks).values.tolist()))
    table = features.samples.select("split", text=pl.Series(texts), label=pl.Series(arrays["labels"]).cast(pl.Int64))
    words = ["--batch-size", "32", "--lr", "1e-3", "--pooling", "last"]
    _compare(_ours(run, seconds, "top1"), table.filter(pl.col("label") >= 0), "top-1", words, options, folder)


def _ours(run: Path, seconds: float, score: str) -> Result:
    metrics = json.loads((run / "metrics.json").read_text())
    validation = metrics["validation"][score]
    return Result("chartfuse", seconds, validation, metrics["test"][score], ((seconds, validation),))


def _compare(ours: Result, table: pl.DataFrame, score: str, words: list[str], options, folder: Path) -> None:
    """The peers start from our cleaned text and our split, and are not charged for them."""
    table.write_parquet(folder / "table.parquet")
    words = [str(folder / "table.parquet"), as_settings(options.settings)["text.model"], *words]
    if options.tuned_layers:
        ordinary = _peer("ordinary, extrapolated", [*words, "--timed-steps", str(options.steps)])
    else:
        ordinary = _peer("ordinary", words)
    for layers in [options.tuned_layers] if options.tuned_layers else LAYERS:
        tuned = _peer(f"tuned, {layers} layers", [*words, "--tuned", "--layers", str(layers)])
        if options.tuned_layers or tuned.validation >= ordinary.validation - SAME_QUALITY:
            break

    results = [ours, tuned, ordinary]
    rows = [[one.name, round(one.seconds), one.seconds / ours.seconds, one.validation, one.test] for one in results]
    show_table(["way", "seconds", "times ours", f"validation {score}", f"test {score}"], rows)
    if options.keep:
        _plot(results, score, options.keep / "validation.svg")


def _peer(name: str, words: list[str]) -> Result:
    began = time.time()
    script = Path(__file__).with_name("peer.py")
    done = subprocess.run([sys.executable, script, *words], stdout=subprocess.PIPE, text=True, check=True)
    found = json.loads(done.stdout.splitlines()[-1])
    seconds = time.time() - began + found.get("further_seconds", 0)
    curve = tuple((moment - began, score) for moment, score in found.get("curve", ()))
    return Result(name, seconds, found.get("validation"), found.get("test"), curve)


def _plot(results: list[Result], score: str, path: Path) -> None:
    figure = Figure(figsize=(5.5, 3), layout="constrained")
    axes = figure.subplots()
    for number, result in enumerate(results):
        if result.curve:
            axes.plot(*zip(*result.curve, strict=True), "o-", color=f"C{number}", label=result.name)
        else:
            axes.axvline(result.seconds, linestyle="--", color=f"C{number}", label=result.name)
    axes.set(xscale="log", xlabel="seconds since the start", ylabel=f"validation {score}")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
