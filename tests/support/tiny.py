"""Tiny random language models of real architectures."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from chartfuse.data.synth.neiss import DETAILS, STORIES
from chartfuse.data.synth.notes import ENGLISH, NoteWriter

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
GROUPED = {**SIZES, "num_key_value_heads": 2, "head_dim": 8}
# Each architecture's settings, and the layout that it should take.
ARCHITECTURES = {
    "llama": (GROUPED, "tree"),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 4}, "tree"),
    "qwen2": (GROUPED, "tree"),
    "qwen3": (GROUPED, "tree"),
    "mistral": ({**GROUPED, "sliding_window": 6}, "tree"),
    "gemma2": ({**GROUPED, "sliding_window": 6, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8}, "tree"),
    "bert": (SIZES, "packed"),
    "roberta": (SIZES, "packed"),
    "longformer": ({**SIZES, "attention_window": 8}, "padded"),
    "lfm2": ({**GROUPED, "layer_types": ["conv", "full_attention"]}, "padded"),
}


def tokenizer(framed=False):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    text = " ".join([*DETAILS, *(telling for tellings, _ in STORIES for telling in tellings)]).lower()
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<s>", "<pad>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    notes = [NoteWriter(ENGLISH, 0, 100, seed).admission(True) + " shock" for seed in range(20)]
    backend.train_from_iterator([text, " male female child adult elderly white home head face", *notes], trainer)
    if framed:
        backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    return backend


def save_lm(folder, architecture, seed=0, **changes):
    settings = {"vocab_size": 1024, "initializer_range": 0.1, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(architecture, **settings | ARCHITECTURES[architecture][0] | changes)
    encoder = architecture in ("bert", "roberta", "longformer")
    torch.manual_seed(seed)
    kind = transformers.AutoModelForMaskedLM if encoder else transformers.AutoModelForCausalLM
    kind.from_config(config).save_pretrained(folder)
    specials = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer(encoder), **specials).save_pretrained(folder)
    return folder


def save_multimodal_lm(folder):
    """Gemma 3 with a vision tower, as MedGemma is. The tower is as wide as the text, so shapes tell nothing apart."""
    save_lm(folder, "llama")
    text = {**GROUPED, "vocab_size": 1024, "initializer_range": 0.1, "bos_token_id": 0, "pad_token_id": 1}
    vision = {**SIZES, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder
