"""Where an item lies in a sample's input, which spellings are one, and what the run is told of unused inputs."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import chartfuse
from chartfuse.data.features.cache import Features
from chartfuse.data.features.notes import notes_to_read
from chartfuse.data.tasks.samples import draw_samples
from chartfuse.data.tasks.settings import TaskSettings
from support.dense import dense, encoded_densely
from support.exports import after
from support.stores import category, event, note, store_of


def features(store, *settings):
    return Features(chartfuse.featurize("emr-mortality", "model.fusion=logistic", *settings, store=store.path))


def samples_of(store, **task):
    return draw_samples(store.stays, TaskSettings(**task), store.manifest).samples


def encoded(featurizer, store):
    return encoded_densely(featurizer, store, samples_of(store))


def read_notes(spec, store, **task):
    return notes_to_read(store, samples_of(store, **task)[:1], spec)["slot", "text"].rows()


def as_format_1(featurizer):
    featurizer.spec = featurizer.spec.model_copy(
        update={"grid": featurizer.spec.grid.model_copy(update={"placed_by": "known"})}
    )
    return featurizer


@pytest.fixture(scope="module")
def charted_late(tmp_path_factory):
    """The first reading and the first note are signed after the second, and the last ones after the cut-off."""
    return store_of(
        tmp_path_factory.mktemp("late"),
        events=lambda n: [event(2.5, "map", 90, known=9.5), event(4.5, "map", 50), event(47, "map", 20, known=49)],
        notes=lambda n: [note(47, "late", known=49), note(4.5, "second"), note(2.5, "first", known=9.5)],
    )


def test_items_lie_where_they_were_measured_or_written_if_known_by_the_cut_off(charted_late):
    found = features(charted_late)
    assert np.flatnonzero(dense(found)["counts"][0]).tolist() == [2, 4]
    assert dense(found)["series"][0, 2] > dense(found)["series"][0, 4]
    assert read_notes(found.spec, charted_late) == [(0, "first"), (5, "second")]
    assert read_notes(found.spec, charted_late, at="9h") == [(0, "second")]


def test_a_model_of_format_1_places_items_where_they_became_known(charted_late):
    featurizer = as_format_1(features(charted_late).featurizer)
    assert np.flatnonzero(encoded(featurizer, charted_late)["counts"][0]).tolist() == [4, 9]
    assert read_notes(featurizer.spec, charted_late) == [(0, "second"), (10, "first")]


def test_a_run_begun_in_format_1_keeps_the_features_that_its_checkpoints_fit(tmp_path):
    store = store_of(tmp_path, events=lambda n: [event(1, ("Pulse", "PULSE")[n % 2], n)])
    (run := tmp_path / "run").mkdir()
    (run / "inputs.json").write_text(f'{{"store": "{store.manifest.fingerprint}"}}')
    assert len(features(store, f"out={run}").spec.series.variables) == 1
    (run / "checkpoints" / "step-00000002").mkdir(parents=True)
    spec = features(store, f"out={run}").spec
    assert (list(spec.series.variables), spec.format) == (["PULSE", "Pulse"], 1)


def test_an_item_without_a_time_is_read_only_by_a_sample_without_a_cut_off(tmp_path, charted_late):
    spec, untimed = features(charted_late).spec, {"notes": lambda n: [note(None, "undated")]}
    assert read_notes(spec, store_of(tmp_path / "timed", **untimed)) == []
    texts = store_of(tmp_path / "texts", **untimed, admitted=lambda n: None)
    assert read_notes(spec, texts) == [(0, "undated")]


def test_years_of_history_get_wider_steps_and_the_last_days_keep_theirs(tmp_path):
    hours = [0.5, 20.5, *(24 * 30 * month for month in range(1, 61))]
    store = store_of(
        tmp_path,
        admitted=lambda n: after(-hours[-1]),
        events=lambda n: [event(-hour, "weight", 60 + n) for hour in hours],
    )
    labels = store.stays.select(stay_id="id", label="died", prediction_time=after(0))
    labels.write_csv(tmp_path / "labels.csv")
    found = features(store, f"task.labels={tmp_path}/labels.csv")
    counts, edges = dense(found)["counts"][0, :, 0], found.spec.grid.edges
    assert np.flatnonzero(counts[-48:]).tolist() == [27, 47]
    assert timedelta(seconds=int(edges[-1])) > timedelta(hours=hours[-1])
    assert counts.tolist() == np.histogram([edges[-1] - 3600 * hour - 1 for hour in hours], edges)[0].tolist()
    assert counts.max() < len(hours) / 2
    assert features(store, f"task.labels={tmp_path}/labels.csv", "series.windows=8").spec.grid.steps == 48


def spelled(folder, spell):
    return store_of(
        folder,
        static=lambda n: [category(spell(n, "Größe"), spell(n, "Tall" if n % 2 else "Short"))],
        events=lambda n: [event(1, spell(n, "Lactate"), n)],
    )


def test_names_and_categories_match_in_any_case_in_training_and_in_new_data(tmp_path):
    clean = features(spelled(tmp_path / "clean", lambda n, word: word))
    mixed = features(spelled(tmp_path / "mixed", lambda n, word: word.upper() if n % 5 < 2 else word))
    assert mixed.spec.static.categories == clean.spec.static.categories == {"Größe": ["Short", "Tall"]}
    new = encoded(clean.featurizer, spelled(tmp_path / "new", lambda n, word: word.lower()))
    for name in ("categories", "series", "summaries"):
        np.testing.assert_equal(dense(mixed)[name], dense(clean)[name])
        np.testing.assert_equal(new[name], dense(clean)[name])


@pytest.mark.parametrize(
    ("values", "is_number", "categories"),
    [
        ([(1.5, "1.5"), (None, "-"), (None, "none"), (2, "2")], True, None),
        ([(1, "yes"), (0, "no")], True, None),
        ([(0, "no"), (0, "no"), (0, "no"), (None, "mild")], False, ["mild", "no"]),
        ([(None, "-"), (None, "+"), (None, "++"), (3, "3")], False, ["+", "++", "-", "3"]),
        ([(1, "1"), (2, "2"), (3, "3"), (None, "4a")], True, ["4a"]),
    ],
)
def test_a_field_of_numbers_and_words_loses_neither(tmp_path, values, is_number, categories):
    def static(n):
        number, word = values[n % len(values)]
        return [category("field", word) | {"number": number}]

    spec = features(store_of(tmp_path, 120, static=static)).spec.static
    assert ("field" in spec.numbers, spec.categories.get("field")) == (is_number, categories)


def test_inputs_that_give_the_model_nothing_are_named(tmp_path):
    def static(n):
        usual = [category("sex", "mf"[n % 2]), category("complaint", f"pain for {n} hours"), category("site", "east")]
        return [*usual, category("ward", "ab"[n % 2]) | {"time": after(60)}]

    late = {"events": lambda n: [event(1, "pulse", n, known=50)], "notes": lambda n: [note(1, "Seen.", known=50)]}
    store = store_of(tmp_path, static=static, **late)
    notes, measurements, rare, scarce, constant = features(store).cautions
    assert "Notes reached none of the" in notes
    assert "None of the store's 60 measurements" in measurements
    assert (": complaint." in rare, ": ward." in scarce, ": site." in constant) == (True, True, True)
    assert features(store, "task.at=72h").cautions == [rare, constant]


@pytest.mark.parametrize("harm", [lambda data: data[:-4], lambda data: data[:-4] + b"xxxx", None])
def test_a_damaged_cache_is_made_again(charted_late, tmp_path, harm, capsys):
    folder = features(charted_late, f"cache={tmp_path}").folder
    whole = {path: path.read_bytes() for path in folder.iterdir()}
    for name in ("event_values.bin", "samples.parquet", "features.json", "contents.json"):
        (folder / name).write_bytes(harm(whole[folder / name])) if harm else (folder / name).unlink()
        features(charted_late, f"cache={tmp_path}")
        assert "is damaged, so it is made again" in capsys.readouterr().err
        assert {path: path.read_bytes() for path in folder.iterdir()} == whole


def test_features_are_found_again_wherever_their_label_table_lies(charted_late, tmp_path):
    def folder(name, label):
        charted_late.stays.select(stay_id="id", label=label).write_csv(tmp_path / name)
        return features(charted_late, f"task.labels={tmp_path / name}").folder

    assert (
        folder("one.csv", pl.col("died")) == folder("other.csv", pl.col("died")) != folder("one.csv", ~pl.col("died"))
    )
