"""`adapt`, against Transformers' own loss and PEFT's own loading."""

import json
import math
import shutil

import numpy as np
import peft
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import chartfuse
from chartfuse import InputError
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.next_token import collate_text
from chartfuse.data.batching.order import MicroBatch
from chartfuse.data.features.cache import Features
from chartfuse.data.features.note_corpus import NoteCorpus
from chartfuse.data.store import Store
from chartfuse.fusion.text import head
from chartfuse.fusion.text.probe import token_states
from chartfuse.launch.distributed.engine import Engine
from chartfuse.launch.preparation.assembly import build_model, build_next_token_model, probe
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.recipe import load_recipe
from support import tiny
from support.exports import items
from support.runs import probabilities, resume_from, weight_gap, weights

TEXT = "Name: Known lastname 3. The nurse found sleep stable at 5 minutes past the hour."


def adapt(settings, out, *others):
    return chartfuse.adapt("adapt-notes", settings, *others, out=out)


def inputs_and_engine(recipe, *settings):
    inputs = Inputs(load_recipe(recipe, settings))
    return inputs, Engine(inputs.recipe.train)


def with_peft(folder, base):
    """Loads an adapter with no chartfuse code."""
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.AutoModelForCausalLM.from_pretrained(base),
    )
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True).eval(), tokenizer


def windows(arrays, rows):
    return [torch.tensor(arrays.chunks[chunk]).long()[None] for row in rows for chunk in arrays.note_chunks[row]]


def summed_loss(model, sequences):
    return sum(model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in sequences)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("qwen3", {"vocab_size": tiny.tokenizer().get_vocab_size()}),
        ("gemma2", {"final_logit_softcapping": 2.0}),
        ("lfm2", {}),
    ],
)
def test_the_packed_loss_and_its_gradients_are_transformers_own(adapting, tmp_path, monkeypatch, architecture, changes):
    settings = adapting | {"text.model": tiny.save_lm(tmp_path / "lm", architecture, **changes), "train.max_steps": 2}
    adapt(settings, tmp_path / "run")
    inputs, engine = inputs_and_engine("adapt-notes", settings, {"text.adapter": tmp_path / "run"})
    corpus = NoteCorpus(inputs.features())
    model, rows = build_next_token_model(inputs, corpus.spec.added, engine), np.array([0, 1, 2, 3, 1, 9, 20])
    probe(model.lm, 64, engine)
    monkeypatch.setattr(head, "CPU_BLOCK_LOGITS", 40_000)
    ours = model.train()(collate_text(corpus.arrays, MicroBatch(rows, slices=2), model.lm.layout))
    ours.backward()

    reference, _ = with_peft(tmp_path / "run" / "adapter", settings["text.model"])
    reference.set_attn_implementation("eager")
    theirs = summed_loss(reference, windows(corpus.arrays, rows))
    theirs.backward()
    expected = {name.replace(".default", ""): p.grad for name, p in reference.named_parameters() if p.requires_grad}
    found = {name: parameter.grad for name, parameter in model.adapter_parameters().items()}
    assert found.keys() == expected.keys()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    assert max(float((found[name] - expected[name]).norm() / expected[name].norm()) for name in found) < 1e-5


def test_the_scores_are_those_of_the_saved_adapter_and_of_the_base(adapting, adapter_run):
    scores = json.loads((adapter_run / "metrics.json").read_text())["test"]
    corpus = NoteCorpus(chartfuse.featurize("adapt-notes", adapting))
    adapted, tokenizer = with_peft(adapter_run / "adapter", adapting["text.model"])
    base = transformers.AutoModelForCausalLM.from_pretrained(adapting["text.model"])
    for model, prefix, role in ((adapted, "", "test"), (base, "base_", "base test")):
        sequences = windows(corpus.arrays, corpus.rows(role))
        with torch.no_grad():
            nats = summed_loss(model, sequences).item()
        size = sum(len(tokenizer.decode(ids[0, 1:]).encode()) for ids in sequences)
        assert scores[f"{prefix}perplexity"] == pytest.approx(
            math.exp(nats / sum(s.shape[1] - 1 for s in sequences)), 1e-4
        )
        assert scores[f"{prefix}bits_per_byte"] == pytest.approx(nats / math.log(2) / size, 1e-4)
    assert scores["tokens"] < scores["base_tokens"]
    assert "as sensitive as they are" in (adapter_run / "adapter" / "README.md").read_text()


def test_only_the_added_rows_are_saved_and_they_start_at_their_pieces_mean(adapting, tmp_path):
    adapt(adapting, tmp_path, "train.adapter_lr=1e-12", "train.max_steps=1")
    saved = {name: rows for name, rows in weights(tmp_path).items() if "lora_" not in name}
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapting["text.model"])
    table = transformers.AutoModel.from_pretrained(adapting["text.model"]).embed_tokens.weight
    assert [tuple(rows.shape) for rows in saved.values()] == [(2, 32)] * 2
    embedded = next(rows for name, rows in saved.items() if "embed_tokens" in name)
    assert torch.allclose(embedded[1], table[tokenizer.encode(" minutes past the hour")].mean(dim=0))


@pytest.mark.parametrize("layers", [None, 1])
def test_the_note_encoder_starts_with_the_adapted_lms_states(stays, adapter_run, layers):
    inputs, engine = inputs_and_engine("mimic3-mortality", stays, {"text": {"adapter": adapter_run, "layers": layers}})
    features = Features(inputs.features())
    lm = build_model(inputs.recipe, features.spec, inputs.lm, engine, inputs.adapter).lm
    probe(lm, 64, engine)
    reference, tokenizer = with_peft(adapter_run / "adapter", stays["text.model"])
    ids = tokenizer.encode(TEXT)
    assert features.featurizer.chunker([TEXT])[0] == [ids]
    assert max(ids) >= features.spec.added.first
    states = reference(torch.tensor([ids]), output_hidden_states=True).hidden_states
    expected = reference.base_model.model.model.norm(states[layers]) if layers else states[-1]
    assert torch.allclose(token_states(lm, Ragged.from_rows([ids]), engine.device)[0], expected[0], atol=1e-5)


def test_a_merged_lm_gives_the_adapters_logits(adapting, adapter_run, tmp_path):
    merged = chartfuse.merge(adapter_run, tmp_path / "merged")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter_run / "adapter")
    ids = transformers.AutoTokenizer.from_pretrained(merged)(TEXT, return_tensors="pt").input_ids
    assert torch.allclose(
        transformers.AutoModelForCausalLM.from_pretrained(merged)(ids).logits, adapted(ids).logits, atol=1e-4
    )


def test_the_fused_model_outlives_the_adapters_run(stays, adapter_run, tmp_path):
    copy = shutil.copytree(adapter_run, tmp_path / "adapted")
    chartfuse.train("emr-long-stay", stays, {"text.adapter": copy, "lora.rank": 9}, out=tmp_path / "run")
    shutil.rmtree(copy)
    own = pl.read_parquet(tmp_path / "run" / "predictions.parquet")
    again = own.select("id").join(chartfuse.predict(tmp_path / "run", stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5


def test_only_training_patients_distinct_notes_are_trained_on(adapting, adapter_run):
    settings = adapting | {"text.glossary": None}
    corpus, store = NoteCorpus(chartfuse.featurize("adapt-notes", settings)), Store(adapting["store"])
    notes = items(store, "notes").join(pl.read_parquet(adapter_run / "split.parquet"), "id")
    decode = tiny.tokenizer().decode
    read = [
        decode([t for ids in windows(corpus.arrays, [row]) for t in ids[0, 1:].tolist()])
        for row in corpus.rows("train")
    ]
    assert sorted(read) == sorted(set(notes.filter(split="train")["text"]))
    assert corpus.arrays.chunks.lengths.max() == 64


def test_neiss_narratives_are_read_without_their_diagnosis(small):
    settings = {key: value for key, value in small.items() if key != "model.width"}
    corpus = NoteCorpus(chartfuse.featurize("adapt-notes", settings))
    assert "DX" not in tiny.tokenizer().decode(corpus.arrays["tokens"].tolist())
    assert corpus.spec.excluded["no diagnosis marker in the narrative"] > 0


def test_an_adapter_that_saw_held_out_patients_is_refused(stays, adapter_run, tmp_path, capsys):
    with pytest.raises(InputError, match=r"has seen \d+ of this run's validation or test patients"):
        chartfuse.train("mimic3-mortality", stays, {"text.adapter": adapter_run, "split.seed": 1}, out=tmp_path / "run")
    chartfuse.featurize(
        "mimic3-mortality", stays, {"text.adapter": shutil.copytree(adapter_run / "adapter", tmp_path / "a")}
    )
    assert "cannot tell whether it has seen these patients" in capsys.readouterr().err


def test_an_adapter_for_another_lm_or_without_a_key_is_refused(stays, adapter_run, lm, tmp_path):
    def train(adapter, model):
        chartfuse.train("mimic3-mortality", stays, {"text": {"adapter": adapter, "model": model}}, out=tmp_path / "run")

    with pytest.raises(InputError, match=r"was made for .*llama"):
        train(adapter_run, lm("qwen2"))
    reference = transformers.AutoModelForCausalLM.from_pretrained(lm("llama"))
    peft.get_peft_model(reference, peft.LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained(
        foreign := tmp_path / "peft"
    )
    with pytest.raises(InputError, match="was made for another LM"):
        train(foreign, lm("gpt2"))
    tensors = load_file(foreign / "adapter_model.safetensors")
    save_file(dict(list(tensors.items())[:-1]), foreign / "adapter_model.safetensors")
    with pytest.raises(InputError, match=r"lacks layers\.1\.self_attn\.q_proj\.lora_B"):
        train(foreign, lm("llama"))


def test_an_interrupted_adaptation_with_augmentation_ends_like_an_uninterrupted_one(adapting, adapter_run, tmp_path):
    adapt(adapting, tmp_path / "whole", "augment.reorder=1")
    adapt(adapting, tmp_path / "run", "augment.reorder=1", "train.checkpoint_steps=4")
    adapt(adapting, resume_from(tmp_path / "run", 4), "augment.reorder=1")
    assert weight_gap(tmp_path / "run", tmp_path / "whole") == 0 < weight_gap(tmp_path / "run", adapter_run)


def test_qlora_adapts_trains_and_predicts(adapting, stays, tmp_path):
    wide = tiny.save_lm(tmp_path / "lm", "llama", hidden_size=64, intermediate_size=128, head_dim=16)
    four = {"text": {"model": wide, "quantize": "4bit"}, "train": {"validate_steps": 4}}
    scores = adapt(adapting, tmp_path / "adapted", four)["test"]
    assert scores["bits_per_byte"] < 0.98 * scores["base_bits_per_byte"]
    chartfuse.train("mimic3-mortality", stays, four, {"text.adapter": tmp_path / "adapted"}, out=tmp_path / "run")
    own, model = pl.read_parquet(tmp_path / "run" / "predictions.parquet"), chartfuse.load(tmp_path / "run")
    again = own.select("id").join(model.predict(stays["store"]), "id", maintain_order="left")
    assert np.abs(probabilities(again) - probabilities(own)).max() < 1e-5
    assert torch.uint8 in {parameter.dtype for parameter in model._model.parameters()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text.quantize": "4bit", "train.zero_stage": 3}, "ZeRO-3 cannot partition 4-bit weights"),
        ({"text.layers": 1}, "needs all of its layers"),
        ({"model.fusion": "late"}, "do not apply"),
        ({"text.model": "bert"}, "needs a causal LM"),
        ({"text.model": "roberta"}, "needs a causal LM"),
    ],
)
def test_what_cannot_work_is_refused_up_front(adapting, lm, tmp_path, changes, message):
    changes = {key: lm(value) if key == "text.model" else value for key, value in changes.items()}
    with pytest.raises(InputError, match=message):
        adapt(adapting, tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()


def test_a_corpus_without_notes_is_refused(adapting, stays_raw, tmp_path):
    chartfuse.prepare(
        "mimic3", [path for path in stays_raw.glob("*.gz") if "NOTE" not in path.name], tmp_path / "store"
    )
    with pytest.raises(InputError, match="has no notes to adapt to"):
        adapt(adapting, tmp_path / "run", {"store": tmp_path / "store"})
