from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import chartfuse
from chartfuse import InputError
from chartfuse.data.base.documents import dump_yaml, parse_yaml
from chartfuse.data.base.durations import seconds
from chartfuse.launch.recipe import Recipe, load_recipe


def test_overrides_lie_over_the_file_and_the_file_over_the_defaults(tmp_path):
    (tmp_path / "r.yaml").write_text("train: {epochs: 7, lr: 1e-2}\nlora.rank: 2\n")
    recipe = load_recipe(
        tmp_path / "r.yaml", ["train.epochs=9", {"lora": {"targets": "q_proj"}}, "text.fields=[no, 01]"]
    )
    assert (recipe.train.epochs, recipe.train.lr, recipe.train.batch_size) == (9, 0.01, 32)
    assert (recipe.lora.rank, recipe.lora.targets, recipe.text.fields) == (2, ["q_proj"], ["no", "01"])


@pytest.mark.parametrize("name", ["2024", "a: b #1", "x=y", "$HOME 'q'", "1e3"])
def test_a_path_stays_text(name):
    assert load_recipe("neiss-paper", [f"out={name}"]).out.name == name


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "unknown key train.epoch. Did you mean train.epochs"),
        ("epochs=3", "Did you mean train.epochs"),
        ("train.epochs=many", "train.epochs=many: Input should be a valid integer"),
        ("model.fusion=early", "model.fusion=early.*'hybrid'"),
        ("split.test=0.95", "no patients to train on"),
        ("train.epochs", "Write KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_key(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("neiss-paper", [override])


@pytest.mark.parametrize(
    ("text", "message"), [("seed: 1\nseed: 2", "line 2.*repeated"), ("a: [", "not valid YAML"), ("", "is empty")]
)
def test_a_broken_file_names_its_line(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize("name", chartfuse.recipes())
def test_a_printed_recipe_equals_the_shipped_one(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(chartfuse.recipes()[name])
    assert load_recipe(tmp_path / "copy.yaml") == load_recipe(name)


UNITS = {"min": "minutes", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
PIECES = [*"[]{}:,-.&*!|>'\"#=~ \n\x00", "<<: ", "!!int ", "null", "1", "0", "e9", "48h", "nan", "true", "a", "年"]
SCRAWL = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)


@given(
    st.integers(0, 99_999),
    st.sampled_from(["", ".0", ".5", ".25"]),
    st.sampled_from(["", " "]),
    st.sampled_from([*UNITS]),
)
def test_a_duration_is_as_long_as_it_says(whole, fraction, gap, unit):
    expected = timedelta(**{UNITS[unit]: float(f"{whole}{fraction}")})
    assert seconds(f"{whole}{fraction}{gap}{unit}") == expected.total_seconds()


@given(
    st.sampled_from([*Recipe.dotted_keys()]) | SCRAWL, SCRAWL | SCRAWL.map("[{}]".format) | SCRAWL.map("{{{}}}".format)
)
def test_any_override_is_refused_or_gives_a_recipe_that_survives_saving(key, value):
    try:
        recipe = load_recipe("emr-mortality", [f"{key}={value}"])
    except InputError:
        return
    assert Recipe.parse(parse_yaml(recipe.as_yaml(), "saved"), "saved") == recipe


@given(SCRAWL)
def test_any_yaml_is_refused_or_read_as_plain_text(text):
    with suppress(InputError):
        content = parse_yaml(text, "scrawl")
        assert parse_yaml(dump_yaml(content), "again") == content
