"""Colour augmentation. The open data sets are pale H&E; users' slides are also dark, faded or DAB-brown."""

import io
import math

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from napari_pluto.arrays import Floats, Labels, Mask, Pixels

HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
EOSIN = np.array([0.15, 0.93, 0.33])
BLUE_COUNTERSTAIN = np.array([0.80, 0.55, 0.22])
DAB = np.array([0.27, 0.57, 0.78])
MIX = np.stack([HAEMATOXYLIN, EOSIN, np.cross(HAEMATOXYLIN, EOSIN)])
_UNMIX = np.linalg.inv(MIX)


def to_density(pixels: Pixels) -> Floats:
    """Optical density, in natural logarithms."""
    return -np.log((pixels.astype(np.float32) + 1) / 256)


def to_pixels(density: Floats) -> Pixels:
    return np.clip(256 * np.exp(-density) - 0.5, 0, 255).astype(np.uint8)


def background_density(pixels: Pixels) -> Floats:
    """The density of the brightest pixels: nothing for a scanner, much for a dim camera."""
    ranked = np.sort(to_density(pixels[::4, ::4]).reshape(-1, 3).T)  # On a small view, far quicker than `percentile`.
    place = 0.005 * (ranked.shape[1] - 1)
    below, above = ranked[:, math.floor(place)], ranked[:, math.ceil(place)]
    return below + (above - below) * (place % 1)


def jitter_stain(pixels: Pixels, background: Floats, random: Generator) -> Pixels:
    # In float32 with a row for each colour, since this is much of what loading a tile costs.
    density = to_density(np.ascontiguousarray(pixels.reshape(-1, 3).T))
    density = (density - _column(background * min(1.0, random.uniform(0.3, 1.4)))).clip(min=0)
    remix = (_UNMIX * _factors(random, [0.2, 0.35, 0.3])) @ MIX
    for matrix in (remix, np.eye(3) + random.normal(0, 0.08, (3, 3))):
        density = (matrix.T.astype(np.float32) @ density).clip(min=1e-12)
    # A power above 1 darkens nuclei against their surroundings, as overstained slides do.
    density = 0.6 * (density / 0.6) ** math.exp(random.uniform(-0.2, 0.35))
    density *= math.exp(random.triangular(np.log(0.4), np.log(1.4), np.log(3)))
    return photograph(density, random).reshape(pixels.shape)


def relative_stains(pixels: Pixels, background: Floats, is_nuclear: Mask) -> tuple[Floats, Floats]:
    """Haematoxylin as a share of its mean in the nuclei, and eosin as a share of its mean."""
    density = (to_density(pixels) - background).clip(min=0)
    haematoxylin, eosin = np.moveaxis((density @ _UNMIX)[..., :2].clip(min=0), -1, 0)
    haematoxylin /= max(0.2, haematoxylin[is_nuclear].mean() if is_nuclear.any() else 1.0)
    return haematoxylin, eosin / max(0.2, eosin.mean())


def recolour_as_dab(pixels: Pixels, background: Floats, instances: Labels, random: Generator) -> Pixels:
    """Turn H&E into a blue counterstain, with DAB in some nuclei, in the cytoplasm, or in both."""
    inside = instances > 0
    haematoxylin, eosin = relative_stains(pixels, background, inside)
    nuclear = ndimage.gaussian_filter(inside.astype(np.float32), 0.8)
    count = instances.max() + 1

    strength = random.uniform(0.25, 1.1) * np.exp(random.normal(0, 0.2, count))[instances]
    texture = ndimage.gaussian_filter(haematoxylin, random.uniform(0, 1)) ** random.uniform(0.5, 1)
    blue = strength * (nuclear * texture + (1 - nuclear) * haematoxylin * random.uniform(0.2, 0.9))

    positive = random.random(count) < random.uniform(-0.15, 0.85)
    positive[0] = False
    amounts = positive * np.exp(random.uniform(np.log(0.7), np.log(4.5)) + random.normal(0, 0.45, count))
    brown = ndimage.gaussian_filter(amounts[instances], random.uniform(0.5, 1)) * texture
    blue *= 1 - np.clip(brown, 0, 1) * random.uniform(0, 1)
    cytoplasm = (1 - nuclear) * (eosin + haematoxylin) / 2
    if random.random() < 0.35:
        patches = ndimage.zoom(random.uniform(-0.5, 1.5, (3, 3)), np.divide(inside.shape, 3), order=1)
        brown += cytoplasm * patches.clip(0, 1) * random.uniform(0.3, 2.2)
    else:
        brown += cytoplasm * random.uniform(0, 0.15)

    blend = random.uniform(0, 1.3)
    counterstain = (1 - blend) * HAEMATOXYLIN + blend * BLUE_COUNTERSTAIN + random.normal(0, 0.03, 3)
    # Dense DAB is nearly black, not a deeper orange.
    dab = brown[..., None] * (DAB + random.normal(0, 0.04, 3)) + (brown[..., None] ** 2) * random.uniform(0, 0.08)
    grey = cytoplasm[..., None] * random.uniform(0, 0.15)
    density = blue[..., None] * counterstain + dab + grey
    return photograph(density.reshape(-1, 3).T, random).reshape(pixels.shape)


def degrade(pixels: Pixels, random: Generator) -> Pixels:
    """Soft focus or sharpening, sensor noise and JPEG, each now and then."""
    image = pixels.astype(np.float32)
    if (draw := random.random()) < 0.25:
        image = ndimage.gaussian_filter(image, random.uniform(0.3, 1.0), axes=(0, 1))
    elif draw < 0.5:
        image += random.uniform(0.2, 1.2) * (image - ndimage.gaussian_filter(image, 1, axes=(0, 1)))
    if random.random() < 0.25:
        image += random.normal(0, random.uniform(1, 6), image.shape)
    pixels = image.clip(0, 255).astype(np.uint8)
    return _compressed(pixels, int(random.integers(40, 90))) if random.random() < 0.25 else pixels


def through_camera(pixels: Pixels, mpp: float, random: Generator) -> Pixels:
    """Soft, flat, dull and warm, all at once. Pale nuclei then differ from their surroundings by a few grey levels."""
    light = ndimage.gaussian_filter(pixels / np.float32(255), random.uniform(0.2, 0.9) / mpp, axes=(0, 1))
    flare = random.uniform(0, 0.35)
    light = light * (1 - flare) + flare * light.max()
    grey = light.mean(axis=2, keepdims=True)
    light = (grey + random.uniform(0.55, 1.15) * (light - grey)).clip(min=0) ** np.exp(random.uniform(-0.3, 0.25))
    lamp = random.uniform(160, 270) * np.exp(random.uniform(-0.05, 0.4) * np.array([0, -0.2, -1]))
    noisy = light * lamp * _factors(random, [0.03] * 3) + random.normal(0, random.uniform(0, 2), light.shape)
    return _compressed(noisy.round().clip(0, 255).astype(np.uint8), int(random.integers(70, 96)))


def _compressed(pixels: Pixels, quality: int) -> Pixels:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def _factors(random: Generator, spreads: list[float]) -> Floats:
    return np.exp(random.normal(0, spreads))


def _column(colour: Floats) -> Floats:
    return colour.astype(np.float32).reshape(-1, 1)


def photograph(density: Floats, random: Generator, most_stray_light: float = 0.15) -> Pixels:
    """Add a lamp that is dim or yellowish, and the stray light that lifts the black level. (3, N) to (N, 3)."""
    lamp = random.uniform(0, 0.12) + random.normal(0, 0.015, 3)
    if random.random() < 0.2:
        lamp += random.uniform(0, 0.3) * np.array([0.3, 0.45, 1.0]) + random.uniform(0, 0.15)
    black = random.uniform(0, most_stray_light) * _factors(random, [0.25] * 3)
    white = 256 * np.exp(-lamp)
    light = np.exp(-density) * _column(white * (1 - black)) + _column(white * black - 0.5)
    return np.ascontiguousarray(light.clip(0, 255).astype(np.uint8).T)
