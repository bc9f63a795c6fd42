from collections import Counter

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.features.cache import Features
from chartfuse.data.features.filling import carry, fill_from_context, interpolate
from chartfuse.data.features.scales import Scale, standardise
from support.dense import dense
from support.exports import after, export_store, stays

NAN = np.nan


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    chance = np.random.default_rng(0)
    minutes = chance.choice([*range(-120, 3200, 7), 0, 60, 2880, 2881], 3000)
    events = pl.DataFrame(
        {"stay_id": chance.integers(1, 60, 3000), "name": chance.choice(["a", "b"], 3000), "minute": minutes}
    ).with_columns(time=after(0) + pl.duration(minutes="minute"), value=chance.integers(0, 9, 3000))
    hourly_chart = {"events": {"midnight": "time"}}
    store = export_store(tmp_path_factory.mktemp("series"), hourly_chart, stays=stays(), events=events)
    return events, Features(chartfuse.featurize("emr-mortality", store=store.path))


def test_every_measurement_up_to_the_cut_off_counts_in_its_step(measured):
    events, features = measured
    counts, sums, steps = Counter(), Counter(), dense(features)
    for stay, name, minute, value in events["stay_id", "name", "minute", "value"].rows():
        if minute <= 48 * 60:
            scale = features.spec.series.variables[name]
            place = features.samples["id"].index_of(str(stay)), max(-(-minute // 60) - 1, 0), "ab".index(name)
            counts[place] += 1
            sums[place] += standardise(np.float64(value), scale.center, scale.spread)
    assert steps["counts"].sum() == counts.total()
    for place, count in counts.items():
        assert steps["counts"][place] == count
        assert steps["series"][place] == pytest.approx(sums[place] / count, abs=1e-5)


def test_a_missing_value_is_not_zero(measured):
    _, features = measured
    never = dense(features)["counts"].cumsum(axis=1) == 0
    assert never[features.samples["id"].index_of("60")].all()
    assert np.array_equal(np.isnan(dense(features)["series"]), never)


def test_an_impossible_value_neither_moves_the_scale_nor_arrives_whole():
    values = np.random.default_rng(0).normal(7.4, 0.07, 500)
    scale = Scale.fit(np.append(values, 735))
    assert (scale.center, scale.spread) == pytest.approx((7.4, 0.07), abs=0.01)
    assert standardise(np.array([735.0]), scale.center, scale.spread) < 20


def test_carrying_and_interpolating_stay_within_what_was_seen():
    values = np.array([NAN, 1, NAN, NAN, 4, NAN])[None, :, None]
    np.testing.assert_equal(carry(values).ravel(), [NAN, 1, 1, 1, 4, 4])
    np.testing.assert_allclose(interpolate(values).ravel(), [NAN, 1, 2, 3, 4, 4])


@pytest.mark.parametrize(("donors", "expected"), [(1, 10), (2, (10 + 0.96 * 20) / 1.96), (9, (10 + 19.2 + 18) / 2.56)])
def test_contextual_filling_matches_a_worked_example(donors, expected):
    # Against (3, 4), the cosines are 1 for the earlier step, then 0.96, 0.6 and -1. The later step is no donor.
    steps = np.array([[[6, 8, 10], [3, 4, NAN], [3, 4, 99]]])
    prototypes = np.array([[4, 3, 20], [1, 0, 30], [-3, -4, 40], [3, 4, NAN]])
    assert fill_from_context(steps, prototypes, donors)[0, 1, 2] == pytest.approx(expected)
