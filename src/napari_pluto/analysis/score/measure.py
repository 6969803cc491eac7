"""Measuring stored nuclei, and the cells around them, on the slide's pixels, a tile at a time. It needs no model."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from napari_pluto.analysis.cells.profiles import margin_um, measure_cells
from napari_pluto.analysis.stains.area import ColourSamples
from napari_pluto.analysis.stains.estimate import estimated_stains
from napari_pluto.arrays import Floats, Mask, Pixels
from napari_pluto.geometry import Box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.nuclei.columns import ObjectFeatures, Source, keys_of, tiles_in
from napari_pluto.storage.nuclei.measurements import ABSORBANCE, channels_of
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF
from napari_pluto.storage.nuclei.stored_cells import StoredCells
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, NucleusTable
from napari_pluto.storage.objects.objects import NO_OBJECTS, Objects
from napari_pluto.storage.objects.rings import fill, rings_of
from napari_pluto.storage.objects.shape_measures import measure_shapes
from napari_pluto.storage.objects.summaries import Tile, is_user_tile

MEASURING = "Measuring nuclei"
_FINEST_MPP = 0.2
"""A finer scan is read at a whole fraction of its size."""
_MOST_PIXELS_A_SIDE = 4096
_MOST_UNASKED = 2000
"""More than this come from an import or a new expansion, and wait until the slide is scored again."""


def measure_nuclei(
    store: SlideStore,
    source: Source,
    region: shapely.Geometry | None = None,
    progress: Progress = SILENT,
    expansion_um: float | None = None,
) -> None:
    """Store the measurements that are missing. If none is, the slide is not opened.

    With `expansion_um`, whole cells and the stained area are measured too, from the same reading of each tile.
    """
    measurer = Measurer(store, source, region, expansion_um)
    tiles = measurer.lacking(progress)
    for done, tile in enumerate(tiles):
        progress.stage(MEASURING, done, len(tiles))
        measurer.measure(tile)
    progress.stage(MEASURING, len(tiles), len(tiles))


class Measurer:
    """Of the nuclei in a region. Their neighbours are looked for `among` some tiles, or else in all."""

    def __init__(
        self,
        store: SlideStore,
        source: Source,
        region: shapely.Geometry | None,
        expansion_um: float | None,
        among: Sequence[Tile] | None = None,
    ) -> None:
        self._store, self._source, self._region = store, source, region
        self._nuclei, self._samples = ObjectFeatures(source, MEASUREMENTS_FOLDER), ColourSamples(source)
        self._cells = StoredCells(source, expansion_um, among) if expansion_um else None

    def lacking(self, progress: Progress) -> list[Tile]:
        nuclei, region = self._nuclei, self._region
        tiles = set(nuclei.lacking(region, progress) if nuclei.exists() else tiles_in(self._source, region))
        if self._cells:
            tiles.update(self._cells.lacking(region, progress), self._samples.lacking(region, progress))
        return sorted(tiles, key=lambda tile: tile[::-1])

    def measure(self, tile: Tile) -> None:
        """Store what the tile lacks."""
        mpp, cells = self._store.require_mpp(), self._cells
        nuclei, growing, keys = self._nuclei.missing(tile, self._region), NO_OBJECTS, keys_of(NO_OBJECTS)
        if cells and self._source.summary(tile).count:
            growing, keys = cells.missing(tile, self._region)
        points = self._samples.missing(tile) if cells and not is_user_tile(tile) else np.empty((0, 2), int)
        grown = growing.bounds + np.array([-1, -1, 1, 1]) * margin_um(cells.expansion_um if cells else 0) / mpp
        if not len(corners := np.vstack([nuclei.bounds, grown, np.hstack([points, points + 1])]).reshape(-1, 2)):
            return
        pixels, box = read_pixels(self._store.slide, Box(*map(np.min, corners.T), *map(np.max, corners.T)))
        if len(nuclei):
            self._nuclei.add(tile, keys_of(nuclei), measure_outlines(pixels, box, nuclei, mpp))
        if cells and len(growing):
            near, stains = cells.with_neighbours(growing), estimated_stains(self._store)
            cells.add(tile, keys, measure_cells(pixels, box, near, len(growing), mpp, cells.expansion_um, stains))
        if len(points):
            self._samples.add(tile, points, pixels, box)


def around_few(table: NucleusTable, is_wanted: Mask) -> shapely.Geometry | None:
    """A region that holds these nuclei, if they are few enough to be measured or typed unasked."""
    x, y = table.x[is_wanted], table.y[is_wanted]
    return shapely.union_all(shapely.box(x - 1, y - 1, x + 1, y + 1)) if 0 < len(x) <= _MOST_UNASKED else None


def read_pixels(slide: Slide, wanted: Box) -> tuple[Pixels, Box]:
    """As much of `wanted` as is on the slide, and the box that the pixels cover."""
    extent, size = np.reshape(wanted, (2, 2)), np.array([slide.width, slide.height])
    step = max(
        math.ceil(_FINEST_MPP / slide.require_mpp()), math.ceil(np.ptp(extent, axis=0).max() / _MOST_PIXELS_A_SIDE)
    )
    # On one grid for the whole slide, so that a nucleus measures the same in any company.
    last = np.maximum(size // step, 1)
    first = (extent[0] // step).clip(0, last - 1)
    stop = np.ceil(extent[1] / step).clip(first + 1, last)
    box, (width, height) = Box(*(first * step).tolist(), *(stop * step).tolist()), (stop - first).astype(int).tolist()
    return slide.read_resized(box, width, height), box


def measure_outlines(pixels: Pixels, box: Box, nuclei: Objects, mpp: float) -> dict[str, Floats]:
    """The stored columns of nuclei, from any pixels that cover them. `measure_cells` gives those of their cells."""
    columns = measure_shapes(nuclei.polygons(), mpp)
    columns.update(zip(channels_of(ABSORBANCE), mean_absorbance(pixels, box, nuclei), strict=True))
    return {name: values.astype(np.float32) for name, values in columns.items()}


def mean_absorbance(pixels: Pixels, box: Box, objects: Objects) -> Floats:
    """(3, N), over the pixels whose centres are in each outline."""
    height, width, _ = pixels.shape
    labels = np.zeros((height, width), np.int32)
    fill(labels, box, rings_of(objects.table["geometry"].combine_chunks()), np.arange(1, len(objects) + 1))
    places = np.flatnonzero(labels > 0)
    owners = labels.ravel()[places] - 1
    # An outline that is under a pixel wide, or hidden by another, takes the pixel at its centre.
    bare = np.flatnonzero(np.bincount(owners, minlength=len(objects)) == 0)
    centres = (objects.centres[bare] - box[:2]) * [width / box.width, height / box.height]
    columns, rows = centres.clip(0, [width - 1, height - 1]).astype(int).T
    places, owners = np.append(places, rows * width + columns), np.append(owners, bare)
    sums = [np.bincount(owners, ABSORBANCE_OF.take(each)) for each in pixels.reshape(-1, 3).take(places, axis=0).T]
    return np.array(sums) / np.bincount(owners)
