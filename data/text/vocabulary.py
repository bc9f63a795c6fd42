"""An LM's tokenizer, with a glossary's or an adapter's tokens."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from chartfuse.data.base.errors import InputError, first_line
from chartfuse.data.text.added_tokens import AddedTokens
from chartfuse.data.text.glossary import read_glossary
from chartfuse.data.text.lm_files import SMALL_FILES
from chartfuse.data.text.settings import ChunkSettings

TOKENIZER_FILES = (
    "tokenizer*", "vocab.*", "merges.txt", "added_tokens.json", "special_tokens_map.json", "*.model",
)  # fmt: skip
OWN_STEPS = "whole_word_terms"
"""In tokenizer_config.json, it says that tokenizer.json has to be loaded as it is."""


@dataclass(frozen=True)
class Vocabulary:
    base: Tokenizer
    added: AddedTokens | None
    longest: int
    """The most tokens that the LM is given at once."""
    start: int | None
    """The token from which a text's first is predicted."""
    own: Tokenizer | None = None
    """An adapter's own tokenizer, where it differs from the base LM's."""
    own_start: int | None = None
    """The `start` of the adapter's tokenizer."""

    def extended(self) -> Tokenizer:
        """The tokenizer that notes are read with."""
        if self.added:
            return self.added.extend(self.base)
        return self.own or self.base


@dataclass(frozen=True)
class VocabularySource:
    lm: Path
    trust_remote_code: bool
    adapted: bool = False
    """An adapter brings its own tokens, and a glossary then adds none."""
    added: AddedTokens | None = None
    adapter: Path | None = None
    """An adapter's folder, which may hold a tokenizer or a chat template."""
    whole_words: bool = True
    """False for a format-1 run that is resumed."""

    def files(self) -> list[Path]:
        """Those that decide the tokens."""
        return [path for pattern in SMALL_FILES for path in self.lm.glob(pattern)] + self._adapter_files()

    def load(self, text: ChunkSettings) -> Vocabulary:
        tokenizer, config = self.pretrained()
        base = _backend(tokenizer)
        added = self.added
        if text.glossary and text.add_tokens and not self.adapted:
            terms = (term for entry in read_glossary(text.glossary) for term in entry)
            added = AddedTokens.plan(base, terms, text.lowercase, self.whole_words)

        positions = getattr(config, "max_position_embeddings", None) or 0
        longest = min(text.chunk_tokens, positions - 2) if positions > 0 else text.chunk_tokens  # RoBERTa reserves two

        adapter = None if added else self.adapter_tokenizer()
        if adapter is None or (_backend(adapter).to_str(), _start(adapter)) == (base.to_str(), _start(tokenizer)):
            return Vocabulary(base, added, longest, _start(tokenizer))
        return Vocabulary(base, None, longest, _start(tokenizer), _backend(adapter), _start(adapter))

    def pretrained(self) -> tuple[Any, Any]:
        """Transformers' own tokenizer and configuration, of the base LM."""
        from transformers import AutoConfig  # seconds to import, and predicting needs only `tokenizers`

        try:
            config = AutoConfig.from_pretrained(self.lm, trust_remote_code=self.trust_remote_code)
            return self._tokenizer(self.lm), config.get_text_config()
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"text.model: cannot load {self.lm} with a fast tokenizer: {first_line(error)}") from error

    def adapter_tokenizer(self) -> Any:
        """Transformers' tokenizer that was saved with the adapter, or None."""
        if self.adapter is None or not self._adapter_files():
            return None
        try:
            return self._tokenizer(self.adapter)
        except Exception as error:  # `tokenizers` raises plain Exceptions
            raise InputError(
                f"The tokenizer beside the adapter {self.adapter} cannot be loaded ({first_line(error)}). "
                "Save it there again, with all of its files."
            ) from error

    def new_tokens(self, special: bool) -> list[int]:
        """The ids that the adapter's tokenizer adds to the base LM's, less padding.

        Special tokens are in no note, so they count only with `special`. A new start token always counts.
        """
        adapter = self.adapter_tokenizer()
        if adapter is None:
            return []
        base, _ = self.pretrained()
        new = set(adapter.get_vocab().values()) - set(base.get_vocab().values())
        unread = {token for token, added in adapter.added_tokens_decoder.items() if added.special and not special}
        unread.add(adapter.pad_token_id)
        return sorted(new - (unread - {_start(adapter)}))

    def save(self, folder: Path, added: AddedTokens | None) -> None:
        """Write the adapted LM's tokenizer, with the adapter's chat template or else the base LM's."""
        base, _ = self.pretrained()
        adapter = self.adapter_tokenizer()
        tokenizer = base if added or adapter is None else adapter
        tokenizer.chat_template = self._chat_template(base, adapter)
        if added:
            added.add_to(tokenizer.backend_tokenizer)
        tokenizer.save_pretrained(folder)

        if added and added.whole_words:  # an architecture's tokenizer class would rebuild the normalizer, without ours
            path = folder / "tokenizer_config.json"
            settings = json.loads(path.read_bytes()) | {"tokenizer_class": "TokenizersBackend", OWN_STEPS: True}
            path.write_text(json.dumps(settings, indent=2, ensure_ascii=False), encoding="utf-8")

    def _chat_template(self, base: Any, adapter: Any) -> Any:
        if adapter is not None and adapter.chat_template:
            return adapter.chat_template
        if self.adapter and (file := self.adapter / "chat_template.jinja").is_file():
            return file.read_text(encoding="utf-8")
        return base.chat_template

    def _adapter_files(self) -> list[Path]:
        return [path for pattern in TOKENIZER_FILES for path in self.adapter.glob(pattern)] if self.adapter else []

    def _tokenizer(self, folder: Path) -> Any:
        from transformers import AutoTokenizer, TokenizersBackend

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=self.trust_remote_code)
        if tokenizer.init_kwargs.get(OWN_STEPS) and type(tokenizer) is not TokenizersBackend:
            tokenizer = TokenizersBackend.from_pretrained(folder)  # some architectures insist on their own class
        backend = tokenizer.backend_tokenizer
        if not backend.encode("the patient fell", add_special_tokens=False).ids or backend.get_vocab_size() < 16:
            raise ValueError("its tokenizer files are missing")
        return tokenizer


def _backend(tokenizer: Any) -> Tokenizer:
    backend: Tokenizer = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    return backend


def _start(tokenizer: Any) -> int | None:
    start: int | None = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    return start
