"""The names in a PEFT adapter's file."""

import re

PREFIX = "base_model.model."
ADDED_KEY = "token_adapter.trainable_tokens_delta"
"""The rows of added tokens, within their embedding or head."""
LINEAR_LORA = ("lora_A.weight", "lora_B.weight")
EMBEDDING_LORA = ("lora_embedding_A", "lora_embedding_B")
_PART = re.compile(r"\.(?=lora_|(?:base_layer|modules_to_save|original_module|token_adapter)\.|[^.]+$)")


def split_key(key: str) -> tuple[str, str]:
    """The LM's layer that a key belongs to, and the rest of the key."""
    layer, *rest = _PART.split(key.removeprefix(PREFIX), maxsplit=1)
    return layer, "".join(rest)


def lora_parts(on_embedding: bool) -> tuple[str, str]:
    return EMBEDDING_LORA if on_embedding else LINEAR_LORA
