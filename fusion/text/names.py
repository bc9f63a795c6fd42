"""Finds an LM's layers by name. A name's prefix depends on the class that saved it, and on the library's release."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from torch import nn

_TOWER = re.compile(r"vision|visual|audio|image|modal")


def text_body(model: Any) -> Any:
    """The layers that turn tokens into states: no head, and no tower for images or sound."""
    body = model.base_model
    return getattr(body, "language_model", body)


def name_of(layer: nn.Module, model: nn.Module) -> str:
    return next(str(name) for name, other in model.named_modules() if other is layer)


def endings(name: str) -> list[str]:
    """The longest comes first: `a.b.c`, `b.c`, `c`."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def by_ending(names: Iterable[str]) -> dict[str, list[str]]:
    named = defaultdict(list)
    for name in names:
        for ending in endings(name):
            named[ending].append(name)
    return named


def in_tower(name: str) -> bool:
    return bool(_TOWER.search(name))


def text_prefix(stored: Iterable[str], body_names: Collection[str]) -> str | None:
    """What most of a file's names have before the text body's names, or None if it has none of them."""
    prefixes: Counter[str] = Counter()
    for name in stored:
        ending = next((ending for ending in endings(name) if ending in body_names), None)
        if ending and not in_tower(prefix := name.removesuffix(ending)):  # a tower has `layers.0.q_proj` too
            prefixes[prefix] += 1
    return prefixes.most_common(1)[0][0] if prefixes else None


def tower_layer(stored: str, layers: Iterable[str]) -> str | None:
    """The one of `layers` that shares the longest ending with a tower's layer as a file names it."""
    layers_by_ending = by_ending(layers)
    named = next((layers_by_ending[ending] for ending in endings(stored) if ending in layers_by_ending), [])
    return named[0] if len(named) == 1 else None
