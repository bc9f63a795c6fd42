"""The two jobs of a submitted training: the network on its devices, and then the conclusion on a CPU."""

from chartfuse.data.base.cautions import tell
from chartfuse.launch.commands.display import show, show_scores
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.training.train import course_of


def run_part(recipe: Recipe, part: str) -> None:
    if part == "network":
        course_of(recipe).follow(recipe, conclude=False)
        show("The network is trained and scored. The job that follows writes the model and the report.")
    else:
        metrics = course_of(recipe).follow_up(recipe)
        show_scores(metrics)
        show(f"The model, predictions and scores are in {recipe.run_folder}")
        tell(metrics.get("cautions", ()))
