"""Made glass, ink, dust and blur. The open data sets are clean tissue, so a head would take all of these for nuclei."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from napari_pluto.arrays import Floats, Pixels
from pluto_training.common.stains import background_density, to_density, to_pixels
from pluto_training.instances.augmentation.noise import log_uniform, smooth_noise

_BLUR_UM = (3, 8)
"""Deviations at which nobody could outline a nucleus. A soft camera's is under 1."""


@dataclass(frozen=True)
class Artefact:
    hidden: Floats
    """For each pixel, from 0 to 1, how far the tissue can no longer be seen."""
    paint: Callable[[Pixels, Generator], Pixels]
    """Lays it over a stained crop. Its colour differs from call to call, and its shape does not."""
    cuts: bool = False
    """Its edge is so sharp that what is left of an object beside it is still to be found."""


def draw_artefact(side: int, mpp: float, random: Generator) -> Artefact:
    kinds = (_glass, _opaque_ink, _clear_ink, _dust, _blur, _scan_edge)
    return kinds[random.choice(len(kinds), p=(0.22, 0.22, 0.09, 0.11, 0.11, 0.25))]((side, side), mpp, random)


def _glass(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    """With the faint mottle of mounting medium, and often with dirt, in or out of focus."""
    area = _area(shape, mpp, random)
    dirt = smooth_noise(shape, log_uniform(1, 40, random) / mpp, random) * log_uniform(0.002, 0.03, random)
    if random.random() < 0.6:
        specks = _specks(shape, log_uniform(1.5, 14, random) / mpp, random) + _fibres(shape, mpp, random)
        dirt += ndimage.gaussian_filter(specks, log_uniform(0.2, 3, random) / mpp) * log_uniform(0.1, 3, random)

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        return _mixed(pixels, to_pixels(_lamp(pixels, random) + dirt[..., None] * _grey(random)), area)

    return Artefact(area, paint)


def _opaque_ink(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    """A marker's, which dries in blotches and leaves gaps."""
    area = _area(shape, mpp, random)
    grain = log_uniform(1, 12, random) / mpp
    blotches = smooth_noise(shape, grain, random) + random.uniform(0, 0.7) * smooth_noise(shape, grain / 3, random)
    thickness = np.exp(blotches * random.uniform(0.03, 0.6))
    if random.random() < 0.35:
        thickness *= (random.uniform(1, 4) * (blotches + random.uniform(-0.2, 1.5))).clip(0, 1)
    # The ink may end well within the glass, so that its own edge is seen too.
    if random.random() < 0.5:
        thickness *= _area(shape, mpp, random)

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        ink = thickness[..., None] * _ink_colour(random) * log_uniform(0.6, 4, random)
        return _mixed(pixels, to_pixels(_lamp(pixels, random) + ink), area)

    return Artefact(area, paint)


def _clear_ink(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    """Nuclei show through it, and are still to be found."""
    thickness = _area(shape, mpp, random) * np.exp(random.uniform(0, 0.25) * smooth_noise(shape, 15 / mpp, random))

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        return to_pixels(to_density(pixels) + thickness[..., None] * _ink_colour(random) * random.uniform(0.3, 1.3))

    return Artefact(np.zeros(shape, np.float32), paint)


def _dust(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    """On tissue its specks are small, since a large one could not be told from a nucleus that is black with DAB."""
    dust = _specks(shape, random.uniform(1, 4) / mpp, random) + _fibres(shape, mpp, random)
    dust = ndimage.gaussian_filter(dust.clip(max=1), random.uniform(0.2, 0.8) / mpp)

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        return to_pixels(to_density(pixels) + dust[..., None] * _grey(random) * random.uniform(1, 4))

    return Artefact(dust, paint)


def _blur(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    area = _area(shape, mpp, random)

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        deviation = random.uniform(*_BLUR_UM) / mpp
        return _mixed(pixels, ndimage.gaussian_filter(pixels, deviation, truncate=3, axes=(0, 1)), area)

    return Artefact(area, paint)


def _scan_edge(shape: tuple[int, int], mpp: float, random: Generator) -> Artefact:
    """Straight, blank bands, as where a scanner skipped tiles. Nuclei there must count as at a picture's own edge."""
    area = np.zeros(shape, np.float32)
    for lines in (area, area.T):
        start = random.integers(len(lines))
        lines[start : start + round(random.uniform(8, 40) / mpp)] = 1

    def paint(pixels: Pixels, random: Generator) -> Pixels:
        return _mixed(pixels, to_pixels(_lamp(pixels, random)), area)

    return Artefact(area, paint, cuts=True)


def _area(shape: tuple[int, int], mpp: float, random: Generator) -> Floats:
    """From 0 to 1: all of the crop, or a part with a winding edge."""
    if random.random() < 0.2:
        return np.ones(shape, np.float32)
    grain = random.uniform(40, 120) / mpp
    height = smooth_noise(shape, grain, random) + random.uniform(0, 0.08) * smooth_noise(shape, 5 / mpp, random)
    level = float(np.quantile(height[::4, ::4], random.uniform(0.2, 0.7)))
    return (0.5 + (height - level) * grain * mpp / log_uniform(1, 8, random)).clip(0, 1)


def _specks(shape: tuple[int, int], grain: float, random: Generator) -> Floats:
    """Ragged, unlike nuclei."""
    height = smooth_noise(shape, grain, random) + random.uniform(0.3, 0.7) * smooth_noise(shape, grain / 4, random)
    return (4 * (height - random.uniform(2, 3.2))).clip(0, 1)


def _fibres(shape: tuple[int, int], mpp: float, random: Generator) -> Floats:
    """In some crops, a long line: a hair, a scratch, or the edge of a bubble."""
    if random.random() < 0.6:
        return np.zeros(shape, np.float32)
    height = smooth_noise(shape, random.uniform(50, 200) / mpp, random)
    distance = np.abs(height - random.choice(height.ravel())) / (np.hypot(*np.gradient(height)) + 1e-6)
    return (log_uniform(0.5, 4, random) / mpp - distance).clip(0, 1)


def _lamp(pixels: Pixels, random: Generator) -> Floats:
    """The density of glass: that of the crop's brightest pixels, or less, since it may hold no glass."""
    return background_density(pixels).astype(np.float32) * min(1.0, random.uniform(0.2, 1.6))


def _grey(random: Generator) -> Floats:
    return random.normal(1, 0.06, 3).astype(np.float32)


def _ink_colour(random: Generator) -> Floats:
    """Densities of red, green and blue: black, or any hue."""
    colour = _grey(random) if random.random() < 0.2 else random.uniform(0.03, 1, 3).astype(np.float32)
    return colour / colour.max()


def _mixed(under: Pixels, over: Pixels, share: Floats) -> Pixels:
    return (under + share[..., None] * (over.astype(np.float32) - under) + 0.5).astype(np.uint8)
