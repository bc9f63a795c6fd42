"""`glossary`: propose terms from a recipe's training notes."""

from pathlib import Path

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.outputs import Output
from chartfuse.data.features.terms import Proposal, propose_terms
from chartfuse.data.prepare import Location
from chartfuse.data.store import Store
from chartfuse.data.text.lm_files import lm_folder
from chartfuse.data.text.vocabulary import VocabularySource
from chartfuse.launch.recipe import Override, Recipe, RecipeName, load_recipe


def glossary(
    recipe: RecipeName | Recipe,
    *overrides: Override,
    out: Location | None = None,
    size: int = 500,
    overwrite: bool = False,
    **settings: object,
) -> Proposal:
    """Propose terms for `text.glossary`: the words of the training notes that would save the most tokens.

    Args:
        recipe: A shipped recipe's name, or the path of a YAML file.
        *overrides: Settings that replace the recipe's, as for `train`.
        out: A text file to write, with one term on each line. Without it, nothing is written.
        size: The largest number of terms to propose.
        overwrite: Replace the file `out` if it exists.
        **settings: More settings, as for `train`.

    Returns:
        The proposed `terms`, and the length of a part of the validation notes without and with them, as
        `tokens_before` and `tokens_after`.
    """
    resolved = load_recipe(recipe, [*overrides, settings])
    if size < 1:
        raise InputError("--size must be at least 1.")
    output = Output(Path(out).expanduser(), overwrite) if out else None

    store = Store(resolved.store_folder)
    text = resolved.text
    source = VocabularySource(lm_folder(text.model, text.trust_remote_code), text.trust_remote_code, adapted=True)
    proposal = propose_terms(store, resolved.split, source.load(text).base, text.lowercase, size)
    if output:
        with output.file() as scratch:
            scratch.write_text("".join(f"{term}\n" for term in proposal.terms), encoding="utf-8")
    return proposal
