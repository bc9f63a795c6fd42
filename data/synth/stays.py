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
            chance = np.random.default_rng([seed, first])
            stays = _stays(np.arange(first, min(first + PART_STAYS, size)) + seed * 10_000_000, chance)
            writer = NoteWriter(language, copied, note_words, int(chance.integers(2**32)))
            yield Part(stays, _events(stays, chance), _notes(stays, writer, chance))
            bar.update(stays.height)


def append_csv(path: Path, rows: pl.DataFrame, header: str | None = None, **options: str) -> None:
    """Add rows to a CSV file. With `header`, columns come in its order, and those that `rows` lacks are empty."""
    if header:
        rows = rows.select(pl.col(n) if n in rows.columns else pl.lit(None).alias(n) for n in header.split())
    text = rows.write_csv(include_header=not path.exists(), datetime_format="%Y-%m-%d %H:%M:%S", **options)  # type: ignore[call-overload]
    with path.open("ab") as file:
        file.write(gzip.compress(text.encode(), 1, mtime=0) if path.suffix == ".gz" else text.encode())


def hours(count: Array | pl.Expr) -> pl.Expr:
    return pl.duration(minutes=(pl.lit(count) if isinstance(count, np.ndarray) else count).mul(60).cast(pl.Int64))


def named(number: pl.Expr, *names: str) -> pl.Expr:
    return number.cast(pl.Int64).replace_strict(dict(enumerate(names)))


def _stays(numbers: Array, chance: np.random.Generator) -> pl.DataFrame:
    count = len(numbers)
    age, emergency = chance.normal(64, 15, count).clip(18, 99).round(), chance.random(count) < 0.6
    severity, history, course = chance.normal(size=count), chance.random(count) < 0.4, chance.random(count) < 0.4
    risk = 1.6 * (age - 64) / 15 + 1.5 * emergency + 1.8 * severity + 3.6 * history + 3.6 * course - 5.8
    return (
        pl.DataFrame(
            {
                "id": 100_000 + numbers,
                "patient_id": 10_000 + numbers - (numbers % 10 == 9),  # one stay in ten is a readmission
                "age": age,
                "emergency": emergency,
                "female": (numbers - (numbers % 10 == 9)) % 3 == 0,
                "unit": chance.integers(3, size=count),
                "code": chance.integers(len(CODES), size=count),
                "severity": severity,
                "history": history,
                "course": course,
                "died": chance.logistic(size=count) < risk,
                "length": np.exp(chance.normal(5.3 + 0.12 * risk, 0.6)).clip(6),
            }
        )
        .with_columns(
            admitted=START + hours(chance.random(count) * 8000 + 12_000 * (numbers % 10 == 9)),
            to_icu=chance.exponential(2, count).clip(max=5),
        )
        .with_columns(discharged=pl.col("admitted") + hours(pl.col("length")))
    )


def _events(stays: pl.DataFrame, chance: np.random.Generator) -> pl.DataFrame:
    count, parts = stays.height, []
    monitored, spans = chance.random(count) > 0.04, stays["length"].to_numpy().clip(max=MEASURED_HOURS)
    gaps = chance.random(count) * MEASURED_HOURS  # each stay has eight hours off the monitor
    for name, (mean, between, within, drift, pause) in VARIABLES.items():
        stay = np.repeat(np.arange(count), chance.poisson(spans / pause) * monitored * (chance.random(count) > 0.1))
        hour = chance.random(len(stay)) * spans[stay]
        trend = drift * stays["severity"].to_numpy()[stay] * np.minimum(hour / 36, 1)
        values = chance.normal(mean, between, count)[stay] + trend + chance.normal(0, within, len(stay))
        rows = stays.select("id", "patient_id", "admitted")[stay].with_columns(
            time=pl.col("admitted") + hours(hour), name=pl.lit(name), value=values.clip(0.1).round(1)
        )
        parts.append(rows.filter(np.abs(hour - gaps[stay]) > 4))
    return pl.concat(parts).sort("id", "time", "name")


def _notes(stays: pl.DataFrame, writer: NoteWriter, chance: np.random.Generator) -> pl.DataFrame:
    rows = []
    for place, (history, course, length, died) in enumerate(stays["history", "course", "length", "died"].iter_rows()):
        if chance.random() < 0.05:
            continue
        rows.append((place, chance.uniform(0.5, 3), "admission", writer.admission(history)))
        later = np.arange(8, min(length - 2, MEASURED_HOURS), 14)
        for hour, text in zip(later + chance.uniform(-2, 2, len(later)), writer.progress(course), strict=False):
            rows.append((place, hour, "progress", text))
        rows.append((place, length, "discharge", writer.discharge(died)))
    notes = pl.DataFrame(
        rows, {"place": pl.Int64, "hour": pl.Float64, "kind": pl.String, "text": pl.String}, orient="row"
    )
    notes = notes.hstack(stays.select("id", "patient_id", "admitted")[notes["place"]])
    return notes.with_columns(time=pl.col("admitted") + hours(pl.col("hour")))
