"""Settings for how notes are cut into chunks, and changed for training."""

from pydantic import Field

from chartfuse.data.base.documents import Place, Settings, Several


class ChunkSettings(Settings):
    chunk_tokens: int = Field(default=256, ge=16)
    """The longest chunk that the LM reads at once. A smaller context of the LM lowers it."""
    max_chunks: int | None = Field(default=None, ge=1)
    """Read only this many chunks of each note. The tokens left out are counted."""
    lowercase: bool = False
    """Lower the notes' case. Text in capitals then takes far fewer tokens."""
    fields: Several[str] | None = None
    """The static fields that hybrid fusion writes before the text, in order. By default, all."""
    static_kinds: Several[str] | None = None
    """The kinds of note that count as static. By default, a stay's first note does."""
    first_of_day: bool = False
    """Of the other notes, read only each day's first, as the T-MAG paper does."""
    history: int = Field(default=0, ge=0)
    """Also give the LM this many of the latest codes, as dated lines of their descriptions."""
    dictionary: Place | None = None
    """A jieba user dictionary. Its Chinese terms are not cut between chunks."""
    glossary: Place | None = None
    """A file of terms, one meaning on each line, with `|` between terms that share it. jieba's format is read too."""
    add_tokens: bool = True
    """Give the glossary's terms tokens of their own, unless an adapter brings its tokens."""


class AugmentSettings(Settings):
    swaps: float = Field(default=0, ge=0, le=1)
    """The chance that a glossary's term is swapped for another of the same meaning."""
    reorder: float = Field(default=0, ge=0, le=1)
    """The chance that a note's sections are shuffled."""
    copies: int = Field(default=3, ge=1, le=50)
    """How many changed copies each training sample has. Epochs take them and the original in turn."""

    @property
    def extra(self) -> int:
        return self.copies if self.swaps or self.reorder else 0
