"""Which course a recipe takes."""

from chartfuse.launch.adapt import Adaptation
from chartfuse.launch.recipe import Recipe
from chartfuse.launch.train import course_of as training_course
from chartfuse.launch.training.course import Course


def course_of(recipe: Recipe) -> type[Course]:
    return Adaptation if recipe.adapts else training_course(recipe)
