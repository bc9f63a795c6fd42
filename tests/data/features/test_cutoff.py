"""Nothing from the future: whatever is recorded after the prediction time, a sample's input stays the same."""

import shutil
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chartfuse
from chartfuse.data.features.cache import Features
from chartfuse.data.store import Store
from chartfuse.data.tasks.samples import draw_samples
from chartfuse.launch.recipe import load_recipe
from support.dense import encoded_densely
from support.exports import TIME, as_meds, write_meds

LATER = timedelta(days=3)


def time(name):
    return pl.col(name).str.to_datetime(TIME, strict=False)


def next_midnight(name):
    return pl.col(name).str.head(10).str.to_datetime("%Y-%m-%d") + timedelta(days=1)


def edit(path, cutoffs, key, known, seed, **changes):
    """Change every row that is known only after its stay's cut-off, and delete some of them."""
    rows = pl.read_csv(path, infer_schema=False).join(cutoffs.rename({"id": key}), key, "left", maintain_order="left")
    later = (known > pl.col("cutoff")).fill_null(False)
    doomed = pl.Series(np.random.default_rng(seed or 0).random(rows.height) < 0.3 * (seed is not None))
    changed = {name: pl.when(later).then(value).otherwise(name) for name, value in changes.items()}
    assert rows.filter(later).height
    path.unlink()
    rows = rows.filter(~(later & doomed)).with_columns(**changed).drop("cutoff")
    rows.write_csv(path, compression="gzip" if path.suffix == ".gz" else "uncompressed")


def flipped(name, one, other):
    return pl.col(name).replace({one: other, other: one})


def postponed(name):
    return (time(name) + LATER).dt.strftime(TIME)


def change_mimic3(folder, cutoffs, seed):
    def change(table, known, seed=seed, **changes):
        edit(folder / f"{table}.csv.gz", cutoffs, "HADM_ID", known, seed, **changes)

    stored = pl.max_horizontal(time("CHARTTIME"), time("STORETIME"))
    change("CHARTEVENTS", stored, VALUENUM=pl.lit("99"))
    change("LABEVENTS", time("CHARTTIME"), VALUENUM=pl.lit("3"))
    change("OUTPUTEVENTS", stored, VALUE=pl.lit("7"))
    change("NOTEEVENTS", stored.fill_null(next_midnight("CHARTDATE")), TEXT=pl.lit("The patient will die."))
    change("PRESCRIPTIONS", time("ENDDATE") + LATER, None, ENDDATE=postponed("ENDDATE"))
    change("DIAGNOSES_ICD", pl.col("cutoff") + LATER, ICD9_CODE=pl.lit("V667"))
    outcomes = {"DISCHTIME": postponed("DISCHTIME"), "DEATHTIME": None, "DISCHARGE_LOCATION": pl.lit("HOSPICE")}
    change(
        "ADMISSIONS",
        time("DISCHTIME"),
        None,
        HOSPITAL_EXPIRE_FLAG=flipped("HOSPITAL_EXPIRE_FLAG", "0", "1"),
        **outcomes,
    )
    rows = pl.read_csv(folder / "PRESCRIPTIONS.csv.gz", infer_schema=False)
    same_day = rows.drop("STARTDATE").join(cutoffs, left_on="HADM_ID", right_on="id")
    same_day = same_day.with_columns(STARTDATE=pl.col("cutoff").dt.strftime("%F 00:00:00"), DRUG=pl.lit("Heparin"))
    pl.concat([rows, same_day.select(rows.columns)]).write_csv(folder / "PRESCRIPTIONS.csv.gz", compression="gzip")


def change_emr(folder, cutoffs, seed):
    edit(folder / "events.csv.gz", cutoffs, "住院号", time("时间"), seed, 结果=pl.lit("99"))
    edit(folder / "notes.csv", cutoffs, "住院号", time("记录时间"), seed, 内容=pl.lit("患者将死亡。"))
    outcomes = {
        "出院时间": postponed("出院时间"),
        "是否死亡": flipped("是否死亡", "是", "否"),
        "诊断编码": pl.lit("Z51.5"),
    }
    edit(folder / "stays.csv", cutoffs, "住院号", time("出院时间"), None, 总费用=pl.lit("1"), **outcomes)


def change_meds(folder, cutoffs, seed):
    rows = pl.read_parquet(folder / "data" / "*.parquet")
    rows = rows.join(cutoffs.select("cutoff", subject_id=pl.col("id").cast(pl.Int64)), "subject_id", "left")
    later = (pl.col("time") > pl.col("cutoff")).fill_null(False)
    rows = rows.filter(~later | pl.Series(np.random.default_rng(seed).random(rows.height) > 0.3))
    changes = {"numeric_value": pl.col("numeric_value") + 9, "text_value": "Will die. " + pl.col("text_value")}
    rows = rows.with_columns(pl.when(later).then(new).otherwise(name).alias(name) for name, new in changes.items())
    write_meds(folder, rows.drop("cutoff"))


CHANGES = {"mimic3": change_mimic3, "emr": change_emr, "meds": change_meds}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory, lm):
    """A corpus's raw files and its store, with features fitted for a way of filling."""

    @cache
    def prepared(corpus):
        folder = tmp_path_factory.mktemp(corpus)
        if corpus == "meds":
            write_meds(folder / "raw", as_meds(prepared("mimic3")[1]))
        else:
            chartfuse.synth(corpus, 80, folder / "raw", note_words=20)
        chartfuse.prepare(corpus, folder / "raw", folder / "store")
        return folder / "raw", Store(folder / "store")

    @cache
    def fitted(corpus, fill):
        raw, store = prepared(corpus)
        settings = {"store": store.path, "series.fill": fill, "text.model": lm("llama"), "model.fusion": "hybrid"}
        if corpus == "meds":
            settings["task.labels"] = label_table(store, 48 * 60, raw.parent / "labels.parquet")
        return raw, store, Features(chartfuse.featurize("emr-mortality", settings)).featurizer

    return fitted


def label_table(store, minutes, path):
    store.stays.select(
        subject_id=pl.col("id").cast(pl.Int64),
        prediction_time=pl.col("admitted") + timedelta(minutes=minutes),
        boolean_value=pl.col("row") % 2 == 0,
    ).write_parquet(path)
    return path


def inputs(featurizer, store, task):
    samples = draw_samples(store.stays, task, store.manifest).samples
    arrays = encoded_densely(featurizer, store, samples)
    return samples.select("id", "cutoff"), {name: array for name, array in arrays.items() if name != "labels"}


@pytest.mark.parametrize("corpus", CHANGES)
@settings(max_examples=5)
@given(
    minutes=st.integers(0, 70 * 60),
    seed=st.integers(0, 99),
    fill=st.sampled_from(["interpolate", "contextual"]),
    icu=st.booleans(),
)
def test_nothing_after_the_cut_off_changes_an_input(corpora, tmp_path_factory, corpus, minutes, seed, fill, icu):
    raw, store, featurizer = corpora(corpus, fill)
    folder = tmp_path_factory.mktemp("changed")
    task = {"at": f"{minutes}min", "anchor": "icu" if icu and corpus == "mimic3" else "admission"}
    task |= {"labels": label_table(store, minutes, folder / "labels.parquet")} if corpus == "meds" else {}
    task = load_recipe("emr-mortality", [{"task": task}]).task
    cutoffs, before = inputs(featurizer, store, task)

    CHANGES[corpus](shutil.copytree(raw, folder / "raw"), cutoffs, seed)
    assert chartfuse.prepare(corpus, folder / "raw", folder / "store").fingerprint != store.manifest.fingerprint
    np.testing.assert_equal(inputs(featurizer, Store(folder / "store"), task)[1], before)


@pytest.mark.parametrize("corpus", CHANGES)
def test_the_same_changes_before_the_cut_off_do_change_inputs(corpora, tmp_path, corpus):
    raw, store, featurizer = corpora(corpus, "interpolate")
    task = {"labels": label_table(store, 48 * 60, tmp_path / "labels.parquet")} if corpus == "meds" else {}
    task = load_recipe("emr-mortality", [{"task": task}]).task
    cutoffs, before = inputs(featurizer, store, task)
    earlier = cutoffs.with_columns(pl.col("cutoff") - timedelta(hours=20))
    CHANGES[corpus](shutil.copytree(raw, tmp_path / "raw"), earlier, 0)
    chartfuse.prepare(corpus, tmp_path / "raw", tmp_path / "store")
    _, after = inputs(featurizer, Store(tmp_path / "store"), task)
    assert not any(np.array_equal(after[name], before[name], equal_nan=True) for name in ("series", "tokens"))
