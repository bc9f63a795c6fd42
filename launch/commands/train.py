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
        _run_part(resolved, part)
        return
    folder = resolved.run_folder
    show_scores(chartfuse.train(resolved))
    outputs = "model, predictions, report.html and scores" if resolved.predicts else "scores"
    show(f"The {outputs} are in {folder}")


def _run_part(recipe: Recipe, part: str) -> None:
    """The two jobs of a submitted training: the network on its devices, and then the conclusion on a CPU."""
    from chartfuse.launch.training.train import conclude_run, run_recipe

    if part == "network":
        run_recipe(recipe, conclude=False)
        show("The network is trained and scored. The job that follows writes the model and the report.")
        return
    metrics = conclude_run(recipe)
    show_scores(metrics)
    show(f"The model, predictions and scores are in {recipe.run_folder}")
    tell(metrics.get("cautions", ()))
