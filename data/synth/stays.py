"""Generated hospital stays, before any corpus's layout.

Each of four modalities holds a part of the outcome's signal that no other does: the age and the kind of admission,
the trend of the vital signs, a finding in the admission note, and another in the progress notes.
"""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.ragged import Array
from chartfuse.data.synth.notes import Language, NoteWriter

PART_STAYS = 250
START = datetime(2020, 1, 1)
CODES = (("41071", "I21.4"), ("431", "I61.9"), ("43491", "I63.9"), ("0389", "A41.9"), ("486", "J18.9"))
# Each variable's mean, its spread between patients and within one, its drift with severity, and hours between values.
VARIABLES = {
    "heart_rate": (85, 4, 5, 14, 1.5),
    "systolic_pressure": (120, 6, 8, -15, 1.5),
    "respiratory_rate": (18, 1.5, 2, 3, 2),
    "temperature": (37, 0.3, 0.3, 0, 4),
    "oxygen_saturation": (95, 1, 1, 0, 2),
    "lactate": (2.5, 0.3, 0.3, 0.5, 12),
    "creatinine": (1.3, 0.25, 0.1, 0, 18),
    "sodium": (139, 3, 1.5, 0, 18),
}
LABS = ("lactate", "creatinine", "sodium")
MEASURED_HOURS = 96


@dataclass(frozen=True)
class Part:
    stays: pl.DataFrame
    events: pl.DataFrame
    notes: pl.DataFrame


def generate(size: int, seed: int, language: Language, copied: float, note_words: int) -> Iterator[Part]:
    with progress("generating", size, " stays") as bar:
        for first in range(0, size, PART_STAYS):
            rng = np.random.default_rng([seed, first])
            numbers = np.arange(first, min(first + PART_STAYS, size)) + seed * 10_000_000
            stays = _stays(numbers, rng)
            writer = NoteWriter(language, copied, note_words, int(rng.integers(2**32)))
            yield Part(stays, _events(stays, rng), _notes(stays, writer, rng))
            bar.update(stays.height)


def append_csv(path: Path, rows: pl.DataFrame, header: str | None = None, **options: str) -> None:
    """Add rows to a CSV file. With `header`, columns come in its order, and those that `rows` lacks are empty."""
    if header:
        rows = rows.select(
            pl.col(name) if name in rows.columns else pl.lit(None).alias(name) for name in header.split()
        )
    text = rows.write_csv(include_header=not path.exists(), datetime_format="%Y-%m-%d %H:%M:%S", **options)  # type: ignore[call-overload]
    with path.open("ab") as file:
        file.write(gzip.compress(text.encode(), 1, mtime=0) if path.suffix == ".gz" else text.encode())


def hours(count: Array | pl.Expr) -> pl.Expr:
    expression = pl.lit(count) if isinstance(count, np.ndarray) else count
    return pl.duration(minutes=expression.mul(60).cast(pl.Int64))


def named(number: pl.Expr, *names: str) -> pl.Expr:
    return number.cast(pl.Int64).replace_strict(dict(enumerate(names)))


def _stays(numbers: Array, rng: np.random.Generator) -> pl.DataFrame:
    count = len(numbers)
    readmission = numbers % 10 == 9  # of the patient of the stay before
    patient = numbers - readmission

    age = rng.normal(64, 15, count).clip(18, 99).round()
    emergency = rng.random(count) < 0.6
    severity = rng.normal(size=count)
    history = rng.random(count) < 0.4
    complication = rng.random(count) < 0.4
    risk = 1.6 * (age - 64) / 15 + 1.5 * emergency + 1.8 * severity + 3.6 * history + 3.6 * complication - 5.8

    return (
        pl.DataFrame(
            {
                "id": 100_000 + numbers,
                "patient_id": 10_000 + patient,
                "age": age,
                "emergency": emergency,
                "female": patient % 3 == 0,
                "unit": rng.integers(3, size=count),
                "code": rng.integers(len(CODES), size=count),
                "severity": severity,
                "history": history,
                "complication": complication,
                "died": rng.logistic(size=count) < risk,
                "length": np.exp(rng.normal(5.3 + 0.12 * risk, 0.6)).clip(6),
            }
        )
        .with_columns(
            admitted=START + hours(rng.random(count) * 8000 + 12_000 * readmission),
            to_icu=rng.exponential(2, count).clip(max=5),
        )
        .with_columns(discharged=pl.col("admitted") + hours(pl.col("length")))
    )


def _events(stays: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    count = stays.height
    monitored = rng.random(count) > 0.04
    spans = stays["length"].to_numpy().clip(max=MEASURED_HOURS)
    gaps = rng.random(count) * MEASURED_HOURS  # each stay has eight hours off the monitor

    parts = []
    for name, (mean, between, within, drift, pause) in VARIABLES.items():
        event_counts = rng.poisson(spans / pause)
        measured = monitored & (rng.random(count) > 0.1)
        stay = np.repeat(np.arange(count), np.where(measured, event_counts, 0))
        hour = rng.random(len(stay)) * spans[stay]
        trend = drift * stays["severity"].to_numpy()[stay] * np.minimum(hour / 36, 1)
        values = rng.normal(mean, between, count)[stay] + trend + rng.normal(0, within, len(stay))
        rows = stays.select("id", "patient_id", "admitted")[stay].with_columns(
            time=pl.col("admitted") + hours(hour), name=pl.lit(name), value=values.clip(0.1).round(1)
        )
        parts.append(rows.filter(np.abs(hour - gaps[stay]) > 4))
    return pl.concat(parts).sort("id", "time", "name")


def _notes(stays: pl.DataFrame, writer: NoteWriter, rng: np.random.Generator) -> pl.DataFrame:
    rows = []
    facts = stays["history", "complication", "length", "died"]
    for place, (history, complication, length, died) in enumerate(facts.iter_rows()):
        if rng.random() < 0.05:
            continue
        rows.append((place, rng.uniform(0.5, 3), "admission", writer.admission(history)))
        due_hours = np.arange(8, min(length - 2, MEASURED_HOURS), 14)
        written_hours = due_hours + rng.uniform(-2, 2, len(due_hours))
        for hour, text in zip(written_hours, writer.progress(complication), strict=False):
            rows.append((place, hour, "progress", text))
        rows.append((place, length, "discharge", writer.discharge(died)))

    notes = pl.DataFrame(
        rows, {"place": pl.Int64, "hour": pl.Float64, "kind": pl.String, "text": pl.String}, orient="row"
    )
    notes = notes.hstack(stays.select("id", "patient_id", "admitted")[notes["place"]])
    return notes.with_columns(time=pl.col("admitted") + hours(pl.col("hour")))
