"""Telling ink, folds and blur from tissue, in a survey. docs/reference/artefacts.md describes the method.

Nearly all tissue has a light gap every few cells, and whatever lies over it darkens those gaps too. So ink and folds
are found in the floor, the density of the lightest pixels. Densities are in base 10, and lengths in squares of 8 µm.
"""

import numpy as np
from scipy import ndimage

from napari_pluto.analysis.artefacts.survey import COARSE, FINE, FLOOR, MEAN, Planes, curvature, smoothed
from napari_pluto.arrays import Mask
from napari_pluto.storage.artefacts import Artefact, Codes

DETECTOR_VERSION = 2
"""Raise it with any change to what is found."""

_RIM = 2
"""What is left out around ink and folds: their soft edge, and the nuclei that reach under it."""
_MOST_DIMNESS, _MOST_BELOW_GLASS, _MOST_CAST = 0.3, 0.15, 0.12
_LEAST_INK_AREA, _LEAST_LINE = 40, 16
_LEAST_FOLD_LENGTH, _LEAST_PALE_FOLD_AREA = 17, 120
_EOSIN = 0.035
"""By how much green is denser than red and blue, where there is any."""
_FOCUS_WINDOW, _LEAST_BLUR_AREA = 7, 80
_FINE_NOISE, _COARSE_NOISE = 0.7, 0.15
_TEXTURED = 3.0
"""Coarse energy that glass does not reach."""
_TOUCHING = np.ones((3, 3), bool)


def find_codes(planes: Planes, judges_focus: bool = True, is_on_white: bool = False) -> Codes:
    floor, mean = (planes[FLOOR], planes[MEAN]) if is_on_white else _on_white(planes)
    ink = _ink(floor, mean)
    codes = np.zeros(ink.shape, np.uint8)
    if judges_focus:
        codes[_blur(planes, mean, ink)] = Artefact.BLUR
    codes[_grown(_folds(floor, mean, (planes[COARSE] > _TEXTURED) & ~_grown(ink, _RIM)), _RIM)] = Artefact.FOLDS
    codes[_grown(ink, _RIM)] = Artefact.INK
    return codes


def _on_white(planes: Planes) -> tuple[Planes, Planes]:
    """The floor and the mean, less the tissue's own white, so that a dim field is the same alone and beside glass."""
    floor, mean = planes[FLOOR], planes[MEAN]
    lightest = np.percentile(floor, 0.5, axis=(1, 2))
    # Blotches of black ink are texture too, but have no colour.
    is_tissue = ndimage.minimum_filter((planes[COARSE] > _TEXTURED) & (np.ptp(mean, axis=0) > 0.015), 2)
    white = np.percentile(floor[:, is_tissue], 2, axis=1) if is_tissue.sum() > _LEAST_INK_AREA else lightest
    grey = min(white.min(), lightest.min() + _MOST_BELOW_GLASS, _MOST_DIMNESS)
    white = (grey + (white - white.min()).clip(max=_MOST_CAST))[:, None, None].astype(np.float32)
    return (floor - white).clip(0), (mean - white).clip(0)


def _ink(floor: Planes, mean: Planes) -> Mask:
    broad = ndimage.grey_opening(floor, (1, 3, 3))
    seeds = _large(_is_ink_colour(broad, 1), _LEAST_INK_AREA) | _one_dye(floor, mean)
    seeds |= _long(_is_ink_colour(floor, 1.6), _LEAST_LINE)
    seeds |= _pink_on_ihc(broad, floor, mean)
    if not seeds.any():
        return seeds
    # A stroke is paler at its rim, and takes the colour of what it covers.
    like = _is_ink_colour(broad, 0.6) | _is_ink_colour(floor, 1) | (broad[0] > 0.25)
    ink = ndimage.binary_dilation(seeds, iterations=6, mask=like)
    return _closed(ink, 3)


def _is_ink_colour(floor: Planes, strength: float) -> Mask:
    """Eosin and blood let red through, haematoxylin lets blue through, and DAB and melanin absorb blue most."""
    red, green, blue = floor
    is_not_brown = red > 0.7 * blue
    black = (np.minimum(red, blue) > 0.16 * strength) & (red > 0.62 * green) & (blue > 0.68 * green) & is_not_brown
    blue_or_green = (red - green > 0.14 * strength) | ((red > 0.45 * strength) & (red > 0.78 * green))
    scarlet = (blue - red > 0.27 * strength) & (red < 0.3 * blue) & (blue > 0.7 * green) & (blue < 1.1 * green)
    return black | (blue_or_green & is_not_brown) | scarlet


def _pink_on_ihc(broad: Planes, floor: Planes, mean: Planes) -> Mask:
    """Pale red ink and violet ink have the colours of H&E. They stand out where no other tissue has any eosin."""
    red, green, blue = broad
    veil = _large((green > 0.2) & (green > 1.5 * red) & (green > 0.95 * blue), _LEAST_INK_AREA)
    if not veil.any():
        return veil
    rest = floor[:, ~_grown(veil, 3) & (mean.max(axis=0) > 0.04)]
    has_no_eosin = rest.shape[1] > 100 and np.percentile(rest[1] - rest[[0, 2]].max(axis=0), 95) < _EOSIN
    return veil & has_no_eosin


def _one_dye(floor: Planes, mean: Planes) -> Mask:
    """Violet ink has the colour of H&E, but on glass it has that one hue throughout."""
    red, green, blue = mean
    violet = (floor[1] > 0.2) & (floor[1] > 0.5 * green) & (red > 0.3 * green) & (blue < 0.85 * red)
    if violet.sum() < _LEAST_INK_AREA:
        return np.zeros_like(violet)
    hue = (red - blue) / (green + 0.05)
    is_even = ndimage.morphological_gradient(hue, 5) < 0.035
    return ndimage.binary_dilation(_large(violet & is_even, _LEAST_INK_AREA), iterations=6, mask=violet)


def _folds(floor: Planes, mean: Planes, is_tissue: Mask) -> Mask:
    """A fold is a band of the tissue beside it, two or three layers deep: denser, and of the same hue."""
    depth = ndimage.median_filter(floor.sum(axis=0), 3)
    share = ndimage.uniform_filter(is_tissue.astype(np.float32), 49)
    usual = ndimage.uniform_filter(depth * is_tissue, 49) / share.clip(0.01)
    folds = np.zeros_like(is_tissue)
    for gain in (1.1, 1.4, 1.8):
        is_deep = ndimage.median_filter((depth > gain * usual + 0.04) & is_tissue, 5)
        bands, _ = ndimage.label(is_deep, _TOUCHING)
        for number, box in enumerate(ndimage.find_objects(bands), start=1):
            if np.hypot(*(side.stop - side.start for side in box)) >= _LEAST_FOLD_LENGTH:
                near = tuple(slice(max(0, side.start - 6), side.stop + 6) for side in box)
                band = bands[near] == number
                if _is_band(band) and _is_layered(band, floor[:, *near], mean[:, *near], is_tissue[near]):
                    folds[near] |= band
    return folds


def _is_band(mask: Mask) -> bool:
    """Long, unbranched and of even width, though it may bend."""
    places = np.argwhere(mask)
    across, along = ((places - places.mean(axis=0)) @ np.linalg.eigh(np.cov(places.T))[1]).T
    steps = ((along - along.min()) // 3).astype(int)
    widths = np.sqrt(12 * ndimage.variance(across, steps, np.unique(steps)))
    width = np.median(widths)
    return bool(
        np.ptp(along) >= max(_LEAST_FOLD_LENGTH, 2.5 * width)
        and np.mean(np.abs(widths - width)) < 0.15 * width
        and len(places) > 0.85 * 3 * widths.sum()
    )


def _is_layered(band: Mask, floor: Planes, mean: Planes, is_tissue: Mask) -> bool:
    beside = _grown(band, 5) & ~_grown(band, 1)
    if np.count_nonzero(beside & is_tissue) <= 0.6 * np.count_nonzero(beside):
        return False
    beside &= is_tissue
    inside, outside = (np.median(mean[:, each], axis=1) + 0.01 for each in (band, beside))
    gain, rise = inside / outside, np.median(floor[:, band], axis=1) - np.median(floor[:, beside], axis=1)
    if outside[1] - outside[[0, 2]].max() > _EOSIN:
        # On H&E a fold reads as no stain, and crypts and epidermis look much like one of two layers.
        if gain.min() > 2.4 and band.sum() > _LEAST_PALE_FOLD_AREA:
            return bool(gain.max() < 1.3 * gain.min() and rise.min() > 0.05)
        return bool(gain.min() > 1.9 and gain.max() < 1.2 * gain.min() and rise.min() > 0.1)
    # A band of epithelium is blue with counterstain, or brown with DAB. A fold deepens both, and has more nuclei too.
    detail = (mean - floor).sum(axis=0)
    if np.median(detail[band]) < 1.4 * np.median(detail[beside]):
        return False
    red, green, blue = rise
    is_both = red > 0.25 * blue and blue > max(0.06, 0.75 * green)
    return bool(is_both and gain.min() > 1.8 and gain.max() < (2.1 if red > 0.45 * blue else 1.7) * gain.min())


def _blur(planes: Planes, mean: Planes, ink: Mask) -> Mask:
    """Blur takes fine detail before coarse. Their ratio does not depend on how strong the stain is."""
    broad = curvature(smoothed(255 * 10 ** -planes[MEAN].mean(axis=0))) ** 2
    fine, coarse, broad = (ndimage.uniform_filter(each, _FOCUS_WINDOW) for each in (*planes[[FINE, COARSE]], broad))
    fine, coarse = fine - _FINE_NOISE, coarse - _COARSE_NOISE
    is_stained = ndimage.uniform_filter(mean.max(axis=0), _FOCUS_WINDOW) > 0.03

    def blurred(ratio: float) -> Mask:
        is_soft = (coarse > 1) & (fine < ratio**2 * coarse)
        is_smeared = (broad > 0.5) & (coarse < 0.15 * broad) & (fine < 1)
        return (is_soft | is_smeared) & is_stained & ~_grown(ink, _FOCUS_WINDOW // 2 + 1)

    seeds = _large(ndimage.grey_opening(blurred(0.55), 3), _LEAST_BLUR_AREA)
    if not seeds.any():
        return seeds
    # Sharp tissue outweighs blurred in any window that reaches it.
    return _grown(_closed(ndimage.binary_dilation(seeds, iterations=12, mask=blurred(0.62)), 4), _FOCUS_WINDOW // 2)


def _grown(mask: Mask, steps: int) -> Mask:
    return ndimage.maximum_filter(mask, 2 * steps + 1) if mask.any() else mask


def _closed(mask: Mask, steps: int) -> Mask:
    return ndimage.minimum_filter(_grown(mask, steps), 2 * steps + 1)


def _large(mask: Mask, least: int) -> Mask:
    pieces, _ = ndimage.label(mask, _TOUCHING)
    return mask & (np.bincount(pieces.ravel()) >= least)[pieces]


def _long(mask: Mask, least: int) -> Mask:
    """A thin stroke fills a square only here and there, so gaps of one square are bridged."""
    pieces, _ = ndimage.label(ndimage.maximum_filter(mask, 2), _TOUCHING)
    lengths = [0, *(max(side.stop - side.start for side in box) for box in ndimage.find_objects(pieces))]
    return mask & (np.array(lengths) > least)[pieces]
