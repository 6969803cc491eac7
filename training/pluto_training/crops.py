"""Random training crops. A batch depends on the seed and the step alone, which makes resuming exact."""

from collections.abc import Sequence
from dataclasses import dataclass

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
_ON_NUCLEUS = 0.7
"""The share of crops that are placed near a nucleus, not anywhere."""


@dataclass(frozen=True)
class _Scene:
    sample: Sample
    background: Floats
    centres: Floats  # (N, 2), row and column


class NucleiBatches:
    """`batches[step]` is pixels (B, 3, S, S), targets (B, 4, S, S) and reviewed (B, S, S)."""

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

    def __getitem__(self, step: int) -> tuple[Tensor, ...]:
        schedule = self._recipe.schedule
        random = np.random.default_rng([schedule.seed, step])
        chosen = random.choice(len(self._scenes), schedule.batch_size, p=self._chances)
        crops = [self._crop(self._scenes[index], random) for index in chosen]
        pixels, targets, reviewed = (torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        return pixels.permute(0, 3, 1, 2) / 255, targets, reviewed

    def _crop(self, scene: _Scene, random: Generator) -> tuple[Pixels, Floats, Floats]:
        side, augmentation = self._recipe.network.window, self._recipe.augmentation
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
            stains.degrade(pixels, random),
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
