"""Reads a MEDS data set. A subject's whole timeline is one stay, and a label table says when to predict."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.console import progress
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.errors import InputError, first_line
from chartfuse.data.record import Ledger
from chartfuse.data.tables.times import TIME
from chartfuse.data.tasks.splits import read_splits

BIRTH, DEATH = (pl.col("code").str.contains(f"^MEDS_{event}(//|$)") for event in ("BIRTH", "DEATH"))
COLUMNS = {
    "subject_id": pl.Int64(),
    "time": TIME,
    "code": pl.String(),
    "numeric_value": pl.Float32(),
    "text_value": pl.String(),
}
SHORTEST_NOTE = 40


def read_meds(paths: Sequence[Path], ledger: Ledger) -> Iterator[pl.DataFrame]:
    root, *others = paths
    files = sorted(file for file in (root / "data").rglob("[!.]*.parquet") if file.is_file())
    if others or not files:
        raise InputError(f"Give one MEDS root folder, with data/**/*.parquet in it; {paths[-1]} is not that.")
    given = root / "metadata" / "subject_splits.parquet"
    splits = read_splits(given, others=True) if given.is_file() else None
    ledger.sources += [str(root / "data"), *([str(given)] if given.is_file() else [])]
    seen: set[str] = set()
    with progress("MEDS shards", len(files), " shards") as bar:
        for file in files:
            rows = ledger.keep(
                _shard(file),
                pl.col("id").is_not_null() & pl.col("code").is_not_null(),
                "rows without a subject or a code",
            )
            rows = ledger.keep(rows, ~DEATH, "deaths, which are outcomes")
            stays = _subjects(rows)
            if twice := seen.intersection(stays["id"]):
                raise InputError(f"{file}: subject {min(twice)} is in another shard too, which MEDS does not allow.")
            seen.update(stays["id"])
            stays = stays if splits is None else stays.join(splits, "patient_id", "left", maintain_order="left")
            yield from _with_timelines(stays, rows, ledger)
            bar.update()


def as_meds_predictions(predictions: pl.DataFrame) -> pl.DataFrame:
    """A binary task's predictions in the columns that MEDS's evaluation tools read."""
    subjects = predictions["id"].cast(pl.Int64, strict=False)
    times = predictions["at"].str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if "probability" not in predictions.columns or subjects.has_nulls() or times.has_nulls():
        raise InputError("MEDS predictions need a binary task, on MEDS subjects, with a table of prediction times.")
    return predictions.select(
        subjects.alias("subject_id"),
        times.alias("prediction_time"),
        *([pl.col("label").cast(pl.Boolean).alias("boolean_value")] if "label" in predictions.columns else []),
        predicted_boolean_value=pl.col("prediction").cast(pl.Boolean),
        predicted_boolean_probability=pl.col("probability").cast(pl.Float32),
    )


def _shard(file: Path) -> pl.DataFrame:
    try:
        rows = pl.scan_parquet(file, glob=False)
        present = rows.collect_schema()
        if missing := [name for name in list(COLUMNS)[:3] if name not in present]:
            raise InputError(f"{file} has no column {', '.join(missing)}. chartfuse reads MEDS 0.3 and later.")
        typed = ((pl.col(n) if n in present else pl.lit(None)).cast(dtype).alias(n) for n, dtype in COLUMNS.items())
        return (
            rows.select(typed)
            .with_columns(pl.col("numeric_value").fill_nan(None), id=pl.col("subject_id").cast(pl.String))
            .collect()
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{file} cannot be read as a MEDS shard: {first_line(error)}.") from error


def _subjects(rows: pl.DataFrame) -> pl.DataFrame:
    time, code, number, text = pl.col("time"), pl.col("code"), pl.col("numeric_value"), pl.col("text_value")
    # A static code such as GENDER//F is the category F of the field GENDER.
    bare = number.is_null() & text.is_null()
    field, _, category = (code.str.extract(r"^(.*?)(//)(.*)$", group) for group in (1, 2, 3))
    static = pl.struct(
        name=pl.when(bare).then(field).fill_null(code),
        number=number.cast(pl.Float64),
        category=pl.when(bare).then(category.fill_null("yes")).otherwise(text),
        time=time,
    )
    lists = rows.filter(time.is_null()).sort(pl.all()).group_by("id").agg(static=static)
    subjects = rows.group_by("subject_id", "id").agg(born=time.filter(BIRTH).min(), admitted=time.filter(~BIRTH).min())
    stays = subjects.join(lists, "id", "left").sort("subject_id")
    return stays.with_columns(patient_id="id", admitted=pl.coalesce("admitted", "born"))


def _with_timelines(stays: pl.DataFrame, rows: pl.DataFrame, ledger: Ledger) -> Iterator[pl.DataFrame]:
    code, number, text = pl.col("code"), pl.col("numeric_value"), pl.col("text_value")
    rows = rows.filter(pl.col("time").is_not_null(), ~BIRTH).join(stays.select("id").with_row_index("stay"), "id")
    rows = ledger.keep(rows, number.is_finite().fill_null(True), "rows with an infinite value")
    is_note = (number.is_null() & (text.str.len_bytes() >= SHORTEST_NOTE)).fill_null(False)
    name = pl.when(number.is_null()).then(code + "=" + text.str.strip_chars()).fill_null(code)
    timelines = Timelines(stays, ledger)
    timelines.add("notes", rows.filter(is_note).with_columns(kind=code, text=text))
    timelines.add("events", rows.filter(~is_note).with_columns(name=name, value=number.fill_null(1)))
    return timelines.stays()
