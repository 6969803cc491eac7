"""Dividing areas and their nuclei by the tissue map."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.analysis.score.areas import Area, Samples
from napari_pluto.analysis.score.spatial.mapping import strips
from napari_pluto.arrays import Floats, Labels
from napari_pluto.geometry import Box
from napari_pluto.progress import Progress
from napari_pluto.storage.maps.store import SIDE
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.objects.rings import fill, rings_of

_UNMAPPED_SQUARE_UM = 4
_SAMPLES_AN_AREA, _SAMPLES_IN_ALL, _WIDEST_STRIDE, _MOST_ZOOM = 60_000, 2_000_000, 6, 8
_Piece = tuple[Floats, Floats, Labels, Floats]
"""Some samples: x and y in squares, their labels, and how many squares each stands for."""


def divide(
    table: NucleusTable, areas: Sequence[Area], tissue_map: TissueMap | None, progress: Progress
) -> tuple[Labels, list[Samples]]:
    """The map's label at each nucleus, and the samples of each area. With no map, all labels are 0."""
    square = tissue_map.square if tissue_map else _UNMAPPED_SQUARE_UM / table.mpp
    shape = tissue_map.shape if tissue_map else (math.ceil(table.height / square), math.ceil(table.width / square))
    rows, columns = (
        (each // square).clip(0, size - 1).astype(np.int32)
        for each, size in zip((table.y, table.x), shape, strict=True)
    )
    wanted = min(_SAMPLES_AN_AREA, _SAMPLES_IN_ALL / max(1, len(areas)))
    samplers, found = [_Sampler(area, square, wanted) for area in areas], np.zeros(len(table), np.uint8)
    for top, labels in strips(tissue_map, progress) if tissue_map else _blank_strips(*shape):
        here = np.flatnonzero((rows >= top) & (rows < top + len(labels)))
        found[here] = labels[rows[here] - top, columns[here]]
        for sampler in samplers:
            sampler.add(top, labels)
    return found, [sampler.finish() for sampler in samplers]


def _blank_strips(rows: int, columns: int) -> Iterator[tuple[int, Labels]]:
    return ((top, np.zeros((min(SIDE, rows - top), columns), np.uint8)) for top in range(0, rows, SIDE))


class _Sampler:
    """Counts every square of an area, and shares each label's count among points that are spread evenly over it."""

    def __init__(self, area: Area, square: float, wanted: float) -> None:
        # In a small area many squares lie on the outline, so each is cut into finer ones.
        self._zoom = int(
            np.clip(math.sqrt(4 * wanted / max(1, area.measured.envelope.area / square**2)), 1, _MOST_ZOOM)
        )
        self._area, self._square, self._pieces = area, square / self._zoom, list[_Piece]()
        shape = shapely.transform(area.measured, lambda points: points / self._square)
        self._box = Box(*shape.bounds).scaled(1 / self._zoom, 1 / self._zoom) if area.area_mm2 and shape.area else None
        """In the map's own squares."""
        self._rings = rings_of(pa.array([shape.wkb] if shape.area else [], pa.binary()))
        self._stride = int(np.clip(math.ceil(math.sqrt(shape.area / wanted)), 1, _WIDEST_STRIDE))
        self._nearest: list[_Piece] = []
        """It stands for an area so thin that it holds no square's centre."""

    def add(self, first_row: int, strip: Labels) -> None:
        if (box := self._box) is None or box.bottom <= first_row or box.top >= first_row + len(strip):
            return
        top, left, zoom = max(first_row, math.floor(box.top)), max(0, math.floor(box.left)), self._zoom
        labels = strip[top - first_row : math.ceil(box.bottom) - first_row, left : math.ceil(box.right)]
        labels, top, left = labels.repeat(zoom, 0).repeat(zoom, 1), top * zoom, left * zoom
        (height, width), is_inside = labels.shape, np.zeros(labels.shape, bool)
        fill(is_inside, Box(left, top, left + width, top + height), self._rings, np.ones(1, bool))
        if not labels.size:
            return
        if not len(counts := np.bincount(labels[is_inside])):
            self._nearest = [(np.array([left + 0.5]), np.array([top + 0.5]), labels[0, :1].copy(), np.ones(1))]
            return
        # On a plain grid, the points would lie at only a few distances from the map's borders.
        blocks = np.mgrid[: height : self._stride, : width : self._stride].reshape(2, -1)
        places = blocks + np.random.default_rng(top).random(blocks.shape) * self._stride
        places = places[:, (places[0] < height) & (places[1] < width)]
        places = places[:, is_inside[tuple(places.astype(int))]]
        for label in np.setdiff1d(np.flatnonzero(counts), labels[tuple(places.astype(int))]):
            first = divmod(int(np.argmax(is_inside & (labels == label))), width)
            places = np.column_stack([places, np.add(first, 0.5)])
        sampled = labels[tuple(places.astype(int))]
        y, x = np.add(places, [[top], [left]]).astype(np.float32)
        self._pieces.append((x, y, sampled, counts[sampled] / np.bincount(sampled)[sampled]))

    def finish(self) -> Samples:
        """The squares along the outline are only partly inside, so the counts are scaled to the area's own size."""
        none = np.zeros(0, np.float32), np.zeros(0, np.float32), np.zeros(0, np.uint8), np.zeros(0)
        x, y, labels, squares = map(np.concatenate, zip(none, *(self._pieces or self._nearest), strict=True))
        self._pieces = []
        return Samples(x * self._square, y * self._square, labels, squares * self._area.area_mm2 / (squares.sum() or 1))
