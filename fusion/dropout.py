"""Dropout that is a function of seed, step and sample, so that ranks and micro-batches cannot change a result."""

import zlib

import torch
from torch import Tensor, nn


class SampleDropout(nn.Module):
    """For tensors whose first axis is the sample. Only the second axis may be padded."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.site = 0

    def forward(self, values: Tensor, noise_S: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        return values * (uniform(noise_S, self.site, values.shape) >= self.rate) / (1 - self.rate)


def name_sites(model: nn.Module) -> None:
    """Give each dropout layer its own stream of noise, by its place in the model."""
    for name, module in model.named_modules():
        if isinstance(module, SampleDropout):
            module.site = zlib.crc32(name.encode())


def uniform(noise_S: Tensor, site: int, shape: torch.Size) -> Tensor:
    places = torch.arange(shape[1:].numel(), device=noise_S.device)
    seeds_S = _mix(_mix(noise_S) ^ site)
    hashes = _mix(seeds_S[:, None] ^ _mix(places))
    return (hashes / 2**32).view(shape)


def _mix(values: Tensor) -> Tensor:
    """A 32-bit integer hash whose products stay within int64."""
    values = values & 0xFFFFFFFF
    for multiplier in (0x21F0AAAD, 0x735A2D97):
        values = ((values ^ (values >> 15)) * multiplier) & 0xFFFFFFFF
    return values ^ (values >> 15)
