"""A scanned Ki-67 image as other laboratories and cameras might have made it."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF, DAB, HAEMATOXYLIN, Stains, unit

GLASS = (225, 220, 208)
"""In BCData."""
GREY_BLUE, VIOLET, RED_BROWN = unit((0.66, 0.62, 0.43)), unit((0.55, 0.74, 0.39)), unit((0.37, 0.60, 0.71))


def restained(pixels, blue=1.0, brown=1.0, haematoxylin=HAEMATOXYLIN, dab=DAB, haze=0.0, as_one=None):
    """With each stain's strength multiplied, and its colour changed. `haze` is brown over all of the tissue."""
    first, second = (density.clip(0) for density in Stains(white=GLASS).densities(ABSORBANCE_OF[pixels]))
    # Dense DAB is black, which reads as both stains.
    is_brown = np.interp(ndimage.gaussian_filter(second, 1), (0.15, 0.4), (0, 1))
    first, second = np.minimum(first, np.interp(is_brown, (0, 1), (0.6, 0.15))), np.minimum(second, 1.5)
    tissue = np.interp(ndimage.gaussian_filter(first + second, 6), (0.02, 0.08), (0, 1))
    first, second = blue * first, second * (1 + (brown - 1) * np.interp(second, (0.2, 0.6), (0.3, 1)))
    if as_one == "negative":
        first, second = first + 0.5 * second * is_brown, second * (1 - is_brown) / 2
    elif as_one == "positive":
        first, second = first / 3, second + 4 * (first - 0.06).clip(0)
    density = first[..., None] * haematoxylin + (second + haze * tissue)[..., None] * dab
    return (GLASS * 10**-density).round().astype(np.uint8)


def photographed(pixels, white=(205, 190, 145), blur=2.5, flare=0.1, saturation=1.0, gamma=1.0, vignette=0.12):
    light = ndimage.gaussian_filter(pixels / GLASS, (blur, blur, 0)) * (1 - flare) + flare
    light = light.mean(axis=2, keepdims=True) * (1 - saturation) + light * saturation
    y, x = np.mgrid[-1 : 1 : len(light) * 1j, -1 : 1 : light.shape[1] * 1j]
    light = light.clip(0) ** gamma * (1 - vignette * (x**2 + y**2) / 2)[..., None]
    noisy = light * white + np.random.default_rng(0).normal(0, 2, light.shape)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=70)
    return np.array(Image.open(file))


VARIANTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "As scanned": lambda pixels: pixels,
    "Soft and yellow": photographed,
    "Dim, flat and dull": lambda pixels: photographed(pixels, (160, 148, 120), 3, 0.2, 0.7, 0.85),
    "Hard and overexposed": lambda pixels: photographed(pixels, (275, 262, 215), 2, 0.03, 1.2, 1.3),
    "Weak DAB": lambda pixels: photographed(restained(pixels, 1.3, 0.45, dab=RED_BROWN)),
    "Dark grey-blue haematoxylin": lambda pixels: photographed(restained(pixels, 3.5, 1, GREY_BLUE), saturation=0.8),
    "Dark violet haematoxylin": lambda pixels: photographed(restained(pixels, 3, 0.7, VIOLET, RED_BROWN)),
    "Brown haze": lambda pixels: photographed(restained(pixels, 2, 0.8, GREY_BLUE, haze=0.12)),
    "All negative": lambda pixels: photographed(restained(pixels, 3, 1, GREY_BLUE, as_one="negative"), saturation=0.8),
    "All positive": lambda pixels: photographed(restained(pixels, as_one="positive")),
}
TRUTHS = {"All negative": False, "All positive": True}
