"""An `adapt` run's `adapter/` folder, in PEFT's format."""

from pathlib import Path
from typing import Any

from torch import Tensor

from chartfuse.data.base.outputs import new_folder
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.fusion.text.next_token import Carried
from chartfuse.fusion.text.peft_keys import ADDED_KEY, split_key
from chartfuse.launch.preparation.inputs import Inputs
from chartfuse.launch.runs.adapters import SENSITIVE, WEIGHTS, AdapterInfo
from chartfuse.launch.runs.tensor_files import write_tensors

SCORES = ("n", "perplexity", "base_perplexity", "bits_per_byte", "base_bits_per_byte")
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
    folder: Path,
    inputs: Inputs,
    trained: dict[str, Tensor],
    carried: Carried,
    added: AddedTokens | None,
    metrics: dict[str, Any],
) -> None:
    assert inputs.base is not None
    assert inputs.vocabulary is not None
    from peft import LoraConfig

    recipe = inputs.recipe
    base = inputs.base
    start = inputs.adapter
    weights = carried.tensors | trained
    settings = dict(carried.settings)
    if added:
        settings["trainable_token_indices"] = _token_indices(added, trained)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=base.name,
        revision=base.revision,
        r=recipe.lora.rank,
        lora_alpha=recipe.lora.alpha,  # type: ignore[arg-type]
        target_modules=sorted({layer for layer, part in map(split_key, weights) if part.startswith("lora_")}),
        inference_mode=True,
        **settings,
    )

    whole_record = start is None or bool(start.info and start.info.whole_record and start.patients() is not None)
    info = AdapterInfo(corpus=inputs.store.manifest.corpus, base=base, added=added, whole_record=whole_record)
    with new_folder(folder) as scratch:
        config.save_pretrained(str(scratch))
        inputs.vocabulary.save(scratch, added)
        write_tensors(scratch / WEIGHTS, weights)
        info.save(scratch, [scratch / WEIGHTS])
        (scratch / "README.md").write_text(_card(inputs, info, metrics), encoding="utf-8")


def _token_indices(added: AddedTokens, trained: dict[str, Tensor]) -> list[int] | dict[str, list[int]]:
    ids = list(range(added.first, added.first + len(added.pieces)))
    tables = [layer.rpartition(".")[2] for layer, part in map(split_key, trained) if part == ADDED_KEY]
    return dict.fromkeys(tables, ids) if len(tables) > 1 else ids


def _card(inputs: Inputs, info: AdapterInfo, metrics: dict[str, Any]) -> str:
    remarks = []
    if inputs.recipe.text.lowercase:
        remarks.append("The notes were in lower case.")
    if inputs.recipe.text.quantize:
        remarks.append("The base was in 4 bits.")

    rows = []
    for split, scores in metrics.items():
        cells = " | ".join(f"{scores[name]:.5g}" for name in SCORES)
        rows.append(f"| {split} | {cells} |")
    return CARD.format(
        sensitive=SENSITIVE,
        base=info.base.name,
        corpus=info.corpus,
        added=len(info.added.pieces) if info.added else 0,
        remarks=" ".join(remarks),
        scores="\n".join(rows),
        **inputs.recipe.lora.model_dump(),
    )
