"""The MIMIC-IV demo as one near-MEDS file: a stay of over four days, predicted a day after each admission."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.features.cache import Features
from chartfuse.data.features.notes import notes_to_read
from chartfuse.data.prepare import open_stays
from chartfuse.data.store import Store
from support.dense import dense, encoded_densely

DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def demo(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("meds-demo")
    (raw,) = (real_data / "mimic4-meds").glob("*.parquet")
    admissions = pl.read_csv(real_data / "mimic4-demo" / "hosp" / "admissions.csv.gz", try_parse_dates=True)
    length = pl.col("dischtime") - pl.col("admittime")
    labels = admissions.filter(length > DAY).select(
        "subject_id", prediction_time=pl.col("admittime") + DAY, boolean_value=length > 4 * DAY
    )
    labels.write_parquet(folder / "labels.parquet")
    chartfuse.prepare("meds", raw, folder / "store")
    return raw, labels, {"store": folder / "store", "task.labels": folder / "labels.parquet", "split.test": 0.2}


def test_the_demo_goes_from_its_file_to_a_report_on_all_of_its_labels(demo, tmp_path):
    _, labels, settings = demo
    quick = {"model.members": 1, "model.width": 8, "train.epochs": 1, "series.max_variables": 8}
    chartfuse.train("meds-history", settings, quick, out=tmp_path)
    assert (tmp_path / "report.html").exists()

    samples = Features(chartfuse.featurize("meds-history", settings, quick)).samples
    found = samples.select(pl.col("id").cast(pl.Int64), "cutoff", pl.col("label") == 1)
    assert sorted(found.rows()) == sorted(labels.rows())


def test_a_code_counts_as_often_as_the_file_has_it_by_the_prediction_time(demo):
    raw, _, settings = demo
    features = Features(chartfuse.featurize("meds-history", settings))
    code = "MEDICATION//START//Heparin"
    given = pl.read_parquet(raw).filter(code=code).select(pl.col("subject_id").cast(pl.String).alias("id"), "time")
    expected = [
        given.filter(pl.col("id") == subject, pl.col("time") <= cutoff).height
        for subject, cutoff in features.samples["id", "cutoff"].rows()
    ]
    assert sum(expected) > 100
    assert dense(features)["codes"][:, :, features.spec.codes.index(code)].sum(axis=1).tolist() == expected


def test_nothing_after_a_prediction_time_changes_its_input(demo, tmp_path):
    raw, labels, settings = demo
    featurizer = Features(
        chartfuse.featurize("meds-history", settings, "text.history=20", "model.fusion=logistic")
    ).featurizer
    firsts = labels.group_by("subject_id").agg(cutoff=pl.min("prediction_time"))
    rows = pl.read_parquet(raw).join(firsts, "subject_id", maintain_order="left")
    rows.filter((pl.col("time") <= pl.col("cutoff")).fill_null(True)).drop("cutoff").write_parquet(
        tmp_path / "0.parquet"
    )
    reading = Store(settings["store"]).manifest.reading
    truncated = open_stays("meds", [tmp_path / "0.parquet"], tmp_path / "store", reading=reading)

    def inputs(store):
        cutoffs = firsts.select(pl.col("subject_id").cast(pl.String).alias("id"), "cutoff")
        samples = store.stays.join(cutoffs, "id", maintain_order="left").with_columns(anchor="admitted", label=0)
        encoded = encoded_densely(featurizer, store, samples)
        lines = notes_to_read(store, samples, featurizer.spec)["sample", "slot", "text"].rows()
        return [
            lines,
            *(encoded[name] for name in ("series", "windows", "summaries", "codes", "categories", "numbers")),
        ]

    np.testing.assert_equal(inputs(truncated), inputs(Store(settings["store"])))
