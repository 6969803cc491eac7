"""Tissue that ends at the straight edge of a blank fill, as where a scanner skipped tiles or a picture was padded.

A head sees a mirror image past a slide's edge, in which a cut nucleus looks whole. Beside a fill it would miss many of
those. So tissue is mirrored into a fill too, and has the same nuclei whatever file it is in.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_pluto.arrays import Mask, Pixels

_BAND, _ROW_STEP, _LEAST_BANDS, _NEAR_BANDS = 16, 4, 6, 11
"""Edges are looked for in bands of rows, of which every fourth is read, and must run straight through six of eleven."""
_RINGING, _LEAST_WIDTH = 8, 8
"""The pixels beside an edge that resizing and JPEG disturb, and those after them that must be even."""
_EVEN, _LEAST_STEP = 6, 15
"""In grey levels, added up over the three colours."""
_REACH = 64


def mirrored_into_fill(pixels: Pixels) -> tuple[Pixels, Mask]:
    """A copy with tissue mirrored over each such edge, and the fill that lies past those edges."""
    pixels, is_fill = pixels.copy(), np.zeros(pixels.shape[:2], bool)
    for turned, marks in ((pixels, is_fill), (pixels.swapaxes(0, 1), is_fill.T)):
        rows, count = turned[::_ROW_STEP], _BAND // _ROW_STEP
        light = np.ascontiguousarray(rows[..., 0].astype(np.int16) + rows[..., 1] + rows[..., 2])
        bands = np.pad(light, ((0, -len(light) % count), (0, 0)), "edge").reshape(-1, count, light.shape[1])
        for way in (1, -1):
            _mirror_rightwards(turned[:, ::way], marks[:, ::way], bands[..., ::way])
    return pixels, is_fill


def _mirror_rightwards(pixels: Pixels, is_fill: Mask, bands: NDArray[np.int16]) -> None:
    for band, edge in _edges(bands):
        rows, beyond = slice(band * _BAND, (band + 1) * _BAND), bands[band, :, edge + _RINGING :]
        (uneven,) = np.nonzero((np.abs(beyond - beyond[0, 0]) > _EVEN).any(axis=0))
        # What lies on the far side of a narrow fill needs the other half of it.
        width = _RINGING + (uneven[0] // 2 if len(uneven) else beyond.shape[1])
        reach = min(width, edge, _REACH)
        pixels[rows, edge : edge + reach] = pixels[rows, edge - reach : edge][:, ::-1]
        is_fill[rows, edge : edge + width] = True


def _edges(bands: NDArray[np.int16]) -> NDArray[np.intp]:
    """The band and the first column of each fill that has tissue to its left. A lens leaves no step so sharp."""
    total, reach = bands.sum(axis=1, dtype=np.int16), _RINGING + _LEAST_WIDTH
    is_calm = np.abs(np.diff(total[:, 1 + _RINGING :])) <= _EVEN
    band, edge = np.nonzero(is_calm[:, : 1 - _LEAST_WIDTH] & is_calm[:, _LEAST_WIDTH - 1 :])
    is_step = np.abs(total[band, edge] - total[band, edge + 1 + _RINGING]) > _LEAST_STEP * bands.shape[1]
    band, edge = band[is_step], edge[is_step] + 1

    near = bands[band[:, None], :, (edge[:, None] + np.arange(-3, reach)).clip(0)]
    inside, _, before, first, *after = np.abs(near.sum(axis=2) - total[band, edge + _RINGING, None]).T
    # The first pixel may be a blend of tissue and fill.
    is_sharp = (before > 0.6 * inside) & (first < 0.85 * before) & (np.max(after, axis=0) < before / 6)
    is_edge, votes = np.zeros(total.shape, bool), np.zeros(total.shape, np.uint8)
    is_edge[band, edge] = is_sharp & (np.ptp(near[:, -_LEAST_WIDTH:], axis=(1, 2)) <= _EVEN)
    # The rims of round things that stand in line reach that column in only some of a band's rows.
    votes[band, edge] = is_edge[band, edge] & (np.abs(near[:, 2] - near[:, -1]) > _EVEN).all(axis=1)
    if not votes.any():
        return np.empty((0, 2), np.intp)
    in_line = ndimage.convolve1d(ndimage.maximum_filter1d(votes, 2), np.ones(_NEAR_BANDS), 0, mode="constant")
    is_edge &= ndimage.maximum_filter1d(in_line >= _LEAST_BANDS, _NEAR_BANDS, 0)
    is_edge[:, 1:] &= ~is_edge[:, :-1]
    return np.argwhere(is_edge)
