"""Networks that fill a series' gaps, a window at a time. Each has a loss of its own, and needs no label."""

from abc import abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chartfuse.data.base.sizes import Sizes
from chartfuse.data.batching.batch import Batch
from chartfuse.fusion.dropout import uniform
from chartfuse.fusion.towers import before_cutoff

WIDTH = 128
CORRUPTED = 0.2
HINTED = 0.9
ADVERSARY_WEIGHT = 0.1


class Imputer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.features = sizes.window_steps * sizes.variables

    def forward(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The batch with its gaps filled, and each sample's loss. No gradient comes back through the filled values."""
        series = batch.series
        assert series is not None
        valid = before_cutoff(batch.steps_S, series.counts_STV.shape[1])[..., None].expand_as(series.counts_STV)
        measured = (series.counts_STV > 0) & valid
        guesses, losses = self.guess(
            values=self._by_window(series.values_STV.where(measured, 0)),
            measured=self._by_window(measured.float()),
            valid=self._by_window(valid.float()),
            noise_S=batch.noise_S,
        )
        filled = series.values_STV.where(measured, guesses.detach().view(measured.shape))
        return replace(batch, series=replace(series, values_STV=filled)), losses

    @abstractmethod
    def guess(self, values: Tensor, measured: Tensor, valid: Tensor, noise_S: Tensor) -> tuple[Tensor, Tensor]:
        """The guesses and each sample's loss. `valid` marks what lies before the cut-off."""

    def _by_window(self, steps_STV: Tensor) -> Tensor:
        return steps_STV.reshape(len(steps_STV), -1, self.features)


class Msda(Imputer):
    """A denoising autoencoder of seven layers: it rebuilds what was measured from a part of it."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.layers = _dense(2 * self.features, 2 * WIDTH, WIDTH, WIDTH // 2, WIDTH, 2 * WIDTH, self.features)

    def guess(self, values: Tensor, measured: Tensor, valid: Tensor, noise_S: Tensor) -> tuple[Tensor, Tensor]:
        shown = measured
        if self.training:
            shown = measured * (uniform(noise_S, 1, values.shape) >= CORRUPTED)
        guesses = self.layers(torch.cat([values * shown, shown], dim=2))
        return guesses, _mean((guesses - values).square(), measured)


class Gain(Imputer):
    """A generator fills the gaps, so that a discriminator with a hint cannot tell them from measurements."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.generator = _dense(2 * self.features, WIDTH, WIDTH, self.features)
        self.discriminator = _dense(2 * self.features, WIDTH, WIDTH, self.features)

    def guess(self, values: Tensor, measured: Tensor, valid: Tensor, noise_S: Tensor) -> tuple[Tensor, Tensor]:
        inputs = values
        if self.training:
            inputs = values + (1 - measured) * 0.01 * uniform(noise_S, 1, values.shape)
        guesses = self.generator(torch.cat([inputs, measured], dim=2))

        hints = uniform(noise_S, 2, values.shape)
        filled = values + (valid - measured) * _Reversed.apply(guesses)
        verdicts = self.discriminator(torch.cat([filled, measured.where(hints < HINTED, 0.5)], dim=2))
        detection = functional.binary_cross_entropy_with_logits(verdicts, measured, reduction="none")
        adversarial = _mean(detection, valid * (hints >= HINTED))
        return guesses, _mean((guesses - values).square(), measured) + ADVERSARY_WEIGHT * adversarial


class _Reversed(torch.autograd.Function):
    """Turns the gradient round, so that one backward pass trains the generator and the discriminator."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad_values: Tensor) -> Tensor:
        return -grad_values


IMPUTERS: dict[str, type[Msda | Gain]] = {"msda": Msda, "gain": Gain}


class Filling(nn.Module):
    """A way of filling by itself, to be scored. What is left unfilled is the training median, as models read it."""

    layout = None

    def __init__(self, imputer: Imputer | None) -> None:
        super().__init__()
        self.imputer = imputer

    def forward(self, batch: Batch, embed: bool = False) -> Tensor:
        batch, losses = self.imputer(batch) if self.imputer else (batch, 0)
        assert batch.series is not None
        if self.training:
            return (batch.weights_S * losses).sum()
        return batch.series.values_STV.nan_to_num()


def _dense(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers[:-1])  # no activation after the last layer


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(dim=(1, 2)) / mask.sum(dim=(1, 2)).clamp_min(1)
