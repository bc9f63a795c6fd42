"""The LM's frozen layers in fewer passes over memory. Each gives the results of the layer that it replaces.

The calls to torch's private names are all here.
"""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.fusion.devices import is_gpu

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ weight.T + bias, with no gradient. In fp32, torch's default leaves AMD's AVX-512 unused."""
    if _ONEDNN and not is_gpu(rows.device) and rows.dtype == torch.float32 and not torch.compiler.is_compiling():
        result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return result
    return functional.linear(rows, weight, bias)


def speed_up(model: nn.Module) -> None:
    """Layers change their class and nothing else, so their weights keep their names and one compiled graph fits all."""
    from peft.tuners.lora import LoraLayer
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    adapted = {layer.base_layer for layer in model.modules() if isinstance(layer, LoraLayer)}
    for layer in model.modules():
        kind: Any = type(layer)
        if type(getattr(layer, "base_layer", layer)) in (nn.Linear, Conv1D) and layer not in adapted:
            layer.__class__ = _with_forward(kind, _linear)
        elif isinstance(layer, LoraLayer) and hasattr(layer.base_layer, "quant_state"):
            layer.__class__ = _with_forward(kind, _four_bit_linear)
        elif kind is NewGELUActivation:
            layer.__class__ = _with_forward(kind, _gelu)
        elif (offset := _rms_offset(layer)) is not None:
            layer.__class__ = _with_forward(kind, _rms_norm, offset)


def restore_layers(model: nn.Module) -> None:
    """Undo `speed_up`."""
    for layer in model.modules():
        layer.__class__ = getattr(layer, "stock_class", type(layer))


def compile_layers(model: nn.Module, on: bool) -> None:
    """One graph serves every layer and every length. Attention stays outside it."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            if on:
                layer.compile(dynamic=True)
            else:
                layer._compiled_call_impl = None


def compiler_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException


@cache
def _with_forward(kind: type, forward: Callable[..., Tensor], offset: int = 0) -> Any:
    if hasattr(kind, "stock_class"):
        return kind
    return type(f"{kind.__name__}Fused", (kind,), {"forward": forward, "weight_offset": offset, "stock_class": kind})


def _gelu(layer: nn.Module, x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


class _Linear(torch.autograd.Function):
    """y = x W' + b + s (x A') B', where W is frozen. The update is added in place."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Any, transposed: bool, a: Any, b: Any, scale: float
    ) -> Tensor:
        rows = x.to(weight.dtype)
        y = product(rows, weight.T if transposed else weight, bias)
        low = None
        if a is not None:
            a = a.to(rows.dtype)
            b = b.to(rows.dtype)
            low = product(rows, a)
            # Once compiled, an output that was changed in place may get no gradient.
            add_product = y.addmm if torch.compiler.is_compiling() else y.addmm_
            y = add_product(low, b.T, alpha=scale)

        ctx.save_for_backward(None if a is None else rows, weight, a, b, low)
        ctx.transposed = transposed
        ctx.scale = scale
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, a, b, low = ctx.saved_tensors
        grad_rows = grad_y.contiguous()
        grad_x = grad_a = grad_b = None
        if ctx.needs_input_grad[0]:
            grad_x = product(grad_rows, weight if ctx.transposed else weight.T)
        if a is not None:
            grad_low = product(grad_rows, b.T).mul_(ctx.scale)
            grad_a = grad_low.T @ rows
            grad_b = grad_rows.T @ (low * ctx.scale)
            if grad_x is not None:
                grad_x = grad_x.addmm_(grad_low, a)
        return grad_x, None, None, None, grad_a, grad_b, None


def _linear(layer: Any, x: Tensor) -> Any:
    base = getattr(layer, "base_layer", layer)
    lora: tuple[Any, ...] = (None, None, 0)
    if layer is not base:
        lora = layer.lora_A["default"].weight, layer.lora_B["default"].weight, layer.scaling["default"]
    y = _Linear.apply(x.flatten(0, -2), base.weight, base.bias, not isinstance(base, nn.Linear), *lora)
    return y.unflatten(0, x.shape[:-1])


def _four_bit_linear(layer: Any, x: Tensor) -> Any:
    """PEFT's own would keep an fp32 copy of x for each layer's backward pass."""
    low = functional.linear(x, layer.lora_A["default"].weight.to(x.dtype)) * layer.scaling["default"]
    return layer.base_layer(x) + functional.linear(low, layer.lora_B["default"].weight.to(x.dtype))


class _RMSNorm(torch.autograd.Function):
    """The backward pass is LayerNorm's fused one at a mean of zero, with its term for the mean put back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Any:
        x = x.contiguous()
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()  # it sums in fp32 by itself
        inverse = (norm.square() / x.shape[-1] + epsilon).rsqrt()
        ctx.save_for_backward(x, weight, inverse)
        return (x * inverse.to(x.dtype)).mul_(weight.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, None, None]:
        x, weight, inverse = ctx.saved_tensors
        grad_y = grad_y.contiguous()
        grad_x, _, _ = torch.ops.aten.native_layer_norm_backward(
            grad_y, x, x.shape[-1:], torch.zeros_like(inverse), inverse, weight, None, [True, False, False]
        )
        mean_term = (grad_y @ weight.to(x.dtype))[..., None] * inverse / x.shape[-1]
        return grad_x.add_(mean_term.to(x.dtype)), None, None


def _rms_norm(layer: Any, x: Tensor) -> Any:
    offset = layer.weight_offset
    if is_gpu(x.device) or torch.compiler.is_compiling():
        return functional.rms_norm(x, x.shape[-1:], (layer.weight + offset).to(x.dtype), _epsilon(layer))
    return _RMSNorm.apply(x, layer.weight.float() + offset, _epsilon(layer))


def _rms_offset(layer: nn.Module) -> int | None:
    """0 for an RMSNorm that scales by `weight`, 1 for one that scales by `1 + weight`, and otherwise None.

    Each architecture has its own RMSNorm class, so the layer is tried on a small input.
    """
    parameters = dict(layer.named_parameters())
    if not type(layer).__name__.endswith("RMSNorm") or list(parameters) != ["weight"] or _epsilon(layer) is None:
        return None

    shape = getattr(parameters["weight"], "ds_shape", parameters["weight"].shape)
    x = torch.linspace(-1, 3, 2 * shape[0]).view(2, -1)
    weight = torch.linspace(1, 2, shape[0])
    stand_in = copy.copy(layer)  # without the hooks and the weight, which ZeRO-3 may have partitioned
    vars(stand_in)["weight"] = weight
    try:
        expected = stand_in.forward(x)
    except TypeError, RuntimeError:
        return None

    for offset in (0, 1):
        candidate = functional.rms_norm(x, shape, weight + offset, _epsilon(layer))
        if torch.allclose(candidate, expected, atol=1e-6):
            return offset
    return None


def _epsilon(layer: nn.Module) -> Any:
    return getattr(layer, "variance_epsilon", getattr(layer, "eps", None))
