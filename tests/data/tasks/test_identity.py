"""A run knows its patients again by who they are. All data here are generated."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from chartfuse.data.tasks.identity import match_patients, split_record
from support.exports import after, export_store, stays

COUNT = 60


def hospital(seed, count=COUNT):
    """Numbered from 1 and admitted on one invented day, as every such hospital's stays are."""
    rng = np.random.default_rng(seed)
    people = stays(
        count,
        age=rng.integers(20, 90, count).tolist(),
        discharged=[after(int(hours)) for hours in rng.integers(60, 900, count)],
    )
    events = [
        {"stay_id": stay, "time": after(hour), "name": "pulse", "value": int(rng.integers(50, 140))}
        for stay in range(1, count + 1)
        for hour in range(30)
    ]
    return people, pl.DataFrame(events)


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    people, events = hospital(0)
    store = export_store(tmp_path_factory.mktemp("run"), stays=people, events=events)
    return split_record(store, store.stays.with_columns(split=pl.lit("train")))


def matched(record, folder, people, events=None):
    tables = {} if events is None else {"events": events}
    found = match_patients(record, export_store(folder, stays=people, **tables))
    return sorted(map(int, found.splits["patient_id"])), found.unsure


@pytest.mark.parametrize("shift", [timedelta(seconds=1), timedelta(hours=-8), timedelta(days=4000)])
@pytest.mark.parametrize("count", [1, COUNT])
def test_a_shifted_clock_hides_no_one(record, tmp_path, shift, count):
    people, events = hospital(0)
    people = people[:count].with_columns(pl.col("admitted", "discharged") + shift)
    events = events.with_columns(pl.col("time") + shift)
    assert matched(record, tmp_path, people, events) == (list(range(1, count + 1)), 0)


def test_new_ids_and_variable_names_hide_no_one(record, tmp_path):
    people, events = (table.with_columns(pl.col("^.*_id$") + 500) for table in hospital(0))
    found = matched(record, tmp_path, people, events.with_columns(name=pl.lit("HR")))
    assert found == (list(range(501, 501 + COUNT)), 0)


def test_strangers_with_the_same_ids_and_dates_are_strangers(record, tmp_path):
    assert matched(record, tmp_path, *hospital(1)) == ([], 0)


def test_known_patients_are_picked_from_among_strangers(record, tmp_path):
    is_known = pl.col("stay_id") <= 20
    tables = (
        pl.concat([ours.filter(is_known), theirs.filter(~is_known)])
        for ours, theirs in zip(hospital(0), hospital(1), strict=True)
    )
    assert matched(record, tmp_path, *tables) == (list(range(1, 21)), 0)


def test_a_later_stay_is_the_same_patients(record, tmp_path):
    people = hospital(0)[0].with_columns(
        pl.col("stay_id") + 500, pl.col("age") + 3, pl.col("admitted", "discharged") + timedelta(days=1100)
    )
    assert matched(record, tmp_path / "same", people) == (list(range(1, COUNT + 1)), 0)
    assert matched(record, tmp_path / "others", people.with_columns(age=hospital(1)[0]["age"])) == ([], 0)


def test_the_first_releases_record_still_tells(record, tmp_path):
    old, people = record.select("id", "patient_id", "admitted", "split"), hospital(0)[0]
    later = people.with_columns(pl.col("admitted") + timedelta(seconds=1))
    assert matched(old, tmp_path / "same", later) == (list(range(1, COUNT + 1)), 0)
    assert matched(old, tmp_path / "other", people.with_columns(pl.col("stay_id") + 500)) == ([], COUNT)
