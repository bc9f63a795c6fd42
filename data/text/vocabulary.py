"""An LM's tokenizer, with a glossary's or an adapter's tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from chartfuse.data.errors import InputError, first_line
from chartfuse.data.settings import ChunkSettings
from chartfuse.data.text.glossary import AddedTokens, read_glossary


@dataclass(frozen=True)
class Vocabulary:
    base: Tokenizer
    added: AddedTokens | None
    longest: int
    """The most tokens that the LM is given at once."""
    start: int | None
    """The token from which a text's first is predicted."""

    def extended(self) -> Tokenizer:
        return self.added.extend(self.base) if self.added else self.base


@dataclass(frozen=True)
class VocabularySource:
    lm: Path
    trust_remote_code: bool
    adapted: bool = False
    """An adapter brings its own tokens, and a glossary then adds none."""
    added: AddedTokens | None = None

    def load(self, text: ChunkSettings) -> Vocabulary:
        tokenizer, config = self.pretrained()
        base, added = tokenizer.backend_tokenizer, self.added
        base.no_truncation()
        base.no_padding()
        if text.glossary and text.add_tokens and not self.adapted:
            terms = (term for entry in read_glossary(text.glossary) for term in entry)
            added = AddedTokens.plan(base, terms, text.lowercase)
        positions = getattr(config, "max_position_embeddings", None) or 0
        longest = min(text.chunk_tokens, positions - 2) if positions > 0 else text.chunk_tokens  # RoBERTa reserves two
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return Vocabulary(base, added, longest, start)

    def pretrained(self) -> tuple[Any, Any]:
        """Transformers' own tokenizer and configuration."""
        from transformers import AutoConfig, AutoTokenizer  # seconds to import, and predicting needs only `tokenizers`

        try:
            config = AutoConfig.from_pretrained(self.lm, trust_remote_code=self.trust_remote_code).get_text_config()
            tokenizer = AutoTokenizer.from_pretrained(self.lm, trust_remote_code=self.trust_remote_code)
            backend = tokenizer.backend_tokenizer
            if not backend.encode("the patient fell", add_special_tokens=False).ids or backend.get_vocab_size() < 16:
                raise ValueError("its tokenizer files are missing")
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"text.model: cannot load {self.lm} with a fast tokenizer: {first_line(error)}") from error
        return tokenizer, config
