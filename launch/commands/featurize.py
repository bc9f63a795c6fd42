import chartfuse
from chartfuse.launch.commands.display import show
from chartfuse.launch.commands.options import Overrides, RecipeName
from chartfuse.launch.recipe import load_recipe

EXAMPLE = "chartfuse featurize neiss-hybrid store=stores/neiss"


def command(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Fill the feature cache ahead of time. `train` does it if need be."""
    resolved = load_recipe(recipe, overrides or [])
    show(f"The features are in {chartfuse.featurize(resolved)}")
