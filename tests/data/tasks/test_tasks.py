import math

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.store import Store
from chartfuse.data.tasks.settings import SplitSettings, TaskSettings
from chartfuse.data.tasks.training_cohort import training_cohort

SIZES = {"57": 400, "59": 100, "50": 10}


@pytest.fixture
def store(tmp_path, neiss_cases):
    labels = [label for label, size in SIZES.items() for _ in range(size)]
    cases = neiss_cases[: len(labels)].with_columns(Diagnosis=pl.Series(labels), Narrative_1=pl.lit("FELL DX X"))
    cases.write_csv(tmp_path / "cases.csv")
    chartfuse.prepare("neiss", tmp_path / "cases.csv", tmp_path / "store")
    return Store(tmp_path / "store")


def counts(cohort, label):
    return [cohort.samples.filter(label=label, split=split).height for split in ("train", "validation", "test")]


def splits(store, seed=0, **task):
    return set(
        training_cohort(store, TaskSettings(name="diagnosis", at="0h", **task), SplitSettings(seed=seed))[0]
        .samples["id", "split"]
        .rows()
    )


def test_each_class_is_split_80_10_10_and_rare_ones_are_reported(store):
    cohort, target = training_cohort(
        store,
        TaskSettings(
            name="diagnosis",
            at="0h",
        ),
        SplitSettings(),
    )
    assert (counts(cohort, "57"), counts(cohort, "59")) == ([320, 40, 40], [80, 10, 10])
    assert cohort.excluded == {"in a class that is too rare to learn (under 11 training patients)": 10}
    assert (target.classes, target.shift) == (["57", "59"], [0, 0])


def test_the_papers_cap_applies_to_every_split(store):
    cohort, target = training_cohort(
        store, TaskSettings(name="diagnosis", at="0h", cap=200, cap_splits="all"), SplitSettings()
    )
    assert (counts(cohort, "57"), target.shift) == ([160, 20, 20], [0, 0])


def test_a_cap_on_training_alone_is_undone_in_the_logits(store):
    cohort, target = training_cohort(store, TaskSettings(name="diagnosis", at="0h", cap=160), SplitSettings())
    assert counts(cohort, "57") == [160, 40, 40]
    assert target.shift == pytest.approx([math.log(2), 0])


def test_a_patients_split_depends_on_the_seed_and_not_on_the_task(store):
    assert splits(store, cap=50, cap_splits="all") < splits(store)
    assert splits(store, cap=50) < splits(store)
    assert splits(store, seed=1) != splits(store)


def test_a_cohort_with_one_class_is_refused(tmp_path, neiss_cases):
    neiss_cases.with_columns(Diagnosis=pl.lit("57")).write_csv(tmp_path / "cases.csv")
    chartfuse.prepare("neiss", tmp_path / "cases.csv", tmp_path / "store")
    with pytest.raises(InputError, match="one class"):
        chartfuse.inspect("neiss-paper", store=tmp_path / "store")


def test_a_cap_leaves_each_class_its_survey_weight(store):
    whole, capped = (
        training_cohort(store, TaskSettings(name="diagnosis", at="0h", cap=cap, cap_splits="all"), SplitSettings())[0]
        for cap in (None, 50)
    )
    totals = [
        one.samples.group_by("label", "split").agg(pl.sum("weight")).sort(pl.all())["weight"] for one in (whole, capped)
    ]
    assert totals[1].to_list() == pytest.approx(totals[0].to_list())
