from datetime import timedelta

import polars as pl
import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.data.tasks.training_cohort import training_cohort
from chartfuse.launch.recipe import load_recipe
from support.exports import after, export_store, stays

ID = pl.col("stay_id")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Stay n lasts 2n hours, and patient p has stays p and p + 200."""
    admitted = after(0) + pl.duration(days=ID)
    table = stays(
        300,
        patient_id=ID % 200,
        admitted=admitted,
        discharged=admitted + pl.duration(hours=2 * ID),
        diagnosis_codes=["I21.4;E11", "410.71", "I63.9", "433.10", "J18"] * 60,
        unit=["ccu", "ward"] * 150,
        hospital=["east", "west", "south"] * 100,
    )
    return export_store(tmp_path_factory.mktemp("tasks"), stays=table)


def cohort(store, *settings):
    recipe = load_recipe("emr-mortality", settings)
    return training_cohort(store, recipe.task, recipe.split)[0].samples.with_columns(pl.col("id").cast(pl.Int64))


def ids(samples):
    return sorted(samples["id"])


def test_only_stays_that_go_on_at_each_prediction_time_count(store):
    samples = cohort(store, "task.at=[48h, 5d]")
    assert (ids(samples.filter(at="48h")), ids(samples.filter(at="5d"))) == ([*range(25, 301)], [*range(61, 301)])


def test_a_long_stay_is_one_over_the_limit(store):
    assert ids(cohort(store, "task.name=long-stay").filter(label=1)) == [*range(169, 301)]
    assert ids(cohort(store, "task.name=long-stay", "task.long_stay=7d").filter(label=1)) == [*range(85, 301)]


@pytest.mark.parametrize(
    ("setting", "member"),
    [
        ("task.cohort=ami", lambda n: n % 5 in (1, 2)),
        ("task.cohort=stroke", lambda n: n % 5 == 3),
        ("task.icd=[e11, J1]", lambda n: n % 5 in (0, 1)),
        ("task.min_age=60", lambda n: 20 + n % 70 >= 60),
        ("task.units=CCU", lambda n: n % 2),
    ],
)
def test_cohorts_are_chosen_by_code_age_and_unit(store, setting, member):
    assert ids(cohort(store, setting)) == [n for n in range(25, 301) if member(n)]


@pytest.mark.parametrize("settings", [["task.at=discharge"], ["task.name=long-stay", "task.at=30d"]])
def test_inputs_that_would_decide_the_label_need_the_retrospective_protocol(store, settings):
    with pytest.raises(InputError, match=r"task\.retrospective=true"):
        cohort(store, *settings)
    samples = cohort(store, *settings, "task.retrospective=true")
    assert samples["cutoff"].equals(samples["discharged"], check_names=False)


@pytest.mark.parametrize("setting", ["split.by=random", "split.by=date", "split.test_hospitals=east"])
def test_no_patient_is_in_two_splits(store, setting):
    samples = cohort(store, setting, "task.at=1h")
    assert samples["split"].n_unique() == 3
    assert samples.group_by("patient_id").agg(pl.col("split").n_unique())["split"].max() == 1


def test_a_split_by_date_tests_on_later_stays_and_one_by_hospital_on_others(store):
    samples = cohort(store, "split.test_from=2024-08-01")
    spans = [samples.filter(split=name)["admitted"] for name in ("train", "validation", "test")]
    assert spans[0].max() < spans[1].min() < spans[1].max() < spans[2].min() == after(0) + timedelta(days=153)
    samples = cohort(store, "split.test_hospitals=east")
    assert ((samples["site"] == "east") == (samples["split"] == "test")).all()


def test_a_split_file_is_obeyed(store, tmp_path):
    pl.DataFrame({"patient_id": range(150), "split": ["Train", "val", "test"] * 50}).write_csv(tmp_path / "split.csv")
    samples = cohort(store, f"split.file={tmp_path}/split.csv")
    assert all(split == ("train", "validation", "test")[n % 200 % 3] for n, split in samples["id", "split"].rows())
    assert (samples["id"] % 200).max() == 149


def test_a_cohort_with_one_class_is_refused(tmp_path):
    with pytest.raises(InputError, match="has one class"):
        chartfuse.inspect("emr-mortality", store=export_store(tmp_path, stays=stays(died=0)).path)


def test_two_labels_for_one_stay_are_refused(store, tmp_path):
    (tmp_path / "labels.csv").write_text("stay_id,label\n30,yes\n31,no\n30,no\n")
    with pytest.raises(InputError, match="row 2, column stay_id holds '30': that stay has two labels"):
        cohort(store, f"task.labels={tmp_path}/labels.csv")
