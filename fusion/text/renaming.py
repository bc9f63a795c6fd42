"""Gives a LoRA adapter the names that a whole model has for its layers. PEFT loads only those."""

from typing import Any

from torch import Tensor

from chartfuse.fusion.text.adapter_weights import AdapterWeights, Layer
from chartfuse.fusion.text.names import in_tower, name_of, text_body, tower_layer
from chartfuse.fusion.text.peft_keys import PREFIX


class WholeNames:
    """A whole model's names for its parts, which outlive the model."""

    def __init__(self, model: Any) -> None:
        body = text_body(model)
        head = model.get_output_embeddings()
        self.body_prefix = "" if body is model else f"{name_of(body, model)}."
        self.head = None if head is None else name_of(head, model)
        self._all = {name for name, _ in model.named_modules()}
        self._towers = [name for name in self._all if in_tower(name)]

    def other(self, stored: str) -> str | None:
        """The name of an adapter's layer that is neither in the text body nor the LM's head."""
        if stored in self._all:
            return stored
        return tower_layer(stored, self._towers) if in_tower(stored) else None


def renamed_for(model: Any, weights: AdapterWeights) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """The adapter's settings and tensors under the model's names, or None if only PEFT may know their places."""
    config = weights.config
    names = WholeNames(model)
    if config.get("peft_type") != "LORA" or config.get("target_parameters") or weights.misplaced:
        return None
    weights.check_complete()
    layers = _layers_by_name(names, weights)
    if layers is None:
        return None

    adapted = {name: layer for name, layer in layers.items() if layer.has_lora}
    tokens = config.get("trainable_token_indices")
    if isinstance(tokens, dict):
        tokens = {name.rpartition(".")[2]: indices for name, indices in tokens.items()}
    settings = {
        "target_modules": sorted(adapted),
        "rank_pattern": _pattern(weights, adapted, "r", "rank_pattern"),
        "alpha_pattern": _pattern(weights, adapted, "lora_alpha", "alpha_pattern"),
        "modules_to_save": [name.removeprefix(weights.prefix or "") for name in config.get("modules_to_save") or []],
        "trainable_token_indices": tokens,
        **dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern", "task_type")),
    }
    tensors = {
        f"{PREFIX}{name}.{part}": tensor for name, layer in layers.items() for part, tensor in layer.parts.items()
    }
    return config | settings, tensors


def _layers_by_name(names: WholeNames, weights: AdapterWeights) -> dict[str, Layer] | None:
    """None if the model has no place for one of the adapter's layers."""
    layers = {names.body_prefix + name: layer for name, layer in weights.body.items()}
    outside = [(names.other(stored), layer) for stored, layer in weights.others.items()]
    if weights.head:
        outside.append((names.head, weights.head))
    for name, layer in outside:
        if name is None:
            return None
        layers[name] = layer
    return layers


def _pattern(weights: AdapterWeights, adapted: dict[str, Layer], key: str, patterns: str) -> dict[str, float]:
    by_layer = {name: weights.setting(key, patterns, layer) for name, layer in adapted.items()}
    return {name: value for name, value in by_layer.items() if value != weights.config[key]}
