"""Random training crops. A batch depends on the seed and the step alone, which makes resuming exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from pluto_training import stains
from pluto_training.datasets import Sample, resample
from pluto_training.hover_targets import hover_targets
from pluto_training.recipe import NucleiRecipe

_FINE = 2
"""Targets are drawn this much finer than the crop and then averaged, which keeps edges between pixels."""
_CONTEXT = 16
"""Pixels of labels around the crop, so that a nucleus which it cuts still has its true centre."""
_TWIN_REACH = 16
_ON_NUCLEUS = 0.7
"""The share of crops that are placed near a nucleus, not anywhere."""


@dataclass(frozen=True)
class _Scene:
    sample: Sample
    background: Floats
    centres: Floats  # (N, 2), row and column


class Batch(NamedTuple):
    pixels: Tensor  # (B, 3, S, S)
    targets: Tensor  # (B, 4, S, S)
    reviewed: Tensor  # (B, S, S)
    twins: int
    """The last this many crops repeat the first ones, from `shift` further down and across."""
    shift: Sequence[int]
    seam: Sequence[int]
    """The row and column at which attention windows meet."""


class NucleiBatches:
    def __init__(self, sources: Sequence[tuple[float, Sequence[Sample]]], recipe: NucleiRecipe) -> None:
        self._recipe = recipe
        self._scenes: list[_Scene] = []
        chances = []
        for weight, samples in sources:
            scenes = [_scene(resample(sample, recipe.mpp / _FINE)) for sample in samples]
            # Crowded images teach more, but must not crowd out the rest.
            interest = np.array([np.sqrt(len(scene.centres) + 4) for scene in scenes])
            self._scenes += scenes
            chances += list(weight * interest / interest.sum())
        self._chances = np.array(chances) / sum(chances)

    def __getitem__(self, step: int) -> Batch:
        schedule, augmentation = self._recipe.schedule, self._recipe.augmentation
        random = np.random.default_rng([schedule.seed, step])
        side, twins = self._recipe.network.window, int(augmentation.twins * schedule.batch_size)
        chosen = random.choice(len(self._scenes), schedule.batch_size - twins, p=self._chances)
        crops = [
            self._crop(self._scenes[index], side + (_TWIN_REACH if number < twins else 0), random)
            for number, index in enumerate(chosen)
        ]
        down, across = random.integers(_TWIN_REACH, size=2).tolist()
        views = [[part[..., :side, :side] for part in crop] for crop in crops]
        views += [[part[..., down : down + side, across : across + side] for part in crop] for crop in crops[:twins]]
        pixels, targets, reviewed = (torch.from_numpy(np.stack(part)) for part in zip(*views, strict=True))
        seam = random.integers(side, size=2).tolist() if augmentation.window_seams else (0, 0)
        return Batch(pixels / 255, targets, reviewed, twins, (down, across), (seam[0], seam[1]))

    def _crop(self, scene: _Scene, side: int, random: Generator) -> tuple[Pixels, Floats, Floats]:
        """Pixels (3, S, S), targets (4, S, S) and reviewed (S, S)."""
        augmentation = self._recipe.augmentation
        centre = _choose_centre(scene, side * _FINE, random)
        fine, instances, reviewed = _warp(scene.sample, centre, _matrix(augmentation.zoom, random), side)
        pixels = np.asarray(Image.fromarray(fine).resize((side, side), Image.Resampling.LANCZOS))
        inner = slice(_CONTEXT * _FINE, -_CONTEXT * _FINE)
        if random.random() < augmentation.dab and reviewed.mean() > 0.97:
            # Each fine pixel in turn stands for its block, or the colour would sit off centre.
            row, column = random.integers(_FINE, size=2)
            coarse = instances[inner, inner][row::_FINE, column::_FINE]
            pixels = stains.recolour_as_dab(pixels, scene.background, coarse, random)
        elif random.random() < augmentation.stain:
            pixels = stains.jitter_stain(pixels, scene.background, random)
        targets = _shrink(hover_targets(instances)[:, inner, inner])
        return (
            stains.degrade(pixels, random).transpose(2, 0, 1),
            targets,
            np.floor(_shrink(reviewed[inner, inner].astype(np.float32))),
        )


def _scene(sample: Sample) -> _Scene:
    positions = np.argwhere((sample.instances > 0) & sample.reviewed)
    _, ids, sizes = np.unique(sample.instances[tuple(positions.T)], return_inverse=True, return_counts=True)
    centres = np.stack([np.bincount(ids, axis) / sizes for axis in positions.T], axis=1)
    return _Scene(sample, stains.background_density(sample.pixels), centres)


def _choose_centre(scene: _Scene, side: int, random: Generator) -> Floats:
    shape = np.array(scene.sample.instances.shape)
    centre = random.uniform(0, shape)
    if len(scene.centres) and random.random() < _ON_NUCLEUS:
        centre = random.choice(scene.centres) + random.uniform(-0.4, 0.4, 2) * side
    inset = np.minimum(0.4 * side, shape / 2)
    return centre.clip(inset, shape - inset)


def _matrix(zoom: float, random: Generator) -> Floats:
    """From (x, y) in the crop to (x, y) in the image: any rotation, a flip, a zoom and a slight stretch."""
    angle = random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.integers(4) * np.pi / 2
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(random.uniform(-0.12, 0.12, 2)) * [1, random.choice([-1, 1])]
    return zoom ** random.triangular(-1, 0, 1) * rotation * stretch


def _warp(sample: Sample, centre: Floats, matrix: Floats, side: int) -> tuple[Pixels, Labels, Mask]:
    """The crop's fine pixels, and its labels with their context. The image is mirrored at its edges."""
    wide = (side + 2 * _CONTEXT) * _FINE
    reach = int(np.abs(matrix).sum(axis=1).max() * wide / 2) + 3
    rows, columns = (
        np.pad(np.arange(length), reach, mode="symmetric")[int(middle) : int(middle) + 2 * reach]
        for length, middle in zip(sample.instances.shape, centre, strict=True)
    )

    def warp(array: Labels, size: int, method: Image.Resampling) -> Labels:
        offset = reach - matrix @ [size / 2, size / 2]
        coefficients = np.column_stack([matrix, offset]).ravel().tolist()
        image = Image.fromarray(array.take(rows, axis=0).take(columns, axis=1))
        return np.asarray(image.transform((size, size), Image.Transform.AFFINE, coefficients, method))

    pixels = warp(sample.pixels, side * _FINE, Image.Resampling.BILINEAR).astype(np.uint8)
    instances = warp(sample.instances, wide, Image.Resampling.NEAREST)
    return pixels, instances, warp(sample.reviewed.view(np.uint8), wide, Image.Resampling.NEAREST) > 0


def _shrink(fine: Floats) -> Floats:
    blocks = [fine[..., row::_FINE, column::_FINE] for row in range(_FINE) for column in range(_FINE)]
    return np.mean(blocks, axis=0)
