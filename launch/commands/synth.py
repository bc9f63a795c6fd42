from pathlib import Path
from typing import Annotated

from typer import Option

import chartfuse
from chartfuse.data.traits import traits_of
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import Corpus, Overwrite

EXAMPLE = "chartfuse synth neiss --size 5000 --out raw/generated"


def command(
    corpus: Corpus,
    size: Annotated[int, Option(help="How many cases or stays.")],
    out: Annotated[Path, Option(help="A new folder.")],
    seed: int = 0,
    copied: Annotated[
        float | None, Option(help="Stays: the share of a note that is copied forward. [default: 0.33]")
    ] = None,
    note_words: Annotated[int | None, Option(help="Stays: a note's usual length in words. [default: 350]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write generated raw files in a corpus's real layout."""
    chartfuse.synth(corpus, size, out, seed=seed, copied=copied, note_words=note_words, overwrite=overwrite)
    show(f"Wrote {size:,} generated {traits_of(corpus).records} to {out}")
