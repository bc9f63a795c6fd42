"""Small hospital exports and MEDS data sets, written from tables."""

from datetime import datetime, timedelta

import meds
import polars as pl
import pyarrow.parquet
import yaml

import chartfuse
from chartfuse.data.store import Store

ADMITTED = datetime(2024, 3, 1, 8)
TIME = "%Y-%m-%d %H:%M:%S"


def after(hours):
    return ADMITTED + timedelta(hours=hours)


def stays(count=60, **columns):
    """Every third patient dies, and all stay for five days."""
    ids = pl.int_range(1, count + 1, eager=True)
    usual = {"admitted": ADMITTED, "discharged": after(120), "died": (ids % 3 == 0).cast(pl.Int8), "age": 20 + ids % 70}
    given = {name: pl.Series(value) if isinstance(value, list) else value for name, value in columns.items()}
    return pl.DataFrame({"stay_id": ids, "patient_id": ids}).with_columns(**usual).with_columns(**given)


def write_export(folder, mapping=None, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    content = {name: {"file": f"{name}.csv"} for name in tables}
    content["stays"]["static"] = ["age"]
    for name, table in tables.items():
        pl.DataFrame(table).write_csv(folder / f"{name}.csv", datetime_format=TIME)
    for key, value in (mapping or {}).items():
        content[key] = content[key] | value if key in content else value
    (folder / "mapping.yaml").write_text(yaml.safe_dump(content, allow_unicode=True))
    return folder


def export_store(folder, mapping=None, **tables):
    chartfuse.prepare("emr", write_export(folder / "raw", mapping, **tables), folder / "store", overwrite=True)
    return Store(folder / "store")


def items(store, column):
    return store.stays.select("id", store.inputs(column, store.stays["row"])).explode(column).unnest(column)


def write_meds(folder, rows, splits=None):
    """Checked against the `meds` package's own schemas."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for (shard,), part in rows.group_by(pl.col("subject_id") % 2):
        table = meds.DataSchema.align(part.sort("subject_id", "time").to_arrow())
        pyarrow.parquet.write_table(table, folder / "data" / f"{shard}.parquet")
    if splits is not None:
        (folder / "metadata").mkdir(exist_ok=True)
        pyarrow.parquet.write_table(
            meds.SubjectSplitSchema.align(splits.to_arrow()), folder / meds.subject_splits_filepath
        )
    return folder


def as_meds(store):
    """A store's stays as MEDS rows, each stay a subject."""
    subject, table = pl.col("id").cast(pl.Int64).alias("subject_id"), store.stays
    parts = [
        items(store, "events").select(subject, "time", code="name", numeric_value="value"),
        items(store, "notes").select(subject, "time", code="kind", text_value="text"),
        table.select(subject, code="UNIT//" + pl.col("unit")),
        table.select(
            subject, time=pl.col("admitted") - pl.duration(days=pl.col("age") * 365), code=pl.lit("MEDS_BIRTH")
        ),
        table.select(subject, time="admitted", code=pl.lit("ADMISSION")),
        table.filter("died").select(subject, time="discharged", code=pl.lit("MEDS_DEATH")),
    ]
    return pl.concat(parts, how="diagonal")
