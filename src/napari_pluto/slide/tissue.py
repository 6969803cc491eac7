"""Telling tissue from glass, ink and a coverslip's edge. docs/reference/slides.md describes the method.

Tissue that is missed loses its nuclei unseen, and glass that is kept only costs time, so every doubt goes to tissue.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage

from napari_pluto.arrays import Mask
from napari_pluto.geometry import Box
from napari_pluto.progress import FINDING_TISSUE, SILENT, Progress
from napari_pluto.slide.overview import build_overview
from napari_pluto.slide.slide import READERS, Slide, SlideSize

DETECTOR_VERSION = 4
"""Raise it with any change to the masks, so that those which are cached are made again."""

Densities = NDArray[np.uint8]
"""(3, rows, columns). One unit absorbs about 1% of the light, and black is 255."""
# The offset keeps the noise of dark pixels from passing for detail.
_DENSITY_OF = np.round(-90 * np.log((np.arange(256) + 16) / 271)).astype(np.uint8).tolist()

_SQUARE_UM = 8.0
_MAX_SQUARES_A_SIDE = 4096
_BLOCK_SQUARES = 256
_DETAIL_REACH_PX = 4
_MIN_DETAIL = 3
_LONE_DETAIL_UM2 = 700
"""Detail times a square's area."""
_CROWDED = 0.2
_MIN_STAIN = 5
_MIN_PEN = 35
_INK_TO_BLOTCHES = 3
"""Ink may vary by a third of its own density."""
_BLOTCHES_TO_NOISE = 7
"""Compression leaks some of that into the channel that the ink lets through."""
_BLACK = 170
_GREY = 0.2
"""Channels that differ by less than this share of the densest have no colour."""
_MARGIN_UM = 24
_GAP_UM = 100
_THIN_UM = 240
_MIN_LINE_UM = 1000
_MAX_DUST_UM2 = 45**2
_MAX_HOLE_UM2 = 250**2
_MIN_SCAN_UM = 1000
"""Anything smaller is a field that someone chose, where a grey speck is more likely a cell than dust."""


@dataclass(frozen=True)
class _Survey:
    base: Densities
    """What is left of each square without its detail."""
    detail: Densities
    """By how much its darkest small thing stands out."""
    blank: Mask
    """Pure white, as are missing tiles and transparent pixels."""
    square_um: float

    @property
    def is_scan(self) -> bool:
        return max(self.blank.shape) * self.square_um > _MIN_SCAN_UM

    def squares(self, microns: float) -> int:
        return _squares(microns, self.square_um)


def detect_tissue(slide: Slide, progress: Progress = SILENT, square_um: float = _SQUARE_UM) -> Mask:
    """A mask whose corners are the slide's. Its squares are `square_um` wide, or wider on a very large slide."""
    square_um = _square_um(slide, square_um)
    survey = _survey(build_overview(slide, progress, FINDING_TISSUE), square_um, progress)
    signs = _signs_of_tissue(survey)
    margin, reach = survey.squares(_MARGIN_UM), survey.squares(_GAP_UM / 2)
    mask = _shrink(_grow(signs, margin + reach), reach)
    if survey.is_scan:
        mask &= ~_grey_debris(mask, signs, survey)
    missing = _grow(_shrink(survey.blank, reach), reach) & ~_grow(signs, margin)
    return (mask | _small_holes(mask, survey)) & ~missing


def margin_of(mask: Mask, slide: SlideSize) -> Mask:
    """The rim of glass that `detect_tissue` has added. Where tissue runs off the slide there is none."""
    return mask & ~_shrink(mask, _squares(_MARGIN_UM, _square_um(slide, _SQUARE_UM)))


def _square_um(slide: SlideSize, least: float) -> float:
    mpp = slide.require_mpp()
    return max(least, mpp, max(slide.width, slide.height) * mpp / _MAX_SQUARES_A_SIDE)


def _squares(microns: float, square_um: float) -> int:
    """Never fewer than two, as one step of an octagon leaves out the corners."""
    return max(2, math.ceil(microns / square_um))


def _survey(slide: Slide, square_um: float, progress: Progress) -> _Survey:
    rows, columns = (math.ceil(side * slide.require_mpp() / square_um) for side in (slide.height, slide.width))
    base, detail = np.empty((2, 3, rows, columns), np.uint8)
    blank = np.empty((rows, columns), bool)
    corners = list(product(range(0, rows, _BLOCK_SQUARES), range(0, columns, _BLOCK_SQUARES)))

    def survey_block(corner: tuple[int, int]) -> None:
        top, left = corner
        # Read with all that the filters reach, so that no seam shows.
        y, x = max(0, top - _DETAIL_REACH_PX), max(0, left - _DETAIL_REACH_PX)
        reach = _BLOCK_SQUARES + _DETAIL_REACH_PX
        squares = Box(x, y, min(columns, left + reach), min(rows, top + reach))
        box = squares.scaled(slide.width / columns, slide.height / rows)
        image = Image.fromarray(slide.read_resized(box, 2 * int(squares.width), 2 * int(squares.height)))
        density = np.stack([np.asarray(band.point(_DENSITY_OF)) for band in image.split()])
        smooth = _grow(_shrink(density, _DETAIL_REACH_PX), _DETAIL_REACH_PX)
        kept = np.s_[..., top - y : top - y + _BLOCK_SQUARES, left - x : left - x + _BLOCK_SQUARES]
        block = np.s_[..., top : top + _BLOCK_SQUARES, left : left + _BLOCK_SQUARES]
        base[block], detail[block] = _halve(smooth)[kept], _halve(density - smooth)[kept]
        blank[block] = _halve(density)[kept].max(axis=0) == 0

    with ThreadPoolExecutor(READERS) as readers:
        for done, _ in enumerate(readers.map(survey_block, corners), start=1):
            progress.stage(FINDING_TISSUE, done, len(corners))
    return _Survey(base, detail, blank, square_um)


def _signs_of_tissue(survey: _Survey) -> Mask:
    """Squares with the colour of a stain, or with more detail than glass or ink has."""
    glass = _glass_density(survey)
    colour = survey.base if glass is None else np.maximum(survey.base, glass) - glass
    # A field without glass has no pen on it, and is tissue however dark it is.
    is_ink = (survey.base.min(axis=0) > _BLACK) & survey.is_scan
    if glass is not None:
        is_ink |= _has_colour_of_ink(colour, survey)
    stained = ~is_ink & (np.ptp(colour, axis=0) >= _MIN_STAIN)
    # Grown, because the corners and rims of a stroke are detail too.
    blotches = _grow(colour * is_ink // _INK_TO_BLOTCHES, _DETAIL_REACH_PX)
    noise = (blotches.max(axis=0) // _BLOTCHES_TO_NOISE).clip(_MIN_DETAIL)
    detailed = (survey.detail >= np.maximum(blotches, noise, out=blotches)).any(axis=0)
    if survey.is_scan:
        # Glass is strewn with faint specks, so one counts only in company. A lone nucleus fades as squares grow.
        is_strong = survey.detail.max(axis=0) >= _LONE_DETAIL_UM2 / survey.square_um**2
        crowd = Image.fromarray(detailed * np.uint8(255)).filter(ImageFilter.BoxBlur(survey.squares(_MARGIN_UM)))
        detailed &= is_strong | (np.asarray(crowd) >= 255 * _CROWDED)
    return stained | detailed


def _glass_density(survey: _Survey) -> Densities | None:
    """The usual colour of what is even, light and not pink, if there is any."""
    stride = max(1, max(survey.blank.shape) // 512)
    even = _shrink(survey.detail.max(axis=0) < _MIN_DETAIL, survey.squares(_MARGIN_UM))[::stride, ::stride]
    red, green, blue = base = survey.base[:, ::stride, ::stride].astype(np.int16)
    is_glass = even & (base.min(axis=0) < 70) & (np.ptp(base, axis=0) < 25) & (green - np.minimum(red, blue) < 9)
    if is_glass.mean() < 0.01:
        return None
    scanned = is_glass & ~survey.blank[::stride, ::stride]
    # The lighter part, as the rest may be pale tissue.
    usual = np.percentile(base[:, scanned if scanned.any() else is_glass], 25, axis=1)
    return usual.astype(np.uint8)[:, None, None]


def _has_colour_of_ink(colour: Densities, survey: _Survey) -> Mask:
    """Haematoxylin, eosin, DAB and blood all absorb green well, and no colour alone."""
    (red, green, blue), depth = colour, colour.max(axis=0)

    def under(density: Densities, share: float, other: Densities) -> Mask:
        return density < np.float32(share) * other

    is_pen = under(green, 0.66, red) | (under(red, 0.3, green) & ~under(blue, 0.78, green))
    # A stroke's colour wanders, most of all at its rim, so near one a likeness is enough.
    is_like_pen = under(green, 0.8, red) | (under(red, 0.3, green) & ~under(blue, 0.65, green))
    if (strokes := _shrink(is_pen & (depth > _MIN_PEN), survey.squares(_MARGIN_UM))).any():
        is_pen |= is_like_pen & _grow(strokes, survey.squares(_THIN_UM))
    return is_pen | under(np.ptp(colour, axis=0), _GREY, depth)


def _grey_debris(mask: Mask, signs: Mask, survey: _Survey) -> Mask:
    """Lines and specks without colour: a coverslip's edge, bubbles, scratches and dust."""
    reach = survey.squares(_THIN_UM / 2)
    pieces, count = ndimage.label(mask & ~_grow(_shrink(mask, reach), reach))
    evidence = signs & (pieces > 0)
    owners, detail = pieces[evidence], survey.detail[:, evidence]
    # Square by square, for blue and brown nuclei add up to grey.
    colour, darkness, squares = (
        np.bincount(owners, weights, count + 1) for weights in (np.ptp(detail, axis=0), detail.max(axis=0), None)
    )
    lengths = [0, *(max(side.stop - side.start for side in box) for box in ndimage.find_objects(pieces))]
    is_line_or_dust = (np.array(lengths) > survey.squares(_MIN_LINE_UM)) | (
        squares * survey.square_um**2 < _MAX_DUST_UM2
    )
    return (is_line_or_dust & (colour < _GREY * darkness))[pieces]


def _small_holes(mask: Mask, survey: _Survey) -> Mask:
    """Fat cells, vessels and the lumens of glands."""
    gaps, count = ndimage.label(~mask)
    # In bands, as counting makes a copy of eight bytes a square.
    areas = np.sum([np.bincount(band.ravel(), minlength=count + 1) for band in np.array_split(gaps, 8)], axis=0)
    is_hole = areas * survey.square_um**2 < _MAX_HOLE_UM2
    is_hole[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = False
    return is_hole[gaps]


def _halve(density: Densities) -> Densities:
    """The darkest of every 2 × 2 pixels."""
    rows = np.maximum(density[:, ::2], density[:, 1::2])
    return np.maximum(rows[..., ::2], rows[..., 1::2])


def _grow(array: NDArray[Any], steps: int) -> NDArray[Any]:
    return _spread(array, steps, np.maximum)


def _shrink(array: NDArray[Any], steps: int) -> NDArray[Any]:
    return _spread(array, steps, np.minimum)


def _spread(array: NDArray[Any], steps: int, pick: np.ufunc) -> NDArray[Any]:
    """Morphology with an octagon, on the last two axes. On bytes, shifted views are far faster than scipy's filters."""
    for step in range(steps):
        spread = array.copy()
        pick(spread[..., 1:, :], array[..., :-1, :], out=spread[..., 1:, :])
        pick(spread[..., :-1, :], array[..., 1:, :], out=spread[..., :-1, :])
        source = array if step % 2 else spread.copy()  # A cross and a square in turn.
        pick(spread[..., 1:], source[..., :-1], out=spread[..., 1:])
        pick(spread[..., :-1], source[..., 1:], out=spread[..., :-1])
        array = spread
    return array
