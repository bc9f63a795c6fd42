"""Which course a recipe takes."""

from chartfuse.launch.recipe import Recipe
from chartfuse.launch.training.adaptation import Adaptation
from chartfuse.launch.training.prediction import course_of as training_course
from chartfuse.launch.training.trainer import Course


def course_of(recipe: Recipe) -> type[Course]:
    return Adaptation if recipe.adapts else training_course(recipe)
