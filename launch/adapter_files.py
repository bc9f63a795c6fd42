"""Writes an adapter in PEFT's format, and merges one into a plain Transformers folder."""

from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel
from safetensors.torch import save
from torch import Tensor

from chartfuse.data.outputs import check_free, new_folder
from chartfuse.data.prepare import Location
from chartfuse.data.text.glossary import AddedTokens
from chartfuse.data.text.lm_files import BaseLM, lm_folder
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.fusion.text.backbone import ADDED_KEY
from chartfuse.fusion.text.loading import using_peft
from chartfuse.launch.adapters import WEIGHTS, Adapter, AdapterInfo, layer_of
from chartfuse.launch.inputs import Inputs

MERGED = "MERGED.md"
SENSITIVE = "An adapter can memorise the notes that it was trained on. It is as sensitive as they are."
CARD = """\
---
base_model: {base}
library_name: peft
tags: [lora, chartfuse]
---

# A LoRA adapter for clinical text

**{sensitive}**

`chartfuse adapt` trained it with the next-token loss on the training patients' notes of a corpus of kind `{corpus}`.
It has rank {rank}, alpha {alpha:g} and {added} added tokens. {remarks}

| Split | Notes | Perplexity | Base perplexity | Bits per byte | Base bits per byte |
|---|---|---|---|---|---|
{scores}

```python
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

model, tokenizer = AutoPeftModelForCausalLM.from_pretrained(FOLDER), AutoTokenizer.from_pretrained(FOLDER)
```

`PeftModel.from_pretrained(base, FOLDER)` works too. With added tokens, first grow the base's embeddings to the
tokenizer's length if they are shorter.
"""


def save_adapter(
    folder: Path, inputs: Inputs, weights: dict[str, Tensor], added: AddedTokens | None, metrics: dict[str, Any]
) -> None:
    assert inputs.base is not None
    assert inputs.vocabulary is not None
    recipe, base, corpus = inputs.recipe, inputs.base, inputs.store.manifest.corpus
    adapted = {layer_of(key) for key in weights if ".lora_" in key}
    tables = [key.removesuffix(f".{ADDED_KEY}").rpartition(".")[2] for key in weights if key.endswith(ADDED_KEY)]
    ids = list(range(added.first, added.first + len(added.pieces))) if added else None
    config = LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=base.name,
        revision=base.revision,
        r=recipe.lora.rank,
        lora_alpha=recipe.lora.alpha,  # type: ignore[arg-type]
        target_modules=sorted(adapted),
        trainable_token_indices=dict.fromkeys(tables, ids) if ids and len(tables) > 1 else ids,
        inference_mode=True,
    )
    remarks = "The notes were in lower case. " * recipe.text.lowercase + "The base was in 4 bits." * bool(
        recipe.text.quantize
    )
    names = ("n", "perplexity", "base_perplexity", "bits_per_byte", "base_bits_per_byte")
    scores = "\n".join(
        f"| {split} | {' | '.join(f'{own[name]:.5g}' for name in names)} |" for split, own in metrics.items()
    )
    facts = {"base": base.name, "corpus": corpus, "added": len(ids or []), "remarks": remarks, "scores": scores}
    with new_folder(folder) as scratch:
        config.save_pretrained(str(scratch))
        inputs.vocabulary.save(scratch, added)
        (scratch / WEIGHTS).write_bytes(save(weights, {"format": "pt"}))
        AdapterInfo(corpus=corpus, base=base, added=added).save(scratch, [scratch / WEIGHTS])
        card = CARD.format(sensitive=SENSITIVE, **recipe.lora.model_dump(), **facts)
        (scratch / "README.md").write_text(card, encoding="utf-8")


def merge(
    run: Location,
    out: Location,
    *,
    lm: Location | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write the base LM with an adapter folded in, in fp32. `lm` is where the base LM is, if it has moved."""
    adapter, out = Adapter(Path(run).expanduser()), Path(out).expanduser()
    check_free(out, overwrite, MERGED)
    if adapter.info:
        folder = adapter.info.base.find(lm, trust_remote_code)
    else:
        folder = lm_folder(name := str(lm or adapter.base_name), trust_remote_code)
        adapter.check_base(BaseLM.of(name, folder))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # bf16 would round most of the update away.
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", trust_remote_code=trust_remote_code
    )
    tokenizer, _ = VocabularySource(folder, trust_remote_code).pretrained()
    if adapter.info and adapter.info.added:
        adapter.info.added.add_to(tokenizer.backend_tokenizer)
        base.resize_token_embeddings(max(len(tokenizer), base.config.vocab_size), mean_resizing=False)
    with using_peft():
        merged = PeftModel.from_pretrained(base, adapter.folder).merge_and_unload()
    with new_folder(out) as scratch:
        merged.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        (scratch / MERGED).write_text(
            f"{adapter.base_name} with an adapter merged in.\n\n{SENSITIVE}\n", encoding="utf-8"
        )
    return out
