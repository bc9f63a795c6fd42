"""A trained network's weights for a model with further inputs, which start with no effect."""

from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import FirstInputs, Sizes
from chartfuse.fusion.towers import CodeTower, SeriesTower, StaticEmbedding, SummaryTower


def widened(weights: dict[str, Tensor], model: nn.Module, first: FirstInputs, sizes: Sizes) -> dict[str, Tensor]:
    """`first` says where the inputs that the `weights` know lie among the model's, which has these `sizes`."""
    weights = dict(weights)

    def add_columns(name: str) -> None:
        """A variable's columns are side by side, and new variables come last."""
        if name in weights:
            per_variable = weights[name].shape[1] // first.variables
            weights[name] = functional.pad(weights[name], (0, per_variable * (sizes.variables - first.variables)))

    for path, module in model.named_modules():
        match module:
            case StaticEmbedding():
                name = f"{path}.categories.weight"
                weights[name] = _rows_at(weights[name], [0, *first.categories], sizes.categories + 1)
                name = f"{path}.numbers.weight"
                places = [*range(2 * first.numbers), 2 * sizes.numbers]  # the constant stays last
                weights[name] = _rows_at(weights[name].T, places, 2 * sizes.numbers + 1).T
            case SeriesTower():
                add_columns(f"{path}.step.0.weight")
                add_columns(f"{path}.summaries.weight")
            case SummaryTower():
                add_columns(f"{path}.summaries.weight")
            case CodeTower():
                name = f"{path}.embedding.weight"
                weights[name] = _rows_at(weights[name], list(range(first.codes + 1)), sizes.codes + 1)
    return weights


def shifted(weights: dict[str, Tensor], model: nn.Module, offsets: list[float]) -> dict[str, Tensor]:
    """Weights with which each of the model's outputs is higher by its offset."""
    if not any(offsets):
        return weights
    names = [f"members.{number}.head.bias" for number, _ in enumerate(model.get_submodule("members").children())]
    return weights | {name: weights[name] + weights[name].new_tensor(offsets) for name in names}


def _rows_at(matrix: Tensor, places: list[int], height: int) -> Tensor:
    taller = matrix.new_zeros(height, matrix.shape[1])
    taller[places] = matrix
    return taller
