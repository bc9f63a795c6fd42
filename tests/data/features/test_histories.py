"""Long histories: events held once for many prediction times, codes, their text, and featurizing in workers."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.base import workers
from chartfuse.data.features import cutoff
from chartfuse.data.features.cache import Features
from chartfuse.data.features.codes import UNREAD_CODES
from chartfuse.data.features.events import Events
from chartfuse.data.features.history import UNWRITTEN_CODES, history_lines
from chartfuse.data.features.scales import standardise
from chartfuse.data.features.series import UNREAD_MEASUREMENTS
from chartfuse.data.features.summaries import STAY_SUMMARIES
from chartfuse.data.store import Store
from support.dense import dense
from support.exports import after, write_meds
from support.manual import card_prediction
from support.stores import event, note, store_of

HOURS = (5, 30, 48)
TIMES = "task.at=[5h,30h,48h]"


def random_events(stay):
    rng = np.random.default_rng(stay)
    hours = rng.permutation(120)[:40] / 2
    names = rng.choice(["a", "b", "aspirin", "stent"], 40)
    return [
        event(hour, name, rng.integers(20) if len(name) == 1 else None, known=hour + rng.choice([0, 12]))
        for hour, name in zip(hours, names, strict=True)
    ]


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    store = store_of(tmp_path_factory.mktemp("repeated"), events=random_events)
    return Features(chartfuse.featurize("emr-mortality", TIMES, store=store.path))


def known_by(stay, hours):
    events = [item for item in random_events(int(stay)) if item["known"] <= after(hours)]
    return sorted(events, key=lambda item: item["time"])


def step_of(item):
    return max(int(np.ceil((item["time"] - after(0)).total_seconds() / 3600)) - 1, 0)


def test_an_event_is_stored_once_however_many_samples_read_it(repeated):
    stored = len(repeated.arrays["event_values"]) + len(repeated.arrays["code_numbers"])
    assert repeated.samples.height == 60 * len(HOURS)
    assert stored == sum(len(known_by(stay, 48)) for stay in range(1, 61))


def test_each_sample_reads_the_codes_that_were_known_by_its_own_cut_off(repeated):
    assert (repeated.spec.codes, list(repeated.spec.series.variables)) == (["aspirin", "stent"], ["a", "b"])
    expected = np.zeros((repeated.samples.height, 8, 2))
    for sample, (stay, at) in enumerate(repeated.samples["id", "at"].rows()):
        for item in known_by(stay, int(at[:-1])):
            if item["value"] is None:
                expected[sample, step_of(item) // 6, repeated.spec.codes.index(item["name"])] += 1
    np.testing.assert_equal(dense(repeated)["codes"], expected)


def test_each_samples_summaries_are_of_what_was_known_by_its_own_cut_off(repeated):
    series = repeated.spec.series
    scale = series.variables["a"]
    count = len(STAY_SUMMARIES)
    windows = dense(repeated)["windows"]
    for sample, (stay, at) in enumerate(repeated.samples["id", "at"].rows()):
        hours = int(at[:-1])
        items = [item for item in known_by(stay, hours) if item["name"] == "a"]
        steps = np.array([step_of(item) for item in items])
        raw = np.array([item["value"] for item in items], float)
        values = standardise(raw, scale.center, scale.spread)
        recent = steps >= hours // 2

        expected = [np.nan] * 6 + [0, 0, np.nan]
        if items:
            recent_mean = values[recent].mean() if recent.any() else np.nan
            counts = np.log1p([len(values), recent.sum()])
            total = np.arcsinh(raw[recent].sum() / scale.spread)
            expected = [values.mean(), values.min(), values.max(), values[0], values[-1], recent_mean, *counts, total]
        scaled = standardise(
            (np.array(expected) - series.summary_centers[:count]) / series.summary_spreads[:count], 0, 1
        )
        np.testing.assert_allclose(repeated.arrays["summaries"][sample, :count], scaled, atol=1e-5)
        if len(first := values[steps < 6]):
            np.testing.assert_allclose(windows[sample, 0, :3], [first.mean(), first.min(), first.max()], atol=1e-5)


def test_a_stated_history_reaches_back_before_the_stay(tmp_path):
    days = (3000, 300, 30, 3)
    store = store_of(tmp_path, events=lambda n: [event(-24 * day, "I50", None) for day in days])
    features = Features(chartfuse.featurize("emr-history", store=store.path))
    # Back from hour 24, the windows end after 1, 5, 21, 85, 341, 1,365 and 5,461 days.
    assert dense(features)["codes"][0, :, 0].tolist() == [1, 0, 1, 1, 0, 1, 0]


def test_history_is_written_as_dated_lines_of_the_latest_codes(tmp_path):
    rows = [
        (1, after(-24 * 900), "ICD//E11"),
        (1, after(-24 * 400), "ICD//I50"),
        (1, after(-24 * 12), "ICD//I50"),
        (1, after(-24 * 12), "DRUG//furosemide"),
        (1, after(-2), "ADMISSION"),
        (1, after(1), "ICD//R57"),
    ]
    write_meds(tmp_path / "raw", pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row"))
    (tmp_path / "raw" / "metadata").mkdir()
    words = {"code": ["ICD//I50", "ICD//E11", "ICD//R57"], "description": ["Heart failure", "Diabetes", "Shock"]}
    pl.DataFrame(words).write_parquet(tmp_path / "raw" / "metadata" / "codes.parquet")
    chartfuse.prepare("meds", tmp_path / "raw", tmp_path / "store")
    store = Store(tmp_path / "store")
    samples = pl.concat(store.stays.with_columns(cutoff=after(hours)) for hours in (-24 * 399, 0))

    left_out = Counter()
    lines = history_lines(Events.of(store, samples), samples, store.manifest.descriptions, 3, left_out)
    assert left_out == {UNWRITTEN_CODES: 1}
    assert lines["sample", "text"].rows() == [
        (0, "501 days ago: Diabetes."),
        (0, "1 day ago: Heart failure."),
        (1, "12 days ago: DRUG furosemide; Heart failure."),
        (1, "Today: ADMISSION."),
    ]


@pytest.mark.parametrize(
    ("settings", "codes_left_out"),
    [
        ([], {}),
        (["series.max_codes=0", "text.history=1"], {UNWRITTEN_CODES: 2 * 60}),
        (["series.max_codes=1", "text.history=2"], {UNREAD_CODES: 60}),
    ],
)
def test_each_event_that_a_model_without_variables_leaves_out_is_counted_once(tmp_path, lm, settings, codes_left_out):
    def history(stay):
        codes = [event(1, "aspirin", None), event(2, "aspirin", None), event(3, "stent", None)]
        return [*codes, event(4, f"rare test {stay}", 7)]

    store = store_of(tmp_path, events=history)
    folder = chartfuse.featurize("emr-history", TIMES, f"text.model={lm('llama')}", *settings, store=store.path)
    features = Features(folder)
    assert features.left_out == {UNREAD_MEASUREMENTS: 60, **codes_left_out}
    assert not any("reached the model" in caution for caution in features.cautions)


def test_a_baseline_on_part_of_a_large_cohort_still_learns_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("chartfuse.data.batching.cohort_columns.MOST_FITTED_SAMPLES", 80)
    monkeypatch.setattr("chartfuse.data.batching.cohort_columns.SAMPLES_PER_BLOCK", 7)
    store = store_of(tmp_path, 240, events=lambda n: [event(1, "sepsis" if n % 3 == 0 else "sprain", None)])
    scores = chartfuse.train("emr-history", "model.fusion=logistic", store=store.path, out=tmp_path / "run")
    assert "fitted on 80 of the" in scores["baseline"]["model"]
    assert scores["baseline"]["test"] == scores["test"]["auroc"] == 1


def test_the_audit_finds_a_code_that_gives_the_label_away(tmp_path):
    def history(stay):
        return [event(1, f"drug {stay % 7}", None), *[event(2, "hospice", None)] * (stay % 3 == 0)]

    findings = chartfuse.inspect("emr-history", store=store_of(tmp_path, 120, events=history).path)["audit"]
    (alarm,) = (finding["result"] for finding in findings if finding["alarm"])
    assert "the code hospice" in alarm


@pytest.mark.slow
def test_workers_give_the_same_features_as_one_process(tmp_path, monkeypatch, lm):
    store = store_of(tmp_path, events=random_events, notes=lambda n: [note(1, f"Seen {n} times. <|endoftext|>")])
    settings = {"store": store.path, "text.model": lm("llama"), "text.history": 5}
    monkeypatch.setattr(cutoff, "PART_SAMPLES", 20)
    monkeypatch.setattr(workers.os, "process_cpu_count", lambda: 2)
    shared = chartfuse.featurize("emr-mortality", TIMES, settings, cache=tmp_path / "shared")
    monkeypatch.setattr(workers.os, "process_cpu_count", lambda: 1)
    alone = chartfuse.featurize("emr-mortality", TIMES, settings, cache=tmp_path / "alone")
    assert {"tokens.bin", "code_starts.bin"} < {path.name for path in alone.glob("*.bin")}
    assert all((shared / path.name).read_bytes() == path.read_bytes() for path in alone.glob("*.bin"))


@pytest.mark.parametrize("reading", [{}, {"series.max_codes": 0, "text.history": 8, "model.blend": 0}])
def test_a_model_learns_from_codes_alone_and_from_their_text(tmp_path, lm, reading):
    def history(stay):
        diagnosis = "sepsis" if stay % 3 == 0 else "sprain"
        return [event(-24 * (stay % 50), diagnosis, None), event(1, f"drug {stay % 7}", None)]

    store = store_of(tmp_path, 240, events=history)
    settings = {"store": store.path, "text.model": lm("llama"), "train.epochs": 6, "train.batch_size": 16}
    quick = {"model.members": 1, "model.width": 16, "model.dropout": 0.1, "report.enabled": not reading}
    assert chartfuse.train("emr-history", settings, quick, reading, out=tmp_path / "run")["test"]["auroc"] > 0.95

    model = chartfuse.load(tmp_path / "run")
    own = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    again = own.select("id").join(model.predict(store.path), "id", maintain_order="left")
    np.testing.assert_allclose(again["probability"], own["probability"], atol=1e-4)

    effects = model.explain("3", tmp_path / "page.html").effects
    without = store_of(tmp_path / "edited", 3, events=lambda stay: history(stay)[1:])
    before, after = (model.predict(path).filter(id="3")["probability"].item() for path in (store.path, without.path))
    assert effects["sepsis"] == pytest.approx(before - after, abs=1e-5)
    assert effects["sepsis"] > abs(effects["drug 3"])
    assert "recorded once, 72.0 hours before admission" in (tmp_path / "page.html").read_text()
    assert card_prediction(tmp_path / "run").height == 1
