"""Random amounts, fields and blurs for a batch of (B, C, H, W) pictures, each picture's being its own."""

import math

import torch
from torch import Tensor
from torch.nn import functional


class Draws:
    """Amounts are (B, 1, 1, 1) or, for colours, (B, 3, 1, 1). They come from torch's own generator."""

    def __init__(self, like: Tensor) -> None:
        self._count, self._size, self._device = len(like), like.shape[-2:], like.device

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self._count, channels, 1, 1, device=self._device).uniform_(low, high)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp_()

    def happens(self, share: float) -> Tensor:
        return torch.empty(self._count, 1, 1, 1, device=self._device).bernoulli_(share)

    def normal(self, deviation: float, channels: int = 1) -> Tensor:
        return torch.empty(self._count, channels, 1, 1, device=self._device).normal_(0, deviation)

    def field(self, grain: float, channels: int = 1) -> Tensor:
        """With a mean of 0, a deviation near 1, and blobs about `grain` pixels across."""
        coarse = torch.randn(
            self._count, channels, *(int(side / grain) + 2 for side in self._size), device=self._device
        )
        return functional.interpolate(coarse * 1.5, self._size, mode="bilinear", align_corners=True)


def blurred(pictures: Tensor, deviations: Tensor, reach: int = 4) -> Tensor:
    count, channels = pictures.shape[:2]
    steps = torch.arange(-reach, reach + 1, device=pictures.device)
    kernels = (steps / deviations).square().mul(-0.5).softmax(dim=-1).repeat_interleave(channels, dim=0)
    flat = functional.pad(pictures, (reach,) * 4, mode="replicate").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        flat = functional.conv2d(flat, kernel, groups=count * channels)
    return flat.reshape(pictures.shape)


def widened(values: Tensor) -> Tensor:
    """The largest of each 3 × 3 pixels. On a CPU this is many times quicker than `max_pool2d`."""
    padded = functional.pad(values, (1, 1, 1, 1))
    rows = padded[..., :-2, :].maximum(padded[..., 1:-1, :]).maximum(padded[..., 2:, :])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def mean_where(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(dim=(2, 3), keepdim=True) / (weights.sum(dim=(2, 3), keepdim=True) + 1)
