import pytest

import chartfuse
from chartfuse import InputError
from chartfuse.launch.recipe import load_recipe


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


@pytest.mark.parametrize(("text", "message"), [("seed: 1\nseed: 2", "line 2.*repeated"), ("a: [", "not valid YAML")])
def test_a_broken_file_names_its_line(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize("name", chartfuse.recipes())
def test_a_printed_recipe_equals_the_shipped_one(tmp_path, name):
    (tmp_path / "copy.yaml").write_text(chartfuse.recipes()[name])
    assert load_recipe(tmp_path / "copy.yaml") == load_recipe(name)
