"""Ink, folds and blur, laid over a picture. Each function gives the new pixels and the mask of what it spoiled."""

import numpy as np
from PIL import Image
from scipy import ndimage

from made.stains import grid_of_nuclei, stained, store_nuclei
from napari_pluto import open_slide

PENS = {
    "black": (45, 42, 45),
    "blue": (25, 85, 190),
    "green": (30, 155, 100),
    "red": (215, 40, 60),
    "violet": (125, 45, 165),
}
"""As each looks on white."""


def negative_ihc():
    """400 µm at 0.5 mpp, and its nuclei."""
    nuclei = grid_of_nuclei(24, 24, 32, 7)
    return stained(nuclei, (800, 800), 0.5, 0), nuclei


def inked_slide(path, out=None):
    """Negative IHC under a stroke that makes nuclei read as positive. They are all stored."""
    pixels, nuclei = negative_ihc()
    Image.fromarray(inked(pixels, 0.5, "black", 80, 0.5)[0]).save(path)
    store_nuclei(slide := open_slide(path, 0.5), nuclei, out)
    return slide


def band(shape, mpp, width_um, slant=0.3):
    """A slightly bent band from top to bottom."""
    y, x = np.indices(shape[:2])
    middle = shape[1] / 2 + slant * (y - shape[0] / 2) + 8 / mpp * np.sin(y * mpp / 70)
    return np.abs(x - middle) * mpp < width_um / 2 * np.hypot(1, slant)


def inked(pixels, mpp, pen, width_um, depth=1.0, blotches=0.1):
    mask = band(pixels.shape, mpp, width_um)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mask.shape), 2 / mpp)
    layer = depth * ndimage.gaussian_filter(mask.astype(float), 2 / mpp) * (1 + blotches * noise / noise.std()).clip(0)
    return (pixels * (np.array(PENS[pen]) / 255) ** layer[..., None]).round().astype(np.uint8), mask


def folded(pixels, mpp, width_um, layers=3):
    """The tissue from further along lies on top."""
    mask, light = band(pixels.shape, mpp, width_um), pixels / np.percentile(pixels.max(axis=2), 99.9)
    over = np.prod([np.roll(light, round(50 * layer / mpp), axis=0) for layer in range(1, layers)], axis=0)
    return np.where(mask[..., None], pixels * over.clip(max=1), pixels).round().astype(np.uint8), mask


def blurred(pixels, mpp, sigma_um):
    """The right half, with a sensor's noise."""
    mask = np.indices(pixels.shape[:2])[1] >= pixels.shape[1] // 2
    soft = ndimage.gaussian_filter(pixels.astype(np.float32), (sigma_um / mpp, sigma_um / mpp, 0))
    soft += np.random.default_rng(0).normal(size=(*mask.shape, 1))
    return np.where(mask[..., None], soft.clip(0, 255), pixels).round().astype(np.uint8), mask
