"""Finds the fastest layout that gives this backbone, on this device, the states of one-at-a-time encoding."""

import re
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from chartfuse.data.base.errors import InputError
from chartfuse.data.base.ragged import Ragged
from chartfuse.data.batching.batch import map_tensors
from chartfuse.data.batching.packing import Layout, pack_chunks, padded
from chartfuse.fusion.text.backbone import Backbone
from chartfuse.fusion.text.kernels import compiler_error

LAYOUTS: tuple[Layout, ...] = ("tree", "packed", "padded")
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
_SHAPES_DIFFER = re.compile(r"must match|is invalid for input of size|cannot be multiplied|shape mismatch")


@torch.no_grad()
def choose_layout(
    lm: Backbone,
    longest: int,
    device: torch.device,
    on_all_ranks: Callable[[bool], bool],
    settle: Callable[[], None] = lambda: None,
) -> Layout:
    """`settle` follows each try, which may have broken off in the middle of a layer."""
    chunks = _probe_chunks(lm.vocabulary, longest)
    short = chunks.take(np.arange(1, len(chunks)))
    lm.use("padded")
    expected = []
    for row in range(len(chunks)):
        alone = padded(chunks.take(np.array([row])))
        expected.append(lm(map_tensors(lambda tensor: tensor.to(device), alone)).float())

    lm.speed_up()
    for layout in LAYOUTS:
        try:
            lm.use(layout)
            states = token_states(lm, chunks, device) + token_states(lm, short, device)
            fits = max(map(_error, states, expected + expected[1:], strict=True)) < TOLERANCE[lm.dtype]
        except NotImplementedError, TypeError, ValueError:  # the ways in which a model says that it cannot
            fits = False
        except RuntimeError as error:
            if not _SHAPES_DIFFER.search(str(error)):
                raise  # a fault of the device or of a kernel, which a slower layout would only hide
            fits = False
        settle()
        if on_all_ranks(fits):
            return layout
    raise InputError("text.model: this LM's states depend on the other notes in its batch. Choose another.")


def try_compiling(lm: Backbone, longest: int, device: torch.device) -> bool:
    """Compile the layers, and keep them so only if they give the states and gradients that they gave before.

    They are tried in training mode, which has graphs of its own, so that the first step meets nothing new.
    """
    lm.train()
    packs, _ = pack_chunks(_probe_chunks(lm.vocabulary, longest), lm.layout, slices=1)
    pack = map_tensors(lambda tensor: tensor.to(device), packs[0])

    def states_and_gradients() -> tuple[Tensor, Tensor]:
        states = lm(pack).float()
        direction = torch.arange(states.numel(), device=device).view(states.shape).sin()
        trained = [parameter for parameter in lm.model.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad((states * direction).sum(), trained)
        return states.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    states, gradients = states_and_gradients()
    lm.compile_layers(True)
    try:
        new_states, new_gradients = states_and_gradients()
        gradient_error = float((new_gradients - gradients).norm() / gradients.norm())
        fits = max(_error(new_states, states), gradient_error) < TOLERANCE[lm.dtype]
    except compiler_error():  # as when there is no C compiler
        fits = False
    lm.compile_layers(fits)
    return fits


def token_states(lm: Backbone, chunks: Ragged, device: torch.device) -> list[Tensor]:
    """Each chunk's states, computed together in the backbone's layout."""
    packs, places = pack_chunks(chunks, lm.layout, slices=1)
    states: list[Tensor] = []
    for pack in map_tensors(lambda tensor: tensor.to(device), packs):
        states += lm(pack)[pack.paths].float().split((pack.path_ends - pack.path_starts).tolist())
    return [states[place] for place in places]


def _probe_chunks(vocabulary: int, longest: int) -> Ragged:
    """The longest chunk there can be, to exceed any sliding window, then chunks that share its prefix, and others."""
    rng = np.random.default_rng(0)
    highest = min(vocabulary, 2000)
    trunk = rng.integers(8, highest, longest)
    other = rng.integers(8, highest, 12)
    return Ragged.from_rows([trunk, np.append(trunk[:7], other[:5]), trunk[:4], other, other[::-1][:9]])


def _error(states_LD: Tensor, expected_LD: Tensor) -> float:
    """Relative to how the states vary: their mean is mostly a few huge dimensions, the same for every token."""
    spread = (expected_LD - expected_LD.mean(dim=0)).norm(dim=1).median()
    return float(((states_LD - expected_LD).norm(dim=1).mean() / spread).nan_to_num(torch.inf))
