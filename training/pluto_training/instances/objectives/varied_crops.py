"""Crops that are used again, flipped and tinted anew on the training device, where that costs next to nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from napari_pluto.models.instances.hover import DEPTH, FOREGROUND, HORIZONTAL, VERTICAL
from pluto_training.instances.objectives.hover_batches import FLIPS, SPARE, Batch


def varied(batch: Batch, uses: Sequence[Sequence[Tensor]], twin_share: float, stride: int) -> Batch:
    """One batch from the pixels, targets, weights and classes of several steps, which are `SPARE` pixels too wide."""
    flipped = (_flipped(use, *FLIPS[number % len(FLIPS)]) for number, use in enumerate(uses))
    parts = [torch.cat(each) for each in zip(*flipped, strict=True)]
    twins, cells = int(twin_share * len(parts[0])), (parts[0].shape[-1] - SPARE) // stride

    def with_twins(part: Tensor, unit: int) -> Tensor:
        down, across, side = (length * unit for length in (*batch.shift, cells))
        return torch.cat([part[..., :side, :side], part[:twins, ..., down : down + side, across : across + side]])

    pixels, targets, reviewed, classes = map(with_twins, parts, (stride, 1, 1, 1))
    return batch._replace(pixels=_tinted(pixels), targets=targets, reviewed=reviewed, classes=classes, twins=twins)


def _flipped(use: Sequence[Tensor], down: int, across: int, is_transposed: bool) -> list[Tensor]:
    axes = [axis for axis, step in ((-2, down), (-1, across)) if step < 0]
    pixels, targets, reviewed, classes = (part.flip(axes) for part in use)
    offsets = [targets[:, HORIZONTAL] * across, targets[:, VERTICAL] * down][:: -1 if is_transposed else 1]
    targets = torch.stack([targets[:, FOREGROUND], *offsets, targets[:, DEPTH]], dim=1)
    return [part.mT if is_transposed else part for part in (pixels, targets, reviewed, classes)]


def _tinted(pixels: Tensor) -> Tensor:
    """A little more or less of each dye, under a slightly different lamp."""

    def noise(*shape: int) -> Tensor:
        return torch.randn(len(pixels), *shape, device=pixels.device)

    light = pixels + 1 / 256
    white = light.amax(dim=(2, 3), keepdim=True)
    mix = (torch.eye(3, device=pixels.device) + 0.03 * noise(3, 3)) * (0.12 * noise(1, 1)).exp()
    passed = (mix @ (light / white).log().flatten(2)).exp().view(pixels.shape)
    return (passed * white * (0.02 * noise(3, 1, 1)).exp() - 1 / 256).clamp(0, 1)
