"""Drawings that shade the slide: the tissue map, and any colours of tiles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.figures.canvas import Canvas
from napari_pluto.figures.legend import ColourScale, Legend, Swatches
from napari_pluto.figures.scales import (
    PROBABILITY_LABELS,
    look_up,
    opaque,
    probability_colours,
    probability_title,
)
from napari_pluto.storage.embeddings.tiles import Raster
from napari_pluto.storage.maps.tissue_map import TissueMap

OPACITY = 0.5


@dataclass(frozen=True)
class Shading:
    colours_at: Callable[[Floats, Floats], Pixels]
    """As for `Canvas.shade`."""
    legend: Legend
    opacity: float

    def draw(self, canvas: Canvas) -> Legend:
        canvas.shade(self.colours_at, self.opacity)
        return self.legend


def tile_shading(raster: Raster, colours: Pixels, legend: Legend, opacity: float) -> Shading:
    """`colours` is (N, 4), one for each number in the raster."""

    def colours_at(x: Floats, y: Floats) -> Pixels:
        rows, columns = ((each // raster.step).astype(np.intp) for each in (y - raster.top, x - raster.left))
        height, width = raster.index.shape
        is_on = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        numbers = raster.index[np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))]
        return look_up(colours, np.where(is_on, numbers, -1))

    return Shading(colours_at, legend, opacity)


def map_shading(found: TissueMap, heat_class: str | None, opacity: float) -> Shading:
    """The map's classes, or the probability of one."""

    def colours_at(x: Floats, y: Floats) -> Pixels:
        rows, down = _squares(y / found.square, found.shape[0])
        columns, across = _squares(x / found.square, found.shape[1])
        if heat_class is None:
            codes = found.labels(rows, columns).astype(np.intp) - 1
        else:
            codes = np.rint(100 * found.heatmap(heat_class, rows, columns)).astype(np.intp)
        return look_up(palette, codes[np.ix_(down, across)])

    legend: Legend
    if heat_class is None:
        palette, legend = opaque(list(found.colours.values())), [Swatches("Tissue", found.colours)]
    else:
        found.label_of(heat_class)  # It refuses an unknown class.
        palette = probability_colours()
        legend = [ColourScale(probability_title(heat_class), palette, PROBABILITY_LABELS)]
    return Shading(colours_at, legend, opacity)


def _squares(places: Floats, count: int) -> tuple[slice, Labels]:
    """The squares to read for these evenly spaced places, and which of them each place is in."""
    squares = places.astype(np.intp).clip(0, count - 1)
    step = max(1, int(np.ptp(places) / len(places)))
    read = range(squares[0], squares[-1] + 1, step)
    nearest = np.rint((squares - squares[0]) / step).astype(np.intp).clip(0, len(read) - 1)
    return slice(read.start, read.stop, step), nearest
