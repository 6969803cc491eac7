"""Random training crops of labelled images, turned, stretched and stained anew, for any architecture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from pluto_training import stains
from pluto_training.augmentation import Augmentation
from pluto_training.datasets import Sample, resample

FINE = 2
"""Labels are drawn this much finer than the crop, which keeps edges between pixels."""
CONTEXT = 16
"""Pixels of labels around the crop, so that an object which it cuts still has its true centre or edge."""
INNER = (slice(CONTEXT * FINE, -CONTEXT * FINE),) * 2
"""The part of the fine labels that the crop's pixels show."""
_ON_OBJECT = 0.7
"""The share of crops that are placed near an object, not anywhere."""
_MOVED = {"NucleiBatches": "HoverBatches", "Batch": "Batch"}


@dataclass(frozen=True)
class Crop:
    """The labels are `FINE` times finer than the pixels, and reach `CONTEXT` pixels past them."""

    pixels: Pixels
    instances: Labels
    """An object that the image's edge mirrors keeps its id, so an id may have several pieces."""
    classes: Labels
    """As `Sample.classes`, with 0 throughout for a source that has none."""
    reviewed: Mask


@dataclass(frozen=True)
class _Scene:
    sample: Sample
    background: Floats
    centres: Floats  # (N, 2), row and column


class Crops:
    def __init__(
        self, sources: Sequence[tuple[float, Sequence[Sample]]], mpp: float, augmentation: Augmentation
    ) -> None:
        self._augmentation, self._mpp = augmentation, mpp
        self._scenes: list[_Scene] = []
        chances = []
        for weight, samples in sources:
            scenes = [_scene(resample(sample, mpp / FINE)) for sample in samples]
            # Crowded images teach more, but must not crowd out the rest.
            interest = np.array([np.sqrt(len(scene.centres) * augmentation.crowding + 4) for scene in scenes])
            self._scenes += scenes
            chances += list(weight * interest / interest.sum())
        self._chances = np.array(chances) / sum(chances)

    def draw(self, sides: Sequence[int], random: Generator) -> list[Crop]:
        """A square crop for each side, from images that are chosen by their sources' weights."""
        chosen = random.choice(len(self._scenes), len(sides), p=self._chances)
        return [self._crop(self._scenes[index], side, random) for index, side in zip(chosen, sides, strict=True)]

    def _crop(self, scene: _Scene, side: int, random: Generator) -> Crop:
        augmentation = self._augmentation
        centre = _choose_centre(scene, side * FINE, random)
        fine, instances, classes, reviewed = _warp(scene.sample, centre, _matrix(augmentation.zoom, random), side)
        pixels = np.asarray(Image.fromarray(fine).resize((side, side), Image.Resampling.LANCZOS))
        if random.random() < augmentation.dab and reviewed.mean() > 0.97:
            # Each fine pixel in turn stands for its block, or the colour would sit off centre.
            row, column = random.integers(FINE, size=2)
            pixels = stains.recolour_as_dab(pixels, scene.background, instances[INNER][row::FINE, column::FINE], random)
        elif random.random() < augmentation.stain:
            pixels = stains.jitter_stain(pixels, scene.background, random)
        is_photographed = augmentation.camera and random.random() < augmentation.camera
        pixels = stains.through_camera(pixels, self._mpp, random) if is_photographed else stains.degrade(pixels, random)
        return Crop(pixels, instances, classes, reviewed)


def at_pixels(labels: Labels) -> Labels:
    """One of a crop's label maps on the grid of its pixels."""
    return labels[INNER][::FINE, ::FINE]


def _scene(sample: Sample) -> _Scene:
    positions = np.argwhere((sample.instances > 0) & sample.reviewed)
    _, ids, sizes = np.unique(sample.instances[tuple(positions.T)], return_inverse=True, return_counts=True)
    centres = np.stack([np.bincount(ids, axis) / sizes for axis in positions.T], axis=1)
    return _Scene(sample, stains.background_density(sample.pixels), centres)


def _choose_centre(scene: _Scene, side: int, random: Generator) -> Floats:
    shape = np.array(scene.sample.instances.shape)
    centre = random.uniform(0, shape)
    if len(scene.centres) and random.random() < _ON_OBJECT:
        centre = random.choice(scene.centres) + random.uniform(-0.4, 0.4, 2) * side
    inset = np.minimum(0.4 * side, shape / 2)
    return centre.clip(inset, shape - inset)


def _matrix(zoom: float, random: Generator) -> Floats:
    """From (x, y) in the crop to (x, y) in the image: any rotation, a flip, a zoom and a slight stretch."""
    angle = random.uniform(0, 2 * np.pi) if random.random() < 0.7 else random.integers(4) * np.pi / 2
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(random.uniform(-0.12, 0.12, 2)) * [1, random.choice([-1, 1])]
    return zoom ** random.triangular(-1, 0, 1) * rotation * stretch


def _warp(sample: Sample, centre: Floats, matrix: Floats, side: int) -> tuple[Pixels, Labels, Labels, Mask]:
    """The crop's fine pixels, and its labels with their context. The image is mirrored at its edges."""
    wide = (side + 2 * CONTEXT) * FINE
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

    pixels = warp(sample.pixels, side * FINE, Image.Resampling.BILINEAR).astype(np.uint8)
    instances = warp(sample.instances, wide, Image.Resampling.NEAREST)
    classes = np.zeros_like(instances)
    if sample.classes is not None:
        classes = warp(sample.classes.astype(np.int32), wide, Image.Resampling.NEAREST)
    return pixels, instances, classes, warp(sample.reviewed.view(np.uint8), wide, Image.Resampling.NEAREST) > 0


def __getattr__(name: str) -> Any:
    """The names under which the HoVer head's batches were released. Their module imports this one."""
    if name in _MOVED:
        return resolve_name(f"pluto_training.hover_batches:{_MOVED[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
