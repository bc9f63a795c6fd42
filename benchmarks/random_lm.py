"""A randomly initialised Llama of a real model's shape, for machines that cannot download one."""

from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from chartfuse.data.synth.neiss import DETAILS, STORIES
from chartfuse.data.synth.notes import ENGLISH, NoteWriter

KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
SHAPES = {
    "tiny": (32, 48, 2, 4, 2, 2000),
    "1b": (2048, 5632, 22, 32, 4, 32000),
    "8b": (4096, 14336, 32, 32, 8, 128256),
}


def random_lm(shape: str, folder: Path) -> Path:
    config = transformers.LlamaConfig(**dict(zip(KEYS, SHAPES[shape], strict=True)), bos_token_id=0, eos_token_id=0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = ByteLevelBPETokenizer()
    cases = " ".join([*DETAILS, *(telling for tellings, _ in STORIES for telling in tellings)]).lower()
    notes = [NoteWriter(ENGLISH, 0, 100, seed).admission(True) for seed in range(20)]
    words.train_from_iterator([cases, *notes], 2000, min_frequency=1, show_progress=False, special_tokens=["<s>"])
    specials = dict.fromkeys(("bos_token", "eos_token", "pad_token"), "<s>")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(words.to_str()), **specials
    ).save_pretrained(folder)
    return folder
