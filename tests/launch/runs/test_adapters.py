"""Adapters as people have them, through `merge`, `text.adapter` and `adapt`. Plain PEFT says what each one means."""

import json
import math
import warnings
from fnmatch import fnmatch

import huggingface_hub
import numpy as np
import peft
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import chartfuse
from chartfuse import InputError
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.next_token import collate_text
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.cache import Features
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.fusion.settings import TextSettings
from chartfuse.fusion.text.loading import Placement, load_lm, using_peft
from chartfuse.fusion.text.names import text_body
from chartfuse.fusion.text.probe import token_states
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.assembly import build_model, build_next_token_model
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from chartfuse.launch.training.saved_adapter import save_adapter
from support import tiny
from support.runs import probabilities, train_on_ranks, weight_gap

WEIGHTS = "adapter_model.safetensors"
TEXT = "The nurse found sleep stable at 5 minutes past the hour."
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
TERMS = [" minutes past the hour", "<dose>"]
INNER = {"target_modules": ["q_proj", "down_proj"]}
SIZE = tiny.tokenizer().get_vocab_size()
BOTH_TABLES = ["embed_tokens", "lm_head"]

# The base LM, how it was loaded and changed, and PEFT's settings.
CASES = {
    "headless": ("untied", {"kind": AutoModel}, INNER),
    "classifier": ("untied", {"kind": AutoModelForSequenceClassification}, INNER | {"task_type": "SEQ_CLS"}),
    "gpt2 headless": ("gpt2", {"kind": AutoModel}, {"target_modules": ["c_attn", "wte"]}),
    "tied embedding": ("tied", {}, {"target_modules": ["embed_tokens"]}),
    "tied head": ("tied", {"grown": True}, {"target_modules": ["lm_head", "v_proj"]}),
    "tied both": ("tied", {"grown": True}, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "tied copy": ("tied", {}, INNER | {"modules_to_save": ["embed_tokens"]}),
    "tied copies": (
        "tied",
        {"grown": True},
        INNER | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "tied rows": ("tied", {"grown": True}, INNER | {"trainable_token_indices": [SIZE + 1, 70, SIZE]}),
    "grown": ("untied", {"grown": True}, INNER),
    "grown with LoRA": ("untied", {"grown": True}, {"target_modules": BOTH_TABLES}),
    "shrunk copies": ("padded", {"grown": True}, INNER | {"modules_to_save": BOTH_TABLES}),
    "patterns": (
        "untied",
        {"kind": AutoModel},
        INNER | {"rank_pattern": {"^layers.1.mlp.down_proj": 6}, "alpha_pattern": {"q_proj": 3}, "use_rslora": True},
    ),
    "one layer": ("untied", {}, INNER | {"layers_to_transform": [1]}),
    "multimodal": ("vision", {}, {"target_modules": ["q_proj", "embed_tokens"]}),
    "multimodal headless": ("vision", {"kind": AutoModel}, INNER),
}
every_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")
    return {
        "untied": tiny.save_lm(folder / "untied", "llama", vocab_size=SIZE),
        "tied": tiny.save_lm(folder / "tied", "llama", vocab_size=SIZE, tie_word_embeddings=True),
        "padded": tiny.save_lm(folder / "padded", "llama"),
        "gpt2": tiny.save_lm(folder / "gpt2", "gpt2"),
        "vision": tiny.save_multimodal_lm(folder / "vision"),
    }


def save_peft_adapter(folder, base, settings, kind=AutoModelForCausalLM, grown=False, **saving):
    """Returns PEFT's model, in which every trained weight is random, and its tokenizer."""
    torch.manual_seed(1)
    model, tokenizer = kind.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    if grown:
        tokenizer.add_tokens(TERMS)
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with warnings.catch_warnings(action="ignore"), using_peft():
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, **settings))
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.data.normal_(std=0.1)
        adapted.save_pretrained(folder, **saving)
    return adapted.eval(), tokenizer


def from_case(case, bases, folder):
    base, loading, settings = CASES[case]
    adapted, tokenizer = save_peft_adapter(folder, bases[base], settings, **loading)
    return bases[base], adapted, torch.tensor([[70, *tokenizer.encode(f"{TEXT} <dose>")]])


def states_of(model, ids):
    return text_body(model.get_base_model() if isinstance(model, peft.PeftModel) else model)(ids).last_hidden_state


def rename(folder, old, new):
    tensors = load_file(folder / WEIGHTS)
    save_file({key.replace(old, new): tensor.clone() for key, tensor in tensors.items()}, folder / WEIGHTS)


def inputs_for(recipe, settings, base, adapter):
    inputs = Inputs(load_recipe(recipe, [settings, {"text": {"model": base, "adapter": adapter, "glossary": None}}]))
    return inputs, Engine(inputs.recipe.train)


@every_case
def test_a_merged_lm_computes_what_the_adapter_does(case, bases, tmp_path, recwarn):
    _, adapted, ids = from_case(case, bases, tmp_path / "adapter")
    recwarn.clear()
    merged = chartfuse.merge(tmp_path / "adapter", tmp_path / "merged")
    assert not [str(warning.message) for warning in recwarn]
    model = CASES[case][1].get("kind", AutoModelForCausalLM).from_pretrained(merged)
    assert [70, *AutoTokenizer.from_pretrained(merged).encode(f"{TEXT} <dose>")] == ids[0].tolist()
    assert torch.allclose(model(ids)[0], adapted(ids)[0], atol=1e-4)


@every_case
def test_the_note_encoder_starts_with_the_adapters_states(case, bases, stays, tmp_path):
    base, adapted, ids = from_case(case, bases, tmp_path)
    inputs, engine = inputs_for("mimic3-mortality", stays, base, tmp_path)
    features = Features(inputs.features())
    lm = build_model(inputs.recipe, features.spec, inputs.lm, engine, inputs.adapter).lm
    assert features.featurizer.chunker([f"{TEXT} <dose>"])[0] == [ids[0, 1:].tolist()]
    (found,) = token_states(lm, Ragged.from_rows(ids.tolist()), engine.device)
    assert torch.allclose(found, states_of(adapted, ids)[0], atol=1e-4)


@every_case
def test_adapt_starts_with_the_adapters_loss_and_hands_on_all_of_it(case, bases, adapting, tmp_path):
    base, adapted, ids = from_case(case, bases, tmp_path / "start")
    inputs, engine = inputs_for("adapt-notes", adapting, base, tmp_path / "start")
    arrays = NoteCorpus(inputs.features()).arrays
    model = build_next_token_model(inputs, None, engine)
    loss = model.train()(collate_text(arrays, MicroBatch(np.array([0]), slices=1), "padded"))
    loss.backward()
    trained = {name: parameter.data for name, parameter in model.adapter_parameters().items()}
    save_adapter(tmp_path / "new", inputs, trained, model.carried, None, {})

    whole = AutoModelForCausalLM.from_pretrained(base)
    if CASES[case][1].get("grown"):
        whole.resize_token_embeddings(len(AutoTokenizer.from_pretrained(tmp_path / "new")), mean_resizing=False)
    with using_peft():
        new = peft.PeftModel.from_pretrained(whole, tmp_path / "new", is_trainable=True, strict_adapter_check="error")
    assert torch.allclose(states_of(new.eval(), ids), states_of(adapted, ids), atol=1e-4)
    if "kind" not in CASES[case][1]:
        assert torch.allclose(new(ids).logits, adapted(ids).logits, atol=1e-4)
    assert any("vision_tower" in key for key in load_file(tmp_path / "new" / WEIGHTS)) == ("multimodal" in case)
    assert bool(model.carried.cautions) == (case == "classifier")

    windows = [torch.tensor(arrays.chunks[chunk]).long() for chunk in arrays.note_chunks[0]]
    expected = sum(
        torch.nn.functional.cross_entropy(new(one[None]).logits[0, :-1], one[1:], reduction="sum") for one in windows
    )
    expected.backward()
    slopes = {name.replace(".default", ""): parameter.grad for name, parameter in new.named_parameters()}
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for name, parameter in model.adapter_parameters().items():
        assert (parameter.grad - slopes[name]).norm() <= 1e-4 * slopes[name].norm()


@pytest.mark.parametrize(
    ("base", "old", "new"),
    [
        ("untied", "base_model.model.model.", "base_model.model.encoder.llm.model."),
        ("untied", "base_model.model.model.", "base_model.model.model.language_model."),
        ("vision", "model.model.language_model.", "model.language_model.model."),
        ("vision", "model.model.vision_tower.", "model.vision_tower.vision_model."),
    ],
)
def test_any_prefix_of_the_keys_will_do(bases, tmp_path, base, old, new):
    adapted, _ = save_peft_adapter(tmp_path / "adapter", bases[base], INNER)
    rename(tmp_path / "adapter", old, new)
    merged = AutoModelForCausalLM.from_pretrained(chartfuse.merge(tmp_path / "adapter", tmp_path / "merged"))
    expected = adapted.merge_and_unload().state_dict()
    assert all(torch.allclose(weight, expected[name], atol=1e-6) for name, weight in merged.state_dict().items())


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["norm"]}, {"bias": "all"}])
def test_what_is_not_plain_lora_is_refused_by_training_and_merged(bases, stays, tmp_path, settings):
    adapted, _ = save_peft_adapter(tmp_path / "adapter", bases["untied"], INNER | settings, AutoModel)
    with pytest.raises(InputError, match=f"not plain LoRA.*{next(iter(settings))}.*chartfuse merge"):
        chartfuse.train(
            "mimic3-mortality",
            stays,
            {"text": {"model": bases["untied"], "adapter": tmp_path / "adapter"}},
            out=tmp_path / "run",
        )
    merged, ids = chartfuse.merge(tmp_path / "adapter", tmp_path / "merged"), torch.arange(9, 30)[None]
    assert torch.allclose(AutoModel.from_pretrained(merged)(ids)[0], adapted(ids)[0], atol=1e-4)


def test_an_encoders_adapter_is_merged_even_with_lora_on_its_pooler(lm, tmp_path):
    adapted, _ = save_peft_adapter(tmp_path / "adapter", lm("bert"), {"target_modules": "all-linear"}, AutoModel)
    merged, ids = chartfuse.merge(tmp_path / "adapter", tmp_path / "merged"), torch.arange(9, 30)[None]
    assert torch.allclose(AutoModel.from_pretrained(merged)(ids)[0], adapted(ids)[0], atol=1e-4)


def test_a_loaded_lm_does_not_depend_on_its_file(tmp_path):
    base = tiny.save_lm(tmp_path / "lm", "llama")
    model = load_lm(base, TextSettings(), Placement(), with_head=True)
    expected = {name: weight.clone() for name, weight in model.state_dict().items()}
    with (base / "model.safetensors").open("r+b") as file:
        file.write(bytes((base / "model.safetensors").stat().st_size))
    assert all(torch.equal(weight, expected[name]) for name, weight in model.state_dict().items())


def test_lora_targets_may_name_the_embedding_and_the_head(bases, adapting, tmp_path):
    own = {"text.model": bases["tied"], "lora.targets": BOTH_TABLES, "train.max_steps": 2}
    with pytest.raises(InputError, match="cannot train added tokens beside LoRA on embed_tokens"):
        chartfuse.adapt("adapt-notes", adapting, own, out=tmp_path / "refused")
    scores = chartfuse.adapt("adapt-notes", adapting, own, {"text.glossary": None}, out=tmp_path / "run")["test"]
    assert scores["perplexity"] < scores["base_perplexity"]
    assert len(load_file(tmp_path / "run" / "adapter" / WEIGHTS)) == 4


def test_an_adapter_that_cannot_be_right_is_refused_by_name(bases, stays, tmp_path):
    def refused(name, message, base=bases["untied"]):
        with pytest.raises(InputError, match=message):
            chartfuse.merge(tmp_path / name, tmp_path / "merged", lm=base)
        settings = {"text": {"model": base, "adapter": tmp_path / name}}
        with pytest.raises(InputError, match=message):
            chartfuse.train("mimic3-mortality", stays, settings, out=tmp_path / "run")

    save_peft_adapter(tmp_path / "rowless", bases["untied"], INNER, grown=True, save_embedding_layers=False)
    refused("rowless", "2 added tokens, but no rows of the embedding")
    save_peft_adapter(tmp_path / "plain", bases["untied"], INNER)
    refused("plain", r"layers\.1\.", tiny.save_lm(tmp_path / "shallow", "llama", num_hidden_layers=1))
    refused("plain", r"lacks layers\.2\.", tiny.save_lm(tmp_path / "deep", "llama", num_hidden_layers=3))
    assert not (tmp_path / "merged").exists()


def test_a_model_keeps_its_adapters_rows_and_tokens(bases, stays, tmp_path):
    save_peft_adapter(tmp_path / "adapter", bases["tied"], {"target_modules": ["embed_tokens", "q_proj"]}, grown=True)
    settings = {"text": {"model": bases["tied"], "adapter": tmp_path / "adapter"}, "train.max_steps": 2}
    chartfuse.train("mimic3-mortality", stays, settings, out=tmp_path / "run")
    (tmp_path / "adapter").rename(tmp_path / "gone")
    own = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(tmp_path / "run", stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_a_multimodal_lm_is_adapted_with_a_glossary_and_merged_whole(bases, adapting, tmp_path):
    (bases["vision"] / "preprocessor_config.json").write_text("{}")
    scores = chartfuse.adapt("adapt-notes", adapting, {"text.model": bases["vision"]}, out=tmp_path / "run")["test"]
    merged = chartfuse.merge(tmp_path / "run", tmp_path / "merged")
    model = AutoModelForCausalLM.from_pretrained(merged)
    corpus = NoteCorpus(chartfuse.featurize("adapt-notes", adapting, {"text.model": bases["vision"]}))
    chunks = corpus.arrays.chunks.take(corpus.arrays.note_chunks.take(corpus.rows("test")).values)
    with torch.no_grad():
        windows = [torch.tensor(chunks[row]).long() for row in range(len(chunks))]
        nats = sum(
            torch.nn.functional.cross_entropy(model(one[None]).logits[0, :-1], one[1:], reduction="sum")
            for one in windows
        )
    assert scores["perplexity"] == pytest.approx(math.exp(nats / scores["tokens"]), rel=1e-4)
    assert type(model) is transformers.Gemma3ForConditionalGeneration
    assert (merged / "preprocessor_config.json").is_file()


def test_the_chat_template_is_the_adapters_or_else_the_base_lms(tmp_path):
    def merged_template():
        merged = chartfuse.merge(tmp_path / "adapter", tmp_path / "merged", overwrite=True)
        return AutoTokenizer.from_pretrained(merged).chat_template

    base = tiny.save_lm(tmp_path / "lm", "llama")
    save_peft_adapter(tmp_path / "adapter", base, INNER, grown=True)
    (base / "chat_template.jinja").write_text(TEMPLATE)
    assert merged_template() == TEMPLATE
    (tmp_path / "adapter" / "chat_template.jinja").write_text(f"Note: {TEMPLATE}")
    assert merged_template() == f"Note: {TEMPLATE}"


def test_merge_fetches_the_chat_template_that_a_cached_lm_lacks(tmp_path, monkeypatch):
    name, commit = "clinic/small-lm", "c" * 40
    cached = tmp_path / "hub" / "models--clinic--small-lm"
    base = tiny.save_lm(cached / "snapshots" / commit, "llama")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    save_peft_adapter(tmp_path / "adapter", base, INNER)

    def download(asked, revision, allow_patterns):
        assert (asked, revision) == (name, commit)
        if any(fnmatch("chat_template.jinja", pattern) for pattern in allow_patterns):
            (base / "chat_template.jinja").write_text(TEMPLATE)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    merged = chartfuse.merge(tmp_path / "adapter", tmp_path / "merged", lm=name)
    assert AutoTokenizer.from_pretrained(merged).chat_template == TEMPLATE


def test_a_merged_lm_that_saw_held_out_patients_is_refused(stays, adapter_run, tmp_path, capsys):
    settings = stays | {"text.model": chartfuse.merge(adapter_run, tmp_path / "merged")}
    with pytest.raises(InputError, match=r"has seen \d+ of this run's validation or test patients"):
        chartfuse.featurize("mimic3-mortality", settings, "split.seed=1")
    info = json.loads((path := tmp_path / "merged" / "merged.json").read_text())
    path.write_text(json.dumps(info | {"origins": [info["origins"][0] | {"folder": str(tmp_path / "gone")}]}))
    chartfuse.featurize("mimic3-mortality", settings)
    assert "cannot tell whether it has seen these patients" in capsys.readouterr().err


@pytest.mark.slow
def test_zero_3_reads_a_multimodal_lm_and_an_adapters_own_tables(bases, adapting, stays, tmp_path):
    settings = {"target_modules": ["q_proj", *BOTH_TABLES]}
    save_peft_adapter(tmp_path / "start", bases["vision"], settings, grown=True)
    own = {"text.model": bases["vision"], "text.adapter": tmp_path / "start", "train.max_steps": 2}
    cases = {"adapt-notes": adapting | own | {"text.glossary": None}, "mimic3-mortality": stays | own}
    chartfuse.adapt("adapt-notes", cases["adapt-notes"], out=tmp_path / "adapt-notes")
    chartfuse.train("mimic3-mortality", cases["mimic3-mortality"], out=tmp_path / "mimic3-mortality")
    partitioned = [(name, one | {"train.zero_stage": 3, "out": tmp_path / f"{name}-3"}) for name, one in cases.items()]
    train_on_ranks(partitioned, tmp_path)
    for name in cases:
        one, two = (json.loads((tmp_path / run / "metrics.json").read_text())["test"] for run in (name, f"{name}-3"))
        assert two == pytest.approx(one, rel=1e-4)
        assert weight_gap(tmp_path / name, tmp_path / f"{name}-3") < 1e-5
