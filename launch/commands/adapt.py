import chartfuse
from chartfuse.launch.commands.display import show, show_scores
from chartfuse.launch.commands.options import Overrides, Part, RecipeName
from chartfuse.launch.commands.train import run_queued
from chartfuse.launch.recipe import load_recipe

EXAMPLE = "chartfuse adapt adapt-notes store=stores/emr out=runs/adapted"


def command(recipe: RecipeName, overrides: Overrides = None, part: Part = None) -> None:
    """Fine-tune the LM on a store's notes, with LoRA. Run it again to resume."""
    resolved = load_recipe(recipe, overrides or []).for_command("adapt")
    if part:
        run_queued(resolved, part)
        return
    folder = resolved.run_folder
    show_scores(chartfuse.adapt(resolved))
    show(f"The adapter and scores are in {folder}. An adapter can memorise notes, and is as sensitive as they are.")
