"""Showing the shipped nuclei head a dim, tinted or pale IHC picture on white, with a good counterstain.

On such pictures it misses pale blue nuclei and not brown ones, which raises percent positive. Only the head sees
these colours: measurements are of the picture's own.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_pluto.analysis.stains.fit import blue_strength, fit_white, has_brown, looks_like_h_and_e
from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, file_digest
from napari_pluto.slide.slide import LARGE_PIXELS, Level, Slide
from napari_pluto.slide.stain_sample import SAMPLE_MPP

Balance = tuple[int, int, int, float]
"""The picture's white, and by how much optical densities are multiplied."""
_FIELD_UM = 512
_DIM = 200
_BLACK = 80
_SCANNERS_WHITE = 240
_WANTED_BLUE = 0.45
"""An optical density of haematoxylin."""
_LEAST_GAIN, _MOST_GAIN = 1.2, 2.0


def is_balanced_for(head: Path) -> bool:
    """Only the shipped head is. A user's head has learned their pictures' own colours, and was judged on them."""
    return file_digest(head) == file_digest(SHIPPED_DIR / f"nuclei{SUFFIX}")


def balance_for(slide: Slide) -> Balance | None:
    """It is fitted on the middle of a picture. Whole slides, H&E and pictures with good colours get None."""
    if slide.width * slide.height > LARGE_PIXELS:
        return None
    mpp, size = slide.require_mpp(), np.array([slide.width, slide.height])
    margin = (size - _FIELD_UM / mpp).clip(0) // 2
    try:
        fields = [slide.read(Box(*margin.tolist(), *(size - margin).tolist()), max(mpp, SAMPLE_MPP))]
    except PlutoError:  # Damage is for a job that needs that part to report.
        return None
    red, green, blue = white = fit_white(fields)
    if min(white) < _BLACK or looks_like_h_and_e(fields):
        return None
    gain = round(min(max(_WANTED_BLUE / max(blue_strength(fields), 1e-3), 1.0), _MOST_GAIN), 1)
    if min(white) >= _DIM and (gain < _LEAST_GAIN or not has_brown(fields)):
        return None
    return round(red), round(green), round(blue), gain


def balanced(slide: Slide, balance: Balance | None) -> Slide:
    if balance is None:
        return slide
    *white, gain = balance
    table = ((np.arange(256)[:, None] / white) ** gain * _SCANNERS_WHITE).round().clip(0, 255).astype(np.uint8)

    def recoloured(level: Level) -> Level:
        def read(rows: slice, columns: slice) -> Pixels:
            return table[level.read(rows, columns), np.arange(3)]

        return replace(level, read=read)

    return replace(slide, levels=tuple(map(recoloured, slide.levels)))
