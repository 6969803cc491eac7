"""Crops that are cut, turned and zoomed on the training device, where all the pictures are kept.

A crop has nine pieces with winding borders. Usually they are all of one picture. Small pictures of one tissue each are
laid side by side instead, which shows the head borders that their own sets lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.models.runtime.device import to_device
from pluto_training.common.stains import background_density, to_density
from pluto_training.maps.recipe import Augmentation
from pluto_training.maps.sources import Part

SIDE = 256
_ACROSS = 3
_SMALL = SIDE // 2
"""A picture that is narrower than this at the head's mpp only ever fills one piece."""


@dataclass(frozen=True)
class Crops:
    pixels: Tensor
    """(B, 3, H, W), from 0 to 1."""
    choices: Tensor
    """(B, 1, H, W)"""
    glass: Tensor
    """(B, 3, H, W): the optical density of glass in each pixel's picture."""
    nuclear_red: Tensor
    """(B, 1, H, W): how much red the darkest nuclei of that picture absorb."""


def smooth_noise(count: int, grain: int, like: Tensor) -> Tensor:
    """(count, 1, SIDE, SIDE) on the device of `like`, with a deviation of about 1."""
    coarse = torch.randn(count, 1, SIDE // grain + 1, SIDE // grain + 1, device=like.device)
    return 1.4 * functional.interpolate(coarse, (SIDE, SIDE), mode="bilinear", align_corners=True)


class Mosaics:
    def __init__(self, parts: Sequence[Part], mpp: float, settings: Augmentation, device: torch.device) -> None:
        parts = [part for part in parts if part.training]
        pictures = [picture for part in parts for picture in part.training]
        self._settings, self._device = settings, device
        self._shapes = np.array([each.choices.shape for each in pictures])
        self._scales = np.array([mpp / each.mpp for each in pictures])
        self._starts = np.cumsum([0, *self._shapes.prod(axis=1)])[:-1]
        self._stains = np.array([_stain_levels(each.pixels) for each in pictures])
        self._pixels = torch.from_numpy(np.concatenate([each.pixels.reshape(-1, 3) for each in pictures])).to(device)
        self._choices = torch.from_numpy(np.concatenate([each.choices.ravel() for each in pictures])).to(device)
        areas = [np.array([each.choices.size * each.mpp**2 for each in part.training]) for part in parts]
        odds = np.concatenate([part.source.weight * area / area.sum() for part, area in zip(parts, areas, strict=True)])
        self._odds = odds / odds.sum()
        self._is_small = self._shapes.max(axis=1) / self._scales < _SMALL
        steps = torch.arange(SIDE, device=device) + 0.5
        self._grid = torch.stack(torch.meshgrid(steps, steps, indexing="ij"))

    def draw(self, count: int, random: Generator) -> Crops:
        lattice = np.indices((_ACROSS, _ACROSS)).reshape(2, -1).T + 0.5
        seeds = (lattice + random.uniform(-0.25, 0.25, (count, *lattice.shape))) * SIDE / _ACROSS
        pictures, is_own = self._choose(count, random)
        views = self._views(pictures, np.where(is_own[..., None], seeds, SIDE / 2), is_own, random)
        views = np.where(is_own[..., None], views, views[np.arange(count), is_own.argmin(axis=1)][:, None])
        table = np.concatenate([seeds, views, self._shapes[pictures], self._stains[pictures]], axis=2)
        numbers = to_device(torch.from_numpy(table).float(), self._device)
        starts = to_device(torch.from_numpy(self._starts[pictures]), self._device)

        winding = self._grid + 9 * smooth_noise(2 * count, 32, numbers).view(count, 2, SIDE, SIDE)
        piece = (winding[:, None] - numbers[:, :, :2, None, None]).square().sum(dim=2).argmin(dim=1).flatten(1)
        own = numbers[..., 2:].mT.gather(2, piece[:, None].expand(-1, table.shape[2] - 2, -1)).unflatten(2, (SIDE, -1))
        by_row, by_column, origin, shape, glass, nuclear_red = own.split([2, 2, 2, 2, 3, 1], dim=1)
        places = (origin + by_row * self._grid[0] + by_column * self._grid[1]).remainder(2 * shape)
        # Beyond its edges a picture is mirrored, as it is when it is mapped.
        places = torch.minimum((shape - (places - shape).abs() - 0.5).clamp(min=0), shape - 1)
        start, width = starts.gather(1, piece).view(count, SIDE, SIDE), shape[:, 1].long()
        return Crops(*self._sample(places, start, width), glass, nuclear_red)

    def _sample(self, places: Tensor, start: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
        low, high, nearest = places.floor().long(), places.ceil().long(), places.round().long()
        down, across = places.frac()[..., None].unbind(1)
        above, below = (
            torch.lerp(self._pixels[row + low[:, 1]].float(), self._pixels[row + high[:, 1]].float(), across)
            for row in (start + low[:, 0] * width, start + high[:, 0] * width)
        )
        pixels = torch.lerp(above, below, down).permute(0, 3, 1, 2).contiguous() / 255
        return pixels, self._choices[start + nearest[:, 0] * width + nearest[:, 1]][:, None]

    def _choose(self, count: int, random: Generator) -> tuple[np.ndarray, np.ndarray]:
        """The picture of each piece, and whether the piece has a view of its own."""
        pieces = (count, _ACROSS**2)
        main = random.choice(len(self._odds), (count, 1), p=self._odds)
        is_mixed = random.random((count, 1)) < self._settings.mixed
        is_own = self._is_small[main] | (is_mixed & (random.random(pieces) < 0.35))
        # Among small pictures most pieces are small ones too, or they would be seen too seldom.
        odds = self._odds * np.where(self._is_small, 4, 1)
        others = np.where(
            self._is_small[main],
            random.choice(len(odds), pieces, p=odds / odds.sum()),
            random.choice(len(odds), pieces, p=self._odds),
        )
        return np.where(is_own, others, main), is_own

    def _views(self, pictures: np.ndarray, anchors: Floats, is_own: np.ndarray, random: Generator) -> Floats:
        """For each piece: the steps in its picture for a row and for a column of the crop, and the crop's origin."""
        scale = self._scales[pictures] * self._settings.zoom ** random.uniform(-1, 1, pictures.shape)
        angle = random.uniform(0, 2 * np.pi, pictures.shape)
        angle = np.where(random.random(pictures.shape) < 0.5, angle, angle // (np.pi / 2) * (np.pi / 2))
        stretch = np.exp(random.normal(0, 0.06, (2, *pictures.shape))) * scale
        stretch[1] *= random.choice([-1, 1], pictures.shape)
        by_row = np.stack([np.cos(angle), np.sin(angle)], axis=2) * stretch[0, ..., None]
        by_column = np.stack([-np.sin(angle), np.cos(angle)], axis=2) * stretch[1, ..., None]
        shapes = self._shapes[pictures]
        margin = np.minimum(shapes / 2, (scale * np.where(is_own, 0.2, 0.3) * SIDE)[..., None])
        centres = random.uniform(margin, shapes - margin)
        origins = centres - by_row * anchors[..., :1] - by_column * anchors[..., 1:]
        return np.concatenate([by_row, by_column, origins], axis=2)


def _stain_levels(pixels: Pixels) -> Floats:
    glass = background_density(pixels).clip(max=0.45)
    red = np.sort(to_density(pixels[::3, ::3, 0]), axis=None)
    return np.array([*glass, max(0.4, red[int(0.98 * len(red))] - glass[0])])
