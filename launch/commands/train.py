import chartfuse
from chartfuse.data.base.cautions import tell
from chartfuse.launch.commands.display import show, show_scores
from chartfuse.launch.commands.options import Overrides, Part, RecipeName
from chartfuse.launch.recipe import Recipe, load_recipe

EXAMPLE = "chartfuse train neiss-hybrid store=stores/neiss out=runs/neiss train.epochs=5"


def command(recipe: RecipeName, overrides: Overrides = None, part: Part = None) -> None:
    """Train and score a model. Run it again to resume."""
    resolved = load_recipe(recipe, overrides or []).for_command("train")
    if part:
        run_queued(resolved, part)
        return
    folder = resolved.run_folder
    show_scores(chartfuse.train(resolved))
    outputs = "model, predictions, report.html and scores" if resolved.predicts else "scores"
    show(f"The {outputs} are in {folder}")


def run_queued(recipe: Recipe, part: str) -> None:
    from chartfuse.launch.training.parts import run_part

    if metrics := run_part(recipe, part):
        show_scores(metrics)
        show(f"The run's outputs and scores are in {recipe.run_folder}")
        tell(metrics.get("cautions", ()))
