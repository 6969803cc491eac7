"""Random training crops of labelled images, turned, stretched and stained anew, for any architecture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image
from skimage.measure import label

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from pluto_training.common import stains
from pluto_training.common.datasets import Sample, resample
from pluto_training.instances.augmentation.artefacts import Artefact, draw_artefact
from pluto_training.instances.augmentation.ki67_stain import recolour_as_ki67
from pluto_training.instances.augmentation.settings import Augmentation

FINE = 2
"""Labels are drawn this much finer than the crop, which keeps edges between pixels."""
CONTEXT = 16
"""Pixels of labels around the crop, so that an object which it cuts still has its true centre or edge."""
INNER = (slice(CONTEXT * FINE, -CONTEXT * FINE),) * 2
"""The part of the fine labels that the crop's pixels show."""
_ON_OBJECT = 0.7
"""The share of crops that are placed near an object, not anywhere."""
_UNDER_ONE_LAMP = 0.8
"""The share of a camera's crops that are first brightened, since it dims them again."""
_GIANT_ZOOMS = (1.2, 1.8)
_PARTLY_HIDDEN = (0.15, 0.85)
"""An object of which an artefact hides less is still to be found, one that is hidden more is not."""


@dataclass(frozen=True)
class Crop:
    """The labels are `FINE` times finer than the pixels, and reach `CONTEXT` pixels past them."""

    pixels: Pixels
    instances: Labels
    """An object that the image's edge mirrors keeps its id, so an id may have several pieces."""
    classes: Labels
    """As `Sample.classes`, with 0 throughout for a source that has none."""
    reviewed: Mask
    restained: tuple[Pixels, ...] = ()
    """The same pixels in other colours."""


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

    def draw(self, sides: Sequence[int], random: Generator, copies: int = 1) -> list[Crop]:
        """A square crop for each side, from images that are chosen by their sources' weights."""
        chosen = random.choice(len(self._scenes), len(sides), p=self._chances)
        return [self._crop(self._scenes[at], side, copies, random) for at, side in zip(chosen, sides, strict=True)]

    def _crop(self, scene: _Scene, side: int, copies: int, random: Generator) -> Crop:
        augmentation = self._augmentation
        centre, matrix = _choose_centre(scene, side * FINE, random), _matrix(augmentation.zoom, random)
        if _happens(augmentation.giants, random):
            matrix /= random.uniform(*_GIANT_ZOOMS)
        fine, instances, classes, reviewed = _warp(scene.sample, centre, matrix, side)
        pixels = np.asarray(Image.fromarray(fine).resize((side, side), Image.Resampling.LANCZOS))
        artefact = draw_artefact(side, self._mpp, random) if _happens(augmentation.artefacts, random) else None
        cut = Crop(pixels, instances, classes, reviewed)
        first, *others = (
            self._photographed(self._stained(cut, scene, random), artefact, random) for _ in range(copies)
        )
        if artefact:
            instances, reviewed = _without_hidden(instances, reviewed, artefact)
        return Crop(first, instances, classes, reviewed, tuple(others))

    def _stained(self, cut: Crop, scene: _Scene, random: Generator) -> Pixels:
        augmentation, pixels = self._augmentation, cut.pixels

        def nuclei() -> Labels:
            # Each fine pixel in turn stands for its block, or the colour would sit off centre.
            row, column = random.integers(FINE, size=2)
            return cut.instances[INNER][row::FINE, column::FINE]

        if _happens(augmentation.ki67, random):
            pixels = recolour_as_ki67(pixels, scene.background, nuclei(), self._mpp, random)
        elif random.random() < augmentation.dab and cut.reviewed.mean() > 0.97:
            pixels = stains.recolour_as_dab(pixels, scene.background, nuclei(), random)
        elif random.random() < augmentation.stain:
            pixels = stains.jitter_stain(pixels, scene.background, random)
        return pixels[..., random.permutation(3)] if _happens(augmentation.hue, random) else pixels

    def _photographed(self, pixels: Pixels, artefact: Artefact | None, random: Generator) -> Pixels:
        if artefact:
            pixels = artefact.paint(pixels, random)
        if _happens(self._augmentation.camera, random):
            if random.random() < _UNDER_ONE_LAMP:
                pixels = stains.to_pixels(stains.to_density(pixels) - stains.background_density(pixels).min())
            return stains.through_camera(pixels, self._mpp, random)
        return stains.degrade(pixels, random)


def _happens(share: float, random: Generator) -> bool:
    """A share of 0 draws no number, so that a recipe which leaves it out keeps its crops."""
    return share > 0 and random.random() < share


def _without_hidden(instances: Labels, reviewed: Mask, artefact: Artefact) -> tuple[Labels, Mask]:
    """Hidden objects are gone, and those that are partly hidden do not count."""
    cover = np.pad(artefact.hidden, CONTEXT, mode="edge").repeat(FINE, axis=0).repeat(FINE, axis=1)
    if artefact.cuts:
        return instances * (cover == 0), reviewed | (cover > 0)
    pieces = label(instances, connectivity=1)
    shares = np.bincount(pieces.ravel(), cover.ravel()) / np.bincount(pieces.ravel()).clip(min=1)
    is_touched, is_gone = ((shares > limit)[pieces] & (pieces > 0) for limit in _PARTLY_HIDDEN)
    return instances * ~is_gone, (reviewed | (cover > _PARTLY_HIDDEN[1])) & (is_gone | ~is_touched)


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
