"""A PEFT adapter's weights, sorted by the layers of the LM that they change."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.errors import InputError
from chartfuse.fusion.text.names import name_of, text_prefix
from chartfuse.fusion.text.peft_keys import ADDED_KEY, LINEAR_LORA, lora_parts, split_key

type Parts = dict[str, Tensor]
"""A layer's tensors, under what follows the layer's name in their keys."""
type Side = Literal["embedding", "head"]

HEADS = ("lm_head", "embed_out")
UNDERLYING = ("base_layer.weight", "token_adapter.base_layer.weight", "original_module.weight")
"""The base LM's own table, as PEFT saves it from under a wrapper. With tied embeddings it is both sides' table."""


@dataclass(frozen=True)
class Layer:
    stored: str
    """Its name in the adapter's file."""
    parts: Parts

    @property
    def has_lora(self) -> bool:
        return any(part.startswith("lora_") for part in self.parts)


class AdapterWeights:
    """`body` has the text body's layers, by its names. `others` are towers, poolers and classifiers, by the file's."""

    def __init__(self, config: dict[str, Any], tensors: dict[str, Tensor], body: Any, source: object) -> None:
        self.config = config
        self.source = source
        self.tied = bool(getattr(body.config, "tie_word_embeddings", False))
        self.embedding_name = name_of(body.get_input_embeddings(), body)
        self.body: dict[str, Layer] = {}
        self.head: Layer | None = None
        self.others: dict[str, Layer] = {}
        self.misplaced: list[str] = []
        """The file's layers that belong in the body, which has none of that name."""

        by_layer: dict[str, Parts] = defaultdict(dict)
        for key, tensor in tensors.items():
            stored, part = split_key(key)
            if not part.startswith("modules_to_save."):  # with resized embeddings, PEFT writes such a table twice
                by_layer[stored][part] = tensor
        self._layers = dict(body.named_modules())
        self.prefix = text_prefix(by_layer, self._layers)
        for stored, parts in by_layer.items():
            self._place(Layer(stored, parts), body.config)
        self._drop_tied_rows()

    def side(self, side: Side) -> Layer | None:
        return self.head if side == "head" else self.body.get(self.embedding_name)

    def check_complete(self) -> None:
        """Refuse an adapter without weights for a layer that its own settings target."""
        from peft.tuners.tuners_utils import check_target_module_exists
        from transformers.pytorch_utils import Conv1D

        targets = self.config.get("target_modules")
        if self.prefix is None or targets == "all-linear":
            return
        settings = SimpleNamespace(**{"target_parameters": None} | self.config)
        for name, layer in self._layers.items():
            is_targeted = isinstance(layer, nn.Linear | Conv1D) and check_target_module_exists(
                settings, self.prefix + name
            )
            if is_targeted and name not in self.body:
                raise self.lacks(f"{name}.{LINEAR_LORA[0]}")

    def lacks(self, name: str) -> InputError:
        return InputError(f"The adapter {self.source} lacks {name}. It is damaged, or was made for another LM.")

    def setting(self, key: str, patterns: str, layer: Layer) -> Any:
        """A layer's `r` or `lora_alpha`, which `patterns` may set apart from the others'."""
        from peft.utils.other import get_pattern_key

        special = self.config.get(patterns) or {}
        return special.get(get_pattern_key(list(special), layer.stored), self.config[key])

    def low_rank(self, layer: Layer, name: str, rank: int, scale: float) -> tuple[Tensor, Tensor]:
        """A and B that give this layer's update at a common rank and scale. Zeros fill the rank, and stay zero."""
        parts = lora_parts(on_embedding=name == self.embedding_name)
        if absent := [part for part in parts if part not in layer.parts]:
            raise self.lacks(f"{name}.{absent[0]}")
        a_key, b_key = parts
        a = layer.parts[a_key].float()
        b = layer.parts[b_key].float()
        layer_rank = self.setting("r", "rank_pattern", layer)
        if a.dim() != 2 or b.dim() != 2 or not len(a) == b.shape[1] == layer_rank:
            raise InputError(f"The adapter {self.source} is damaged: {name} does not have the rank that it states.")

        layer_scale = self.setting("lora_alpha", "alpha_pattern", layer)
        layer_scale /= math.sqrt(layer_rank) if self.config.get("use_rslora") else layer_rank
        if not math.isclose(layer_scale, scale):
            b = b * (layer_scale / scale)
        return functional.pad(a, (0, 0, 0, rank - layer_rank)), functional.pad(b, (0, rank - layer_rank))

    def table_length(self, base_length: int) -> int:
        """How many rows the embedding and the head had in training."""
        sides: tuple[Side, ...] = ("embedding", "head")
        if saved := [len(table) for side in sides if (table := self._saved_table(side)) is not None]:
            return max(saved)

        embedding = self.side("embedding")
        if embedding and "lora_embedding_A" in embedding.parts:
            return embedding.parts["lora_embedding_A"].shape[1]
        if self.head and "lora_B.weight" in self.head.parts:
            return self.head.parts["lora_B.weight"].shape[0]

        trained_tokens = [token for side in sides for token in self._trained_rows(side)[0]]
        return max(base_length, max(trained_tokens, default=-1) + 1)

    def changes_table(self, side: Side, base_length: int) -> bool:
        brings_rows = self._saved_table(side) is not None or bool(self._trained_rows(side)[0])
        return brings_rows or self.table_length(base_length) != base_length

    def table(self, side: Side, base: Tensor) -> Tensor:
        """The table as PEFT would have it, without LoRA. A row that neither the base nor the adapter holds is NaN."""
        saved = self._saved_table(side)
        known = base if saved is None else saved
        tokens, rows = self._trained_rows(side)
        width = base.shape[1]
        if known.shape[1] != width or (rows is not None and rows.shape[1] != width):
            raise InputError(f"The adapter {self.source} was made for another LM: its {side} has another width.")

        table = torch.full((self.table_length(len(base)), width), torch.nan, dtype=base.dtype)
        table[: len(known)] = known[: len(table)]
        if rows is not None:
            table[tokens] = rows.to(table.dtype)
        return table

    def fill_gaps(self, table: Tensor, side: Side, needed: list[int]) -> None:
        """Refuse a table without a row for each `needed` token. The others take the mean row, as when it is resized."""
        gaps = table[:, 0].isnan()
        if count := sum(token >= len(table) or bool(gaps[token]) for token in needed):
            raise InputError(
                f"The adapter {self.source} has {count:,} added tokens, but no rows of the {side} for them. "
                "Save it again in PEFT, with embed_tokens and lm_head under modules_to_save."
            )
        if gaps.any():
            table[gaps] = table[~gaps].mean(dim=0)

    def _place(self, layer: Layer, config: Any) -> None:
        inside = self.prefix is not None and layer.stored.startswith(self.prefix)
        name = layer.stored.removeprefix(self.prefix or "")
        if inside and name in self._layers:
            self.body[name] = layer
        elif name.rpartition(".")[2] in HEADS:
            self.head = layer
        elif not inside or name.partition(".")[0] not in self._layers:
            self.others[layer.stored] = layer
        elif not _is_left_out(name, config):
            self.misplaced.append(layer.stored)

    def _drop_tied_rows(self) -> None:
        """A tied head follows the embedding's trained rows. PEFT may write them for it too, and then not read them."""
        embedding = self.side("embedding")
        head = self.head
        if not (self.tied and embedding and head and ADDED_KEY in embedding.parts and ADDED_KEY in head.parts):
            return
        if torch.equal(embedding.parts[ADDED_KEY], head.parts[ADDED_KEY]):
            del head.parts[ADDED_KEY]

    def _saved_table(self, side: Side) -> Tensor | None:
        places = [(self.side(side), part) for part in ("weight", *UNDERLYING)]
        if self.tied:
            other = self.side("head" if side == "embedding" else "embedding")
            places += [(other, part) for part in UNDERLYING]
        return next((layer.parts[part] for layer, part in places if layer and part in layer.parts), None)

    def _trained_rows(self, side: Side) -> tuple[list[int], Tensor | None]:
        """The tokens of `trainable_token_indices`, and their rows."""
        layer = self.side(side)
        tokens = self.config.get("trainable_token_indices")
        if layer is None or ADDED_KEY not in layer.parts or not tokens:
            if side == "head" and self.tied:
                return self._trained_rows("embedding")
            return [], None

        if isinstance(tokens, dict):
            named = [indices for name, indices in tokens.items() if layer.stored.endswith(name)]
            tokens = (named or list(tokens.values()))[0]  # a tied head follows the embedding
        if len(tokens) != len(layer.parts[ADDED_KEY]):
            raise InputError(f"The adapter {self.source} is damaged: its trainable_token_indices do not fit its rows.")
        return tokens, layer.parts[ADDED_KEY]


def _is_left_out(name: str, config: Any) -> bool:
    """Whether the stored LM has this layer, but past those that `text.layers` keeps."""
    number = re.search(r"\.(\d+)\.", f"{name}.")
    if number is None:
        return False
    return bool(config.num_hidden_layers <= int(number[1]) < getattr(config, "stored_layers", 0))
