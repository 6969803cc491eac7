"""The overlay's colours. A label's remainder by `SIZE` picks its colour; the rest tells neighbouring objects apart."""

from collections.abc import Sequence

import numpy as np
from napari.utils.colormaps import AVAILABLE_COLORMAPS, CyclicLabelColormap

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import GREEN, GREY_COLOUR, Colour

SIZE = 254
"""With more colours, napari would send the screen two bytes for each pixel."""
_HEAT_STEPS = 96
_FIRST_CLASS = _HEAT_STEPS + 1
_CLASS_COLOURS = SIZE - _FIRST_CLASS
_DISTINCT_OBJECTS = 16_777_213
"""A prime, so that no regular step between ids gives two neighbours one label."""
DENSEST_PER_MM2 = 16_000
"""The scale is fixed, so that slides compare and colours hold still during a job. It goes by the square root."""
_FAINTEST_PER_MM2 = 100
"""This is below the density that a single nucleus gives."""
_HEAT_OPACITY = 0.7
GREY = SIZE - 2
"""The code of a nucleus that a colouring says nothing of. All codes below it are the colouring's own."""


def object_labels(ids: Labels) -> Labels:
    """The part of each label that tells objects apart. Add `class_labels` to it."""
    return ((1 + ids % _DISTINCT_OBJECTS) * SIZE).astype(np.uint32)


def class_labels(numbers: Sequence[int]) -> Labels:
    return (_FIRST_CLASS + np.array(numbers, int) % _CLASS_COLOURS).astype(np.uint32)


def coded_labels(numbers: Labels, codes: Labels) -> Labels:
    """Labels for `coded_colormap`. Number 0 is the background."""
    return ((numbers * np.uint32(SIZE) + codes + np.uint32(1)) * (numbers > 0)).astype(np.uint32, copy=False)


def heat_labels(per_mm2: Floats) -> Labels:
    steps = np.ceil(np.sqrt(per_mm2.clip(0, DENSEST_PER_MM2) / DENSEST_PER_MM2) * _HEAT_STEPS)
    return (steps * (per_mm2 >= _FAINTEST_PER_MM2)).astype(np.uint32)


def is_heat(labels: Labels) -> bool:
    return bool(0 < labels.max(initial=0) <= _HEAT_STEPS)


def heat_colours(shares: Floats) -> Floats:
    """(N, 4): red, green, blue and opacity at these shares of the scale. Sparse tissue shows through the most."""
    colours = AVAILABLE_COLORMAPS["viridis"].map(shares)
    colours[:, 3] = _HEAT_OPACITY * np.minimum(1, shares / 0.25) ** 1.5
    return colours


def heat_scale() -> tuple[Pixels, list[str]]:
    """The colours of a bar for density, and its labels."""
    thousands = np.linspace(0, 1, 5)[1:] ** 2 * DENSEST_PER_MM2 / 1000
    colours = np.rint(255 * heat_colours(np.linspace(0, 1, 255))).astype(np.uint8)
    return colours, ["0", *(f"{each:g}k" for each in thousands)]


def colormap(class_colours: Sequence[Colour] = ()) -> CyclicLabelColormap:
    """The colormap for outlines and density. `class_colours` is in the order of the classes' numbers."""
    colours = np.zeros((1 + SIZE, 4))
    colours[1 : 1 + _HEAT_STEPS] = heat_colours((np.arange(_HEAT_STEPS) + 0.5) / _HEAT_STEPS)
    for number, colour in enumerate([*class_colours, *[GREEN] * _CLASS_COLOURS][:_CLASS_COLOURS]):
        colours[_FIRST_CLASS + number] = np.divide((*colour, 255), 255)
    return CyclicLabelColormap(colors=colours)


def coded_colormap(code_colours: Pixels) -> CyclicLabelColormap:
    colours = np.full((1 + SIZE, 4), (*GREY_COLOUR, 255))
    colours[0], colours[1 : 1 + min(GREY, len(code_colours)), :3] = 0, code_colours[:GREY]
    return CyclicLabelColormap(colors=colours / 255)
