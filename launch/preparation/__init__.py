"""From a recipe to its inputs, and to the model that it describes."""
