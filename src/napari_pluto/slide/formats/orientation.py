"""Turning stored pixels upright, as their EXIF or TIFF orientation asks."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Pixels
from napari_pluto.slide.identity import Part, described
from napari_pluto.slide.misread import STEPS
from napari_pluto.slide.slide import Level


def upright(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    transposes, mirrors_x, mirrors_y = STEPS.get(orientation, (False, False, False))
    turned = stored.swapaxes(0, 1) if transposes else stored
    return np.ascontiguousarray(turned[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1])


def upright_level(level: Level, orientation: int) -> Level:
    if orientation not in STEPS:
        return level
    transposes, mirrors_x, mirrors_y = STEPS[orientation]
    width, height = (level.height, level.width) if transposes else (level.width, level.height)

    def read(rows: slice, columns: slice) -> Pixels:
        rows = slice(height - rows.stop, height - rows.start) if mirrors_y else rows
        columns = slice(width - columns.stop, width - columns.start) if mirrors_x else columns
        return upright(level.read(columns, rows) if transposes else level.read(rows, columns), orientation)

    return replace(level, width=width, height=height, read=read)


def orientation_parts(orientation: int) -> list[Part]:
    """The same bytes in another orientation have their tissue elsewhere, so they are another slide."""
    return [described(int(orientation))] if orientation in STEPS else []
