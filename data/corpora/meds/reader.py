"""Reads a MEDS data set. A subject's whole timeline is one stay, and a label table says when to predict."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from chartfuse.data.base.console import progress
from chartfuse.data.base.errors import InputError
from chartfuse.data.base.limits import MIN_PATIENTS
from chartfuse.data.corpora.meds.codes import Codes
from chartfuse.data.corpora.meds.files import SPLIT_FILES, Shards, find_files, read_descriptions
from chartfuse.data.corpora.timelines import Timelines
from chartfuse.data.record import Ledger, Wording, note_text, same_id
from chartfuse.data.tables.cells import composed
from chartfuse.data.tables.times import TIME
from chartfuse.data.tasks.splits import read_splits

BIRTH = pl.col("birth")
SHORTEST_NOTE = 40
IS_NOTE = (pl.col("number").is_null() & (pl.col("text").str.len_bytes() >= SHORTEST_NOTE)).fill_null(False)
TRAIT = r"(?i)^(?:sex|gender|race|ethnicity)(?://|$)"
"""Static codes of which a subject has one category, and by which the report has subgroups."""


def read_meds(
    paths: Sequence[Path],
    ledger: Ledger,
    columns: Mapping[str, str] | None = None,
    untimed: str | None = None,
    format_1: bool = False,
) -> Iterator[pl.DataFrame]:
    root, files = find_files(paths, ledger.sources)
    shards = Shards(files, columns, format_1)
    splits = _splits(root / "metadata", ledger)
    ledger.timezone = shards.timezone
    codes = None if format_1 else Codes(shards, untimed, ledger)
    if codes:
        ledger.units = codes.units
        ledger.descriptions = _descriptions(root / "metadata", codes, ledger)

    seen: set[str] = set()
    category_counts = []
    with progress("MEDS shards", len(files), " shards") as bar:
        for file, rows in shards.pieces(bar.update):
            rows = _usable(rows, file, codes, ledger)
            if codes:
                static = _static(rows, ledger.descriptions)
                categories = static.drop_nulls("category").group_by("name", "category")
                category_counts.append(categories.agg(pl.min("words"), pl.len()))
            else:
                static = _static_of_format_1(rows)
                is_measurement = pl.col("number").is_null() & ~IS_NOTE  # of 1, as a code was then
                rows = rows.with_columns(number=pl.when(is_measurement).then(1).otherwise("number"))

            stays = _subjects(rows, static)
            if twice := seen.intersection(stays["id"]):
                raise InputError(f"{file}: subject {min(twice)} is in another shard too, which MEDS does not allow.")
            seen.update(stays["id"])
            if splits is not None:
                stays = stays.join(splits, "patient_id", "left", maintain_order="left")
            yield from _with_timelines(stays, rows, ledger)
    if category_counts:
        ledger.wording = _wording(pl.concat(category_counts))


def as_meds_predictions(predictions: pl.DataFrame) -> pl.DataFrame:
    """A binary task's predictions in the columns that MEDS's evaluation tools read."""
    subjects = predictions["id"].cast(pl.Int64, strict=False)
    times = predictions["at"].str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if "probability" not in predictions.columns or subjects.has_nulls() or times.has_nulls():
        raise InputError("MEDS predictions need a binary task, on MEDS subjects, with a table of prediction times.")

    columns: list[pl.Series | pl.Expr] = [subjects.alias("subject_id"), times.alias("prediction_time")]
    if "label" in predictions.columns:
        columns.append(pl.col("label").cast(pl.Boolean).alias("boolean_value"))
    return predictions.select(
        *columns,
        predicted_boolean_value=pl.col("prediction").cast(pl.Boolean),
        predicted_boolean_probability=pl.col("probability").cast(pl.Float32),
    )


def _splits(metadata: Path, ledger: Ledger) -> pl.DataFrame | None:
    for name in SPLIT_FILES:
        if (metadata / name).is_file():
            ledger.sources.append(str(metadata / name))
            return read_splits(metadata / name, others=True)
    return None


def _descriptions(metadata: Path, codes: Codes, ledger: Ledger) -> dict[str, str]:
    if not (file := metadata / "codes.parquet").is_file():
        return {}
    ledger.sources.append(str(file))
    return {code: words for code, words in sorted(read_descriptions(file).items()) if code in codes.all}


def _usable(rows: pl.DataFrame, file: Path, codes: Codes | None, ledger: Ledger) -> pl.DataFrame:
    """A shard's usable rows, each with the `name` of its variable. Format 1 had no `codes`."""
    code = pl.col("code")
    number = pl.col("number")
    rows = ledger.keep(rows, pl.col("id").is_not_null() & code.is_not_null(), "rows without a subject or a code")
    rows = ledger.keep(rows, ~_is_event("MEDS_DEATH"), "deaths, which are outcomes")
    rows = rows.with_columns(birth=_is_event("MEDS_BIRTH"))
    rows = ledger.keep(rows, number.is_finite().fill_null(True), "rows with an infinite value")
    if not codes:
        name = pl.when(number.is_null()).then(code + "=" + pl.col("text").str.strip_chars()).fill_null(code)
        return rows.with_columns(name=name)

    rows = rows.with_columns(pl.col("time").fill_null(pl.col("known")), composed(note_text(rows["text"])))
    timed = pl.col("time").is_not_null()
    rows = ledger.keep(rows, timed | ~(BIRTH | IS_NOTE), "births and notes without a time")
    return codes.named(codes.without_lost_times(rows, file))


def _is_event(prefix: str) -> pl.Expr:
    return (pl.col("code") == prefix) | pl.col("code").str.starts_with(f"{prefix}//")


def _static(rows: pl.DataFrame, descriptions: dict[str, str]) -> pl.DataFrame:
    """A subject may have many codes of one prefix, so each is a separate field, which is `yes` or missing."""
    code = pl.col("code")
    number = pl.col("number")
    text = pl.col("text").str.strip_chars()
    described = code.replace_strict(descriptions, default=None, return_dtype=pl.String)
    rows = rows.filter(pl.col("time").is_null()).with_columns(
        words=pl.concat_str(
            described.fill_null(code.str.replace_all("//", " ")), text, separator=" ", ignore_nulls=True
        ),
        trait=pl.when(code.str.contains(TRAIT) & number.is_null()).then(pl.coalesce(text, code.str.extract("//(.+)"))),
    )
    traits = (
        rows.drop_nulls("trait")
        .group_by("id", name=code.str.replace("//.*", ""))
        .agg(
            category=pl.col("trait").unique().sort().str.join(", "), words=pl.col("words").unique().sort().str.join(" ")
        )
    )
    others = (
        rows.filter(pl.col("trait").is_null())
        .group_by("id", "name")
        .agg(number.cast(pl.Float64).mean(), pl.col("words").min())
        .with_columns(category=pl.when(number.is_null()).then(pl.lit("yes")))
    )
    return pl.concat([traits, others], how="diagonal").sort("id", "name")


def _wording(counts: pl.DataFrame) -> Wording:
    """The words for each static category. Models keep them, so those of few patients are left out."""
    common = (
        counts.group_by("name", "category").agg(pl.min("words"), pl.sum("len")).filter(pl.col("len") >= MIN_PATIENTS)
    )
    wording: Wording = {}
    for name, category, words in common.select("name", "category", "words").sort(pl.all()).iter_rows():
        wording.setdefault(name, {})[category] = words
    return wording


def _static_of_format_1(rows: pl.DataFrame) -> pl.DataFrame:
    """Any static code such as GENDER//F was the category F of the field GENDER."""
    code = pl.col("code")
    text = pl.col("text")
    bare = pl.col("number").is_null() & text.is_null()
    field_and_category = r"^(.*?)//(.*)$"
    field = code.str.extract(field_and_category, 1)
    category = code.str.extract(field_and_category, 2)
    return (
        rows.filter(pl.col("time").is_null())
        .sort("id", "code", "number", "text")
        .with_columns(
            name=pl.when(bare).then(field).fill_null(code),
            category=pl.when(bare).then(category.fill_null("yes")).otherwise(text),
        )
    )


def _subjects(rows: pl.DataFrame, static: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("time")
    value = pl.struct("name", pl.col("number").cast(pl.Float64), "category", time=pl.lit(None, TIME))
    times = rows.select("order", born=pl.when(BIRTH).then(time), admitted=pl.when(~BIRTH).then(time))
    subjects = times.group_by("order").min().with_columns(id=pl.col("order").cast(pl.String))
    stays = subjects.join(static.group_by("id").agg(static=value), "id", "left").sort("order").drop("order")
    return stays.with_columns(patient_id=same_id(pl.col("id")), admitted=pl.coalesce("admitted", "born"))


def _with_timelines(stays: pl.DataFrame, rows: pl.DataFrame, ledger: Ledger) -> Iterator[pl.DataFrame]:
    rows = rows.filter(pl.col("time").is_not_null(), ~BIRTH).join(stays.select("id").with_row_index("stay"), "id")
    timelines = Timelines(stays, ledger)
    timelines.add("notes", rows.filter(IS_NOTE).with_columns(kind="code"))
    timelines.add("events", rows.filter(~IS_NOTE).with_columns(value="number"))
    return timelines.stays()
