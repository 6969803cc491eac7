"""Heatmaps of some of a slide's cells."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.figures.scales import Limits, value_colours
from napari_pluto.geometry import Box
from napari_pluto.storage.embeddings.tiles import Raster, Tiles
from napari_pluto.storage.objects.outlines import rasterise

CELLS, POSITIVE_CELLS, PERCENT = "Cells per mm²", "Positive cells per mm²", "Percent positive"
COLORMAP = "viridis"
_MOST_PIXELS_A_SIDE, _FINEST_UM = 768, 2
_BLUR_PER_DIAMETER, _LEAST_BLUR_UM = 1 / 10, 15
_FEWEST_PER_MM2 = 100
"""With fewer cells, the map is clear."""


@dataclass(frozen=True, eq=False)
class CellMap:
    tiles: Tiles
    raster: Raster
    values: Floats
    """Each tile's value, or NaN where the map is clear."""
    colours: Pixels
    limits: Limits


def map_cells(scoring: Scoring, rows: Labels, kind: str) -> CellMap:
    """Map these rows of the table, which must not be empty. A wider hotspot makes the map smoother."""
    table, blur_um = scoring.table, max(_LEAST_BLUR_UM, scoring.settings.hotspot_diameter_um * _BLUR_PER_DIAMETER)
    places, reach = np.array([table.x[rows], table.y[rows]]), 3 * blur_um / table.mpp
    first = (places.min(axis=1) - reach).clip(0)
    size = np.minimum(places.max(axis=1) + reach, [table.width, table.height]) - first
    step = float(max(_FINEST_UM / table.mpp, size.max() / _MOST_PIXELS_A_SIDE))
    width, height = np.maximum(1, np.rint(size / step)).astype(int).tolist()
    box = Box(*first, *first + np.array([width, height]) * step)
    outlines = np.array([area.geometry for area in scoring.areas if area.geometry.area])
    is_inside = rasterise(outlines, np.ones(len(outlines), np.uint8), box, (height, width))
    blurred = partial(gaussian_filter, sigma=min(blur_um / table.mpp / step, max(width, height)), mode="constant")

    def around(chosen: Labels) -> Floats:
        """The smoothed number of these cells in each pixel."""
        columns, lines = ((np.array([table.x[chosen], table.y[chosen]]).T - first) // step).astype(int).T
        pixels = lines.clip(0, height - 1) * width + columns.clip(0, width - 1)
        return blurred(np.bincount(pixels, minlength=height * width).reshape(height, width).astype(np.float32))

    # Only what is in the regions counts as area, or density would fade towards their edges.
    mm2 = blurred(is_inside.astype(np.float32)).clip(1e-3) * (step * table.mpp / 1000) ** 2
    values = cells = around(rows if kind == CELLS else rows[table.is_measured[rows]]) / mm2
    if kind != CELLS:
        values = around(rows[scoring.grades[rows] > 0]) / mm2
    if kind == PERCENT:
        values = 100 * values / cells.clip(1)
    values = np.where(is_inside & (cells >= min(_FEWEST_PER_MM2, cells.max() / 4)), values, np.nan).ravel()
    limits = 0.0, _round_up(float(np.nanmax(values, initial=1)), 100 if kind == PERCENT else np.inf)
    corners = first + np.indices((height, width))[::-1].reshape(2, -1).T * step
    raster = Raster(np.arange(height * width, dtype=np.int32).reshape(height, width), box.left, box.top, step)
    return CellMap(Tiles(corners, step, step), raster, values, value_colours(values, COLORMAP, limits, None), limits)


def _round_up(value: float, most: float) -> float:
    """Round up to a number whose half is round too."""
    step = 2 * 10 ** np.floor(np.log10(value / 2))
    return float(min(most, np.ceil(value / step) * step))
