"""Starts the note encoder, or the LM that `adapt` trains, as the adapter that PEFT would load."""

import torch
from torch import Tensor, nn

from chartfuse.data.base.errors import InputError
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.fusion.settings import LoraSettings
from chartfuse.fusion.text.adapter_weights import AdapterWeights, Layer
from chartfuse.fusion.text.added_rows import KeptRows
from chartfuse.fusion.text.backbone import Backbone, runs
from chartfuse.fusion.text.next_token import Carried, NextTokenModel
from chartfuse.fusion.text.peft_keys import ADDED_KEY, LINEAR_LORA, PREFIX, lora_parts


def start_backbone(
    lm: Backbone, weights: AdapterWeights, lora: LoraSettings, added: AddedTokens | None, new_tokens: list[int]
) -> None:
    """`added` are a glossary's tokens, whose rows are trained on. Notes may also hold the adapter's `new_tokens`."""
    _check_body(weights)
    length = weights.table_length(lm.vocabulary)
    has_new_rows = any(token >= lm.vocabulary for token in new_tokens)
    if not added and (has_new_rows or weights.changes_table("embedding", lm.vocabulary)):
        lm.kept_rows = _differing_rows(weights, lm.whole(lm.model.get_input_embeddings().weight), new_tokens)
    lm.vocabulary = min(lm.vocabulary, length)

    adapted = {name: layer for name, layer in weights.body.items() if layer.has_lora and runs(name)}
    if adapted:
        lm.add_lora_to(list(adapted), lora, length)
    lm.add_tokens(added)
    parameters = lm.adapter_parameters()
    for name, layer in adapted.items():
        _copy_lora(weights, layer, name, parameters, lora)
    if lm.added is not None:
        _copy_added(weights, weights.side("embedding"), weights.embedding_name, lm.added.rows)


def start_next_token_model(
    model: NextTokenModel, weights: AdapterWeights, lora: LoraSettings, added: AddedTokens | None, new_tokens: list[int]
) -> None:
    head = weights.head
    if not any(layer and layer.has_lora for layer in (*weights.body.values(), head)):
        raise no_lora(weights)

    base_length = model.lm.vocabulary
    start_backbone(model.lm, weights, lora, added, new_tokens)
    model.add_head_rows(added)
    if model.head_rows is not None:
        _copy_added(weights, head, model.head_name, model.head_rows.rows)
    if not added and weights.changes_table("head", base_length):
        _replace_head(model, weights, new_tokens)
    if head and head.has_lora:
        parameters = model.add_head_lora(lora, weights.table_length(base_length)).under_peft_names(model.head_name)
        _copy_lora(weights, head, model.head_name, parameters, lora)
    model.carried = _carried(model, weights, lora, with_tables=not added)


def no_lora(weights: AdapterWeights) -> InputError:
    elsewhere = weights.head.stored if weights.head else next(iter(weights.others), "no layer")
    return InputError(
        f"The adapter {weights.source} has no LoRA for a layer of this LM that reads notes, only for such as "
        f"{elsewhere}. It would change nothing, or was made for another LM."
    )


def _check_body(weights: AdapterWeights) -> None:
    if weights.misplaced:
        raise InputError(
            f"The adapter {weights.source} was made for another LM: this one has no place for {weights.misplaced[0]}."
        )
    weights.check_complete()
    for name, layer in weights.body.items():
        if name != weights.embedding_name and (odd := sorted(layer.parts.keys() - set(LINEAR_LORA))):
            raise InputError(
                f"The adapter {weights.source} is not plain LoRA: it holds {name}.{odd[0]}, as with modules_to_save. "
                "Fold it into its LM with `chartfuse merge`, and give that folder as text.model."
            )


def _differing_rows(weights: AdapterWeights, base: Tensor, new_tokens: list[int]) -> KeptRows | None:
    table = weights.table("embedding", base)
    weights.fill_gaps(table, "embedding", new_tokens)
    differs = torch.ones(len(table), dtype=torch.bool)
    differs[: len(base)] = (table[: len(base)] != base[: len(table)]).any(dim=1)
    return KeptRows(differs.nonzero()[:, 0], table[differs]) if differs.any() else None


def _replace_head(model: NextTokenModel, weights: AdapterWeights, new_tokens: list[int]) -> None:
    base = model.lm.whole(model.head.weight)
    table = weights.table("head", base)
    weights.fill_gaps(table, "head", new_tokens)
    is_changed = not torch.equal(table, base)

    bias = None
    if model.head.bias is not None:
        base_bias = model.lm.whole(model.head.bias)
        parts = weights.head.parts if weights.head else {}
        bias = parts.get("bias", parts.get("base_layer.bias", base_bias)).to(base_bias.dtype)
        if len(bias) != len(table):
            raise InputError(f"The adapter {weights.source} has a resized vocabulary, but no bias of the head for it.")
        is_changed = is_changed or not torch.equal(bias, base_bias)

    if is_changed:
        model.head.own_weight = table
        model.head.own_bias = bias


def _copy_lora(
    weights: AdapterWeights, layer: Layer, name: str, parameters: dict[str, nn.Parameter], lora: LoraSettings
) -> None:
    values = weights.low_rank(layer, name, lora.rank, lora.alpha / lora.rank)
    for part, value in zip(lora_parts(name == weights.embedding_name), values, strict=True):
        _copy(weights, value, f"{name}.{part}", parameters[f"{name}.{part}"])


def _copy_added(weights: AdapterWeights, layer: Layer | None, name: str, rows: nn.Parameter) -> None:
    if layer is None or ADDED_KEY not in layer.parts:
        raise weights.lacks(f"{name}.{ADDED_KEY}")
    _copy(weights, layer.parts[ADDED_KEY], f"{name}.{ADDED_KEY}", rows)


def _copy(weights: AdapterWeights, value: Tensor, name: str, parameter: nn.Parameter) -> None:
    if value.shape != parameter.shape:
        shapes = f"{tuple(value.shape)}, where this LM needs {tuple(parameter.shape)}"
        raise InputError(f"The adapter {weights.source} was made for another LM: its {name} has the shape {shapes}.")
    parameter.data.copy_(value)


def _carried(model: NextTokenModel, weights: AdapterWeights, lora: LoraSettings, with_tables: bool) -> Carried:
    carried = Carried()
    if with_tables:
        _carry_tables(carried, model, weights)
    _carry_towers(carried, model, weights, lora)
    return carried


def _carry_tables(carried: Carried, model: NextTokenModel, weights: AdapterWeights) -> None:
    sides = {model.names.body_prefix + weights.embedding_name: weights.side("embedding"), model.head_name: weights.head}
    tables = {name: layer for name, layer in sides.items() if layer}
    for name, layer in tables.items():
        for part, tensor in layer.parts.items():
            if not part.startswith("lora_"):
                carried.tensors[f"{PREFIX}{name}.{part}"] = tensor

    if copies := _modules_to_save(weights, tables):
        carried.settings["modules_to_save"] = copies
    if tables and (tokens := weights.config.get("trainable_token_indices")):
        if isinstance(tokens, dict):
            tokens = {name.rpartition(".")[2]: indices for name, indices in tokens.items()}
        carried.settings["trainable_token_indices"] = tokens


def _modules_to_save(weights: AdapterWeights, tables: dict[str, Layer]) -> list[str]:
    listed = tuple(weights.config.get("modules_to_save") or ())
    copies = [name for name, layer in tables.items() if layer.stored.endswith(listed)]
    # PEFT does not list a head that `ensure_weight_tying` made a copy of.
    if copies and weights.tied and weights.config.get("ensure_weight_tying"):
        return list(tables)
    return copies


def _carry_towers(carried: Carried, model: NextTokenModel, weights: AdapterWeights, lora: LoraSettings) -> None:
    left_out = []
    for stored, layer in weights.others.items():
        if (place := model.names.other(stored)) and layer.parts.keys() == set(LINEAR_LORA):
            matrices = weights.low_rank(layer, place, lora.rank, lora.alpha / lora.rank)
            for part, matrix in zip(LINEAR_LORA, matrices, strict=True):
                carried.tensors[f"{PREFIX}{place}.{part}"] = matrix
        else:
            left_out.append(stored)
    if left_out:
        carried.cautions.append(f"{weights.source} also holds weights for {left_out[0]}, which the new adapter lacks.")
