"""Plain pictures, which are held in memory whole."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.slide import Level


def open_picture(path: Path) -> tuple[Level, ...]:
    """A picture's dpi describes a printer or a screen, so it has no mpp."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            opened = Image.open(path)
    except Image.DecompressionBombError as error:
        raise PlutoError(f"{path.name} is too large for a plain picture. Save it as a pyramidal TIFF.") from error
    with opened as image:
        if image.mode.startswith(("I", "F")):
            raise not_brightfield(path)
        return (array_level(on_white(image)),)


def array_level(pixels: Pixels) -> Level:
    return Level(pixels.shape[1], pixels.shape[0], lambda rows, columns: pixels[rows, columns])


def on_white(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def not_brightfield(path: Path) -> PlutoError:
    return PlutoError(f"{path.name} has fluorescence, 16-bit or stacked channels. Only 8-bit RGB can be analysed.")
