"""Estimating the background and the stains' colours from pixels. docs/scoring.md describes the method."""

from collections.abc import Sequence

import numpy as np

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.results.stains import ABSORBANCE_OF, Stains, Triple

FIT_VERSION = 0
"""Raise it with any change to the estimates, so that those which are cached are made again."""


def fit_white(fields: Sequence[Pixels]) -> Triple:
    pixels = _flat(fields)
    lightness = pixels.sum(axis=1, dtype=int)
    red, green, blue = np.median(pixels[lightness >= np.percentile(lightness, 98)], axis=0).clip(1).tolist()
    return red, green, blue


def fit_stains(fields: Sequence[Pixels]) -> Stains:
    return Stains(white=fit_white(fields))


def looks_like_h_and_e(fields: Sequence[Pixels]) -> bool:
    red, green, blue = _densities(fields, fit_white(fields)).mean(axis=0)
    return bool(green > 1.2 * max(red, blue))


def _flat(fields: Sequence[Pixels]) -> Pixels:
    return np.concatenate([field.reshape(-1, 3) for field in fields])


def _densities(fields: Sequence[Pixels], white: Triple) -> Floats:
    return ABSORBANCE_OF[_flat(fields)] + np.log10(np.divide(white, 255))
