"""All the training images on the device, and batches of turned and zoomed crops of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from skimage.draw import disk
from torch import Tensor

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.models.instances.segmenter import Segmenter
from pluto_training.cell_types.data import has_outlines, labelled_nuclei_of
from pluto_training.common.datasets import Sample, resample, resize_labels
from pluto_training.common.draws import Draws

FINE = 2
"""Images are kept this much finer than the crops, so that turning them hardly blurs them."""
_CORE_UM, _UNSEEN_RADIUS_UM = 1.25, 2.5
_GLASS = 0.3
"""The share of crops in which glass lies past the image's edge. In the others the image is mirrored."""


@dataclass(frozen=True)
class Scene:
    pixels: Pixels
    instances: Labels
    cores: Labels
    """Near each typed nucleus's centre, its type's number from 1."""
    centres: Floats


def scene_of(sample: Sample, mpp: float, segmenter: Segmenter) -> Scene:
    """Made stains need outlines, so a sample that has only points gets them from the nuclei head."""
    fine, (points, labels) = resample(sample, mpp / FINE), labelled_nuclei_of(sample)
    shape = fine.instances.shape
    centres, labels = (points * np.divide(shape, sample.instances.shape)[::-1])[labels >= 0], labels[labels >= 0]
    instances, cores = fine.instances.astype(np.int32), np.zeros(shape, np.uint8)
    if not has_outlines(sample):
        found = segmenter.instances(resample(sample, segmenter.card.mpp).pixels)
        instances = resize_labels(found, shape).astype(np.int32)
    for number, ((x, y), label) in enumerate(zip(centres, labels, strict=True), start=instances.max() + 1):
        cores[core := disk((y - 0.5, x - 0.5), _CORE_UM / fine.mpp, shape=shape)] = label + 1
        if not instances[core].any():
            around = disk((y - 0.5, x - 0.5), _UNSEEN_RADIUS_UM / fine.mpp, shape=shape)
            instances[around] = np.where(instances[around], instances[around], number)
    return Scene(fine.pixels, instances, cores, centres)


class Crops(NamedTuple):
    """Each is (B, C, side, side)."""

    light: Tensor
    """From 0 to 1."""
    instances: Tensor
    cores: Tensor
    areas: Tensor
    """Of the nucleus that each pixel is in, in the crop's pixels."""


class Scenes:
    """The images' pixels lie end to end, whatever their sizes."""

    def __init__(self, sources: Sequence[tuple[float, Sequence[Scene]]], device: torch.device) -> None:
        scenes = [scene for _, some in sources for scene in some]

        def joined(arrays: Sequence[ArrayLike]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        self._pixels = joined([scene.pixels.reshape(-1, 3) for scene in scenes])
        self._cores = joined([scene.cores.ravel() for scene in scenes])
        self._instances = joined([scene.instances.ravel() for scene in scenes])
        sizes = [np.bincount(scene.instances.ravel()) for scene in scenes]
        self._areas = joined(sizes).float()
        starts = np.cumsum(
            [(0, 0), *((s.cores.size, len(each)) for s, each in zip(scenes, sizes, strict=True))], axis=0
        )
        self._layout = joined([[(*start, *scene.cores.shape)] for start, scene in zip(starts, scenes, strict=False)])
        self._centres = joined([scene.centres for scene in scenes]).float()
        self._owners = joined([np.full(len(scene.centres), at) for at, scene in enumerate(scenes)])
        chances = []
        for weight, some in sources:
            # Crowded images teach more, but must not crowd out the rest.
            each = np.concatenate([np.full(len(s.centres), max(1, len(s.centres)) ** -0.5) for s in some])
            chances.append(weight * each / each.sum())
        self._chances = joined(chances).float()

    def cut(self, count: int, side: int, zooms: tuple[float, float], wrinkled: float = 0) -> Crops:
        """`wrinkled` is the share of the crops whose nuclei get irregular shapes."""
        device = self._pixels.device
        chosen = torch.multinomial(self._chances, count, replacement=True)
        start, first_area, height, width = self._layout[self._owners[chosen]].T[..., None, None, None]
        draw = Draws(torch.empty(count, 0, side, side, device=device))
        steps = torch.arange(side, device=device) - side / 2
        wrinkles = draw.field(7, 2) * draw.uniform(0.3, 1.2) * draw.happens(wrinkled)
        angle, step, stretch = draw.uniform(0, 2 * math.pi), FINE / draw.log_uniform(*zooms), draw.log_uniform(0.9, 1.1)
        across = (steps + wrinkles[:, :1]) * (step * stretch * (2 * draw.happens(0.5) - 1))
        down = (steps[:, None] + wrinkles[:, 1:]) * (step / stretch)
        middle_x, middle_y = self._centres[chosen].T[..., None, None, None]
        x = across * angle.cos() - down * angle.sin() + (middle_x + draw.uniform(-0.3, 0.3) * side * step)
        y = across * angle.sin() + down * angle.cos() + (middle_y + draw.uniform(-0.3, 0.3) * side * step)
        is_tissue = ((x > 0) & (x < width) & (y > 0) & (y < height)) | (draw.happens(_GLASS) == 0)

        x, y = _mirrored(x, width), _mirrored(y, height)
        corner, nearest = start + y.long() * width + x.long(), start + y.round().long() * width + x.round().long()
        a, b, c, d = (self._pixels[(corner + by)[:, 0]].permute(0, 3, 1, 2).float() for by in (0, 1, width, width + 1))
        light = torch.lerp(torch.lerp(a, b, x.frac()), torch.lerp(c, d, x.frac()), y.frac()).contiguous() / 255
        instances = self._instances[nearest] * is_tissue
        areas = self._areas[first_area + instances] / step.square()
        return Crops(light.where(is_tissue, draw.uniform(0.92, 1)), instances, self._cores[nearest] * is_tissue, areas)


def _mirrored(places: Tensor, length: Tensor) -> Tensor:
    """From the first pixel's centre, and short of the last's, so that each place has a pixel after it."""
    return (length - (places.remainder(2 * length) - length).abs() - 0.5).clamp(min=0).minimum(length - 1.01)
