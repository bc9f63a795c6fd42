"""`merge`: an adapter and its base LM become one plain Transformers folder. PEFT itself applies the adapter."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel
from safetensors import SafetensorError
from torch import Tensor, nn

from chartfuse.data.base.console import say
from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.base.outputs import Output, scratch_folder
from chartfuse.data.prepare import Location
from chartfuse.data.text.lm_files import BaseLM, fetch_chat_templates, lm_folder
from chartfuse.data.text.vocabulary import OWN_STEPS
from chartfuse.fusion.text.adapter_weights import AdapterWeights
from chartfuse.fusion.text.loading import using_peft
from chartfuse.fusion.text.names import text_body
from chartfuse.fusion.text.peft_keys import split_key
from chartfuse.fusion.text.renaming import renamed_for
from chartfuse.launch.runs.adapters import CONFIG, MERGED, SENSITIVE, WEIGHTS, Adapter, MergedInfo, Origin
from chartfuse.launch.runs.tensor_files import read_tensors, write_tensors

TASKS = {
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
}
CLASSIFIERS = ("score", "classifier", "classifier.out_proj")
PROCESSOR_FILES = ("*processor_config.json", "chat_template.json")
# With any of these, no one set of weights computes what the adapter does.
UNMERGEABLE = ("num_virtual_tokens", "alora_invocation_tokens", "layer_replication", "arrow_config")


def merge(
    run: Location,
    out: Location,
    *,
    lm: Location | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> Path:
    """Merge an adapter into its base LM, and save the result as a plain Transformers model in fp32.

    Args:
        run: The folder of an `adapt` run, or of an adapter in PEFT's format.
        out: The folder to write.
        lm: The base LM's folder or Hub name, if it has moved.
        trust_remote_code: Let the base LM's own Python files run.
        overwrite: Replace a merged LM that is already in `out`.

    Returns:
        The folder `out`, which can be given as `text.model`.
    """
    adapter = Adapter(Path(run).expanduser())
    output = Output(Path(out).expanduser(), overwrite, MERGED)
    if unmergeable := [key for key in UNMERGEABLE if adapter.config.get(key)]:
        raise InputError(
            f"The adapter {adapter.folder} sets {unmergeable[0]}, so it cannot be folded into the LM's weights."
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, folder = _find_base(adapter, lm, trust_remote_code)
    vocabulary = adapter.vocabulary(folder, trust_remote_code)
    new_tokens = vocabulary.new_tokens(special=True)
    with scratch_folder(output.path.resolve()) as scratch:
        merged = _merged(adapter, folder, trust_remote_code, new_tokens, scratch)

    origins = [*MergedInfo.origins_of(folder), Origin(folder=adapter.folder.resolve(), fingerprint=adapter.fingerprint)]
    with output.folder() as new:
        merged.save_pretrained(new)
        vocabulary.save(new, adapter.added)
        _copy_processor(adapter.folder, folder, new)
        MergedInfo(origins=origins).save(new)
        (new / MERGED).write_text(f"{name} with an adapter merged in.\n\n{SENSITIVE}\n", encoding="utf-8")
    _check_terms(output.path, trust_remote_code)
    return output.path


def _find_base(adapter: Adapter, moved: Location | None, trust_remote_code: bool) -> tuple[str, Path]:
    name = str(moved or adapter.base_name or "")
    if adapter.info:
        folder = adapter.info.base.find(moved, trust_remote_code)
    elif not name:
        raise InputError(f"The adapter {adapter.folder} does not name its base LM. Give it with --lm.")
    elif not moved and Path(name).is_absolute() and not Path(name).is_dir():
        raise InputError(f"The base LM was in {name}, which is gone. Give its new place with --lm.")
    else:
        folder = lm_folder(name, trust_remote_code, adapter.revision_of(name))
        adapter.check_base(BaseLM.of(name, folder), "--lm")
    fetch_chat_templates(name, folder)
    return name, folder


def _merged(adapter: Adapter, folder: Path, trust_remote_code: bool, new_tokens: list[int], scratch: Path) -> Any:
    tensors = read_tensors(adapter.folder / WEIGHTS)
    model = _load_base(adapter, tensors, folder, trust_remote_code)
    text_body(model).config.tie_word_embeddings = getattr(model.config, "tie_word_embeddings", False)
    weights = AdapterWeights(adapter.config, tensors, text_body(model), adapter.folder)
    _resize(model, weights)
    config, tensors = renamed_for(model, weights) or (adapter.config, tensors)
    (scratch / CONFIG).write_text(json.dumps(config), encoding="utf-8")
    write_tensors(scratch / WEIGHTS, tensors)
    try:
        with using_peft():
            adapted = PeftModel.from_pretrained(model, scratch, torch_device="cpu", strict_adapter_check="error")
            _untie(model)
            merged = adapted.merge_and_unload()
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"PEFT cannot merge the adapter {adapter.folder} into {folder}: {reason}") from error
    _settle_tables(merged, weights, new_tokens)
    return merged


def _load_base(adapter: Adapter, tensors: dict[str, Tensor], folder: Path, trust_remote_code: bool) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        model, report = _model_class(adapter, tensors, config).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,  # bf16 would round most of the update away
            attn_implementation="eager",
            experts_implementation=None,
            use_kernels=False,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load the base LM {folder}: {first_line(error)}") from error
    brought = {layer for layer, part in map(split_key, tensors) if part in ("weight", "base_layer.weight")}
    brought.add("pooler.dense")  # a headless encoder's, on which no state depends
    if missing := sorted(key for key in report["missing_keys"] if key.rpartition(".")[0] not in brought):
        raise InputError(f"Neither {folder} nor the adapter holds {missing[0]}, which a {type(model).__name__} needs.")
    return model


def _model_class(adapter: Adapter, tensors: dict[str, Tensor], config: Any) -> Any:
    """That of the head which the adapter brings, or else the base LM's own. A classifier's size goes into `config`."""
    task = adapter.config.get("task_type")
    by_name = {split_key(key): tensor for key, tensor in tensors.items()}
    if classifiers := [by_name[name, "weight"] for name in CLASSIFIERS if (name, "weight") in by_name]:
        config.num_labels = len(classifiers[0])
        return getattr(transformers, TASKS.get(str(task), "AutoModelForSequenceClassification"))
    if task in TASKS:
        return getattr(transformers, TASKS[task])
    if any("pooler" in layer.split(".") for layer, _ in by_name):  # an encoder with its masked-LM head has none
        return transformers.AutoModel

    base_class = getattr(transformers, (config.architectures or [""])[0], None)
    if base_class is None:
        return transformers.AutoModelForCausalLM
    is_headless = base_class.__name__.endswith("Model") and "LMHead" not in base_class.__name__
    if is_headless and task == "CAUSAL_LM":
        return transformers.AutoModelForCausalLM
    return base_class


def _resize(model: Any, weights: AdapterWeights) -> None:
    """Give the tables the length that they had in training. New rows are NaN until the adapter fills them."""
    before = model.get_input_embeddings().num_embeddings
    length = weights.table_length(before)
    if length != before:
        model.resize_token_embeddings(length, mean_resizing=False)
        for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
            layer.weight.data[before:] = torch.nan


def _untie(model: Any) -> None:
    """An update to the embedding must not reach a head that shares its table, nor the other way round."""
    head = model.get_output_embeddings()
    if not head:
        return
    for layer in head.modules():
        if "weight" in dict(layer.named_parameters(recurse=False)):
            layer.weight = nn.Parameter(layer.weight.detach().clone(), requires_grad=False)


def _settle_tables(model: Any, weights: AdapterWeights, new_tokens: list[int]) -> None:
    """Check their rows, and tie them again if they are still alike."""
    embedding = model.get_input_embeddings()
    head = model.get_output_embeddings()
    weights.fill_gaps(embedding.weight.data, "embedding", new_tokens)
    if head is None:
        return
    weights.fill_gaps(head.weight.data, "head", new_tokens)
    tied = weights.tied and torch.equal(embedding.weight, head.weight)
    if tied:
        head.weight = embedding.weight
    model.config.tie_word_embeddings = tied
    model.config.get_text_config().tie_word_embeddings = tied


def _copy_processor(adapter: Path, base: Path, new: Path) -> None:
    """A multimodal LM prepares images by these files. The adapter's copies overwrite the base LM's."""
    for folder in (base, adapter):
        for pattern in PROCESSOR_FILES:
            for path in folder.glob(pattern):
                is_superseded = path.name == "chat_template.json" and (new / "chat_template.jinja").exists()
                if not is_superseded:
                    shutil.copyfile(path, new / path.name)


def _check_terms(merged: Path, trust_remote_code: bool) -> None:
    if not json.loads((merged / "tokenizer_config.json").read_bytes()).get(OWN_STEPS):
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged, trust_remote_code=trust_remote_code)
    if type(tokenizer) is not transformers.TokenizersBackend:
        say(
            "For this architecture, AutoTokenizer builds a tokenizer that reads the glossary's terms in pieces. "
            f"Outside chartfuse, load it with TokenizersBackend.from_pretrained({str(merged)!r})."
        )
